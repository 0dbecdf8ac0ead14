// Waiting questions. A card never changes what it asks, and its buttons answer that question alone.

import { call } from "./api.js";
import { fill, h, pill } from "./dom.js";
import { signIn } from "./sessions.js";
import { steadyButton } from "./steady.js";
import { address, text } from "./text.js";
import { clock } from "./time.js";

const KINDS = {
  request: { wants: "wants to send this request", yes: "Approve once", no: "Deny" },
  site: { wants: "wants to open a site that is not allowed", yes: "Allow for this run", no: "Deny" },
  file: { wants: "wants to bring an executable file out", yes: "Approve", no: "Deny" },
  action: { wants: "wants to act on the page", yes: "Approve once", no: "Deny" },
  "sign-in": { wants: "has been signed out", no: "End the run" },
  takeover: { wants: "asks you to take over its page", yes: "Hand back", no: "Decline" },
};
const LINGERS = 2500;

function request({ method, url }) {
  return url && h("p.request", {}, method && h("span.method", {}, text(method)), address(url));
}

function fields(pairs) {
  if (!pairs.length) return null;
  const rows = pairs.map(([name, value]) =>
    h("tr", {}, h("th", { scope: "row" }, text(name)), h("td", {}, value === "" ? h("i.muted", {}, "empty") : text(value))));
  // It has no scroll bar of its own: the buttons come only after the last field.
  return h("table.fields", { "aria-label": "Fields" }, h("tbody", {}, rows));
}

function about(question, run, isBesideView) {
  const canSignIn = question.kind === "sign-in" && run?.session;
  const rows = [
    ["Why", text(canSignIn ? "Sign in again in a clean browser, and the run goes on by itself." : question.why)],
    ["Account", question.account && text(question.account)],
    ["Task", !isBesideView && question.task && text(question.task)],
    ["Run", !isBesideView && h("a.mono", { href: `#/run/${question.run_id}` }, question.run_id)],
  ];
  return h("dl.about", {}, rows.map(([label, value]) => value && [h("dt", {}, label), h("dd", {}, value)]));
}

class Card {
  constructor(question, run, isBesideView) {
    const kind = KINDS[question.kind];
    const isViewable = question.kind === "takeover" && run?.viewable;
    this.id = question.id;
    let yes = kind.yes && steadyButton("button.primary", kind.yes, () => this.answer("approve"));
    if (question.kind === "sign-in") yes = steadyButton("button.primary", "Sign in…", () => signIn(run?.session));
    if (isViewable && !isBesideView) yes = h("a.button.primary", { href: `#/run/${question.run_id}` }, "Take over");
    this.actions = h("div.actions", {}, steadyButton("button", kind.no, () => this.answer("deny")), yes);
    this.problem = h("p.problem", { role: "alert" });
    this.element = h("article.card.question", { tabindex: -1, "aria-labelledby": `q${this.id}` },
      h("header", {},
        h("h2", { id: `q${this.id}` }, h("b", {}, text(question.actor)), ` ${kind.wants}`),
        pill(clock("left", question.expires_at), "wait")),
      request(question),
      fields(question.fields.filter(([name]) => !(isViewable && name === "live view"))),
      about(question, run, isBesideView),
      this.problem,
      this.actions);
  }

  async answer(answer) {
    if (this.isAnswering) return;
    this.isAnswering = true;
    try {
      await call("POST", `questions/${this.id}/${answer}`);
      this.close(answer === "approve" ? "You said yes." : "You said no.");
    } catch (error) {
      fill(this.problem, error.message);
    }
    this.isAnswering = false;
  }

  // It keeps its place for a moment, and the focus goes to no other question's button.
  close(outcome) {
    if (this.isClosed) return;
    this.isClosed = true;
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.classList.add("closed");
    fill(this.actions, h("p.outcome", { role: "status" }, outcome));
    setTimeout(() => this.element.remove(), LINGERS);
  }
}

// With `runId`, only that run's, for its own page.
export function questionList(runId) {
  const element = h("div.questions");
  const cards = new Map();
  function update(state) {
    const open = state.questions.filter((question) => !runId || question.run_id === runId);
    for (const [id, card] of cards) {
      if (open.some((question) => question.id === id) || card.isAnswering) continue;
      card.close("No longer waiting.");
      cards.delete(id);
    }
    for (const question of open.filter(({ id }) => !cards.has(id))) {
      const card = new Card(question, state.runs.find((run) => run.run_id === question.run_id), Boolean(runId));
      cards.set(question.id, card);
      element.append(card.element);
    }
  }
  return { element, update };
}
