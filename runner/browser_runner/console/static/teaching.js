// Answering for every request like the one shown. The rules are on screen above the buttons that agree to them.

import { fill, h } from "./dom.js";
import { steadyButton } from "./steady.js";
import { text } from "./text.js";

const TIERS = { read: "As reads", write: "As writes", deny: "Refuse" };
const LIKES = { run: "For this run", always: "Always" };

function rule(toml) {
  const [, match, ...rest] = toml.split("\n");
  return h("p.rule", {}, text(match), h("span.muted", {}, text(rest.join("; "))));
}

// `chosen()` gives the questions that an answer is for. `answer(yesOrNo, rule)` sends it.
export function teaching(questions, chosen, answer) {
  const tiers = Object.keys(TIERS).filter((tier) => questions.some((question) => question.teach[tier]));
  if (!tiers.length) return null;
  const isList = questions.length > 1;
  const [rules, actions] = [h("div.rules"), h("div.actions")];
  const most = h("input", { type: "number", min: 1, placeholder: "At most…", "aria-label": "At most, in a run" });
  const buttons = tiers.map((tier) => h("button", { value: tier, click: () => draw(tier) }, TIERS[tier]));
  let current = questions.find((question) => tiers.includes(question.suggested))?.suggested ?? tiers[0];

  function draw(tier = current) {
    current = tier;
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === tier);
    const offers = chosen().map((question) => question.teach[tier]);
    const likes = Object.keys(LIKES).filter((like) => offers.length && offers.every((offer) => offer?.like.includes(like)));
    const notes = new Set(chosen().map((question) => question.choices.why_not[tier]).filter(Boolean));
    const send = (like) => tier === "deny"
      ? answer("deny", { like })
      : answer("approve", { like, tier, max: most.value ? Number(most.value) : null });
    fill(rules,
      offers.map((offer) => offer && rule(offer.rule)),
      [...notes].map((note) => h("small", {}, text(note))));
    fill(actions, tier !== "deny" && most,
      likes.map((like) => steadyButton(isList && like === "run" ? "button.primary" : "button", LIKES[like], () => send(like))));
  }

  draw();
  const element = h("details.teaching", { open: isList },
    h("summary", {}, `Answer for all like ${isList ? "these" : "it"}`),
    h("div.segments", { role: "group", "aria-label": "The rule's tier" }, buttons), rules, actions);
  return { element, draw };
}
