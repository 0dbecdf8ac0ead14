// Waiting questions. A card never changes what it asks, and its buttons answer what it shows and no more.

import { call } from "./api.js";
import { fill, h, pill } from "./dom.js";
import { signIn } from "./sessions.js";
import { steadyButton } from "./steady.js";
import { teaching } from "./teaching.js";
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

// The short view, and under it, folded, every field.
function foldedFields(question, view, isWanted = () => true) {
  const whole = h("details.folded", { toggle: () => whole.children[1] ?? whole.append(fields(question.fields)) },
    h("summary", {}, "Folded, ", text(view.folded)));
  return [fields(view.fields.filter(isWanted)), view.folded && whole];
}

function held(count) {
  if (count === 0) return "None now: the page has dropped it, and may send it again.";
  return count > 1 && `${count} requests of this shape. Approving once sends only this one; denying refuses all.`;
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

// One question, or a list of a run's background requests. Nothing joins a list once it is shown.
class Card {
  constructor(questions, run, isBesideView) {
    const [question] = questions;
    const isList = questions.length > 1;
    const kind = isList ? { ...KINDS.request, wants: `wants to send ${questions.length} kinds of background request` } : KINDS[question.kind];
    const isViewable = question.kind === "takeover" && run?.viewable;
    const label = isList ? "Approve each once" : kind.yes;
    let yes = label && steadyButton(isList ? "button" : "button.primary", label, () => this.answer("approve"));
    if (question.kind === "sign-in") yes = steadyButton("button.primary", "Sign in…", () => signIn(run?.session));
    if (isViewable && !isBesideView) yes = h("a.button.primary", { href: `#/run/${question.run_id}` }, "Take over");
    this.items = questions.map((each) => ({
      question: each,
      count: h("small"),
      box: h("input", { type: "checkbox", checked: true, "aria-label": `${each.method} ${each.url}`, change: () => this.teaching?.draw() }),
    }));
    this.teaching = teaching(questions, () => this.chosen(), (...reply) => this.answer(...reply));
    this.actions = h("div.actions", {}, steadyButton("button", kind.no, () => this.answer("deny")), yes);
    this.problem = h("p.problem", { role: "alert" });
    const [why] = questions.map((each) => each.why).sort((one, other) => one.length - other.length);
    const content = isList
      ? h("ul.listed", {}, this.items.map(({ question: each, box, count }) =>
        h("li", {}, box, h("div", {}, request(each), foldedFields(each, each.in_list), each.why !== why && h("small", {}, text(each.why)), count))))
      : [request(question), foldedFields(question, question.alone, ([name]) => !(isViewable && name === "live view")), this.items[0].count];
    this.element = h("article.card.question", { tabindex: -1, "aria-labelledby": `q${question.id}` },
      h("header", {},
        h("h2", { id: `q${question.id}` }, h("b", {}, text(question.actor)), ` ${kind.wants}`),
        pill(clock("left", question.expires_at), "wait")),
      content,
      about({ ...question, why }, run, isBesideView),
      this.problem,
      this.actions,
      this.teaching?.element);
  }

  chosen() {
    return this.items.filter(({ box }) => box.checked).map(({ question }) => question);
  }

  // `open` has the questions that still wait, by id.
  update(open) {
    if (this.isAnswering || this.isClosed) return;
    for (const item of this.items) {
      const count = open.get(item.question.id)?.count;
      if (count === undefined) this.retire(item);
      else fill(item.count, this.items.length > 1 ? count !== 1 && `${count} held` : held(count));
    }
    if (this.items.every(({ box }) => box.disabled)) this.close("No longer waiting.");
  }

  retire({ box }) {
    if (box.disabled) return;
    Object.assign(box, { checked: false, disabled: true });
    if (this.items.some((item) => !item.box.disabled)) this.teaching?.draw();
  }

  async answer(answer, rule = {}) {
    if (this.isAnswering) return;
    this.isAnswering = true;
    fill(this.problem, !this.chosen().length && "Tick the requests that you are answering for.");
    for (const item of this.items.filter(({ box }) => box.checked)) {
      await call("POST", `questions/${item.question.id}/${answer}`, rule)
        .then(() => this.retire(item), (error) => fill(this.problem, error.message));
    }
    if (this.items.every(({ box }) => box.disabled)) this.close(answer === "approve" ? "You said yes." : "You said no.");
    this.isAnswering = false;
  }

  // It keeps its place for a moment, and the focus goes to no other question's button.
  close(outcome) {
    if (this.isClosed) return;
    this.isClosed = true;
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.classList.add("closed");
    if (this.teaching) this.teaching.element.inert = true;
    fill(this.actions, h("p.outcome", { role: "status" }, outcome));
    setTimeout(() => this.element.remove(), LINGERS);
  }
}

// With `runId`, only that run's, for its own page.
export function questionList(runId) {
  const element = h("div.questions");
  let cards = [];
  function update(state) {
    const open = new Map(state.questions.filter((each) => !runId || each.run_id === runId).map((each) => [each.id, each]));
    const shown = new Set(cards.flatMap((card) => card.items.map(({ question }) => question.id)));
    const groups = new Map();
    for (const question of [...open.values()].filter(({ id }) => !shown.has(id))) {
      const key = question.listable ? question.run_id : question.id;
      groups.set(key, [...(groups.get(key) ?? []), question]);
    }
    for (const questions of groups.values()) {
      const card = new Card(questions, state.runs.find((run) => run.run_id === questions[0].run_id), Boolean(runId));
      cards.push(card);
      element.append(card.element);
    }
    for (const card of cards) card.update(open);
    cards = cards.filter((card) => card.element.parentNode);
  }
  return { element, update };
}
