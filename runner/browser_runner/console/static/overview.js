// What a finished run wrote and what it was refused, with like requests counted together.

import { call } from "./api.js";
import { fill, h, pill } from "./dom.js";
import { text } from "./text.js";

const PILLS = { wrote: ["Wrote", "live"], refused: ["Refused", "bad"] };

function row({ label, count, request, rule, values }) {
  return h("li", {},
    pill(...PILLS[label]),
    h("b.times", {}, `${count} ×`),
    h("div.what", {},
      rule && h("span.happening", {}, text(rule), " "),
      h("span.address", {}, text(request)),
      values.map((line) => h("small", {}, text(line)))));
}

export function overview(runId) {
  const element = h("section", { hidden: true, "aria-label": "What the run did" });
  let isLoaded = false;

  function draw({ groups, is_cut }) {
    const rows = groups.filter((group) => PILLS[group.label]).map(row);
    element.hidden = rows.length === 0;
    fill(element, h("ul.card.rows.overview", {}, rows), is_cut && h("p.problem", {}, "The log is long, and only its start is counted here."));
  }

  function load() {
    if (!isLoaded) call("GET", `runs/${runId}/overview`).then(draw, () => (isLoaded = false));
    isLoaded = true;
  }

  return { element, load };
}
