// Times by the runner's clock, which the viewer's own need not agree with.

import { h } from "./dom.js";

let offset = 0;
const now = () => Date.now() / 1000 + offset;

export function span(seconds) {
  for (const [unit, size] of [["days", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.round(seconds))} s`;
}

const FORMS = {
  ago: (at) => `${span(now() - at)} ago`,
  left: (at) => `${span(at - now())} left`,
};

export function clock(form, at) {
  return h("time", { "data-form": form, "data-at": at, title: new Date(at * 1000).toLocaleString() }, FORMS[form](at));
}

export function setClocks(runnersNow) {
  offset = runnersNow - Date.now() / 1000;
  for (const element of document.querySelectorAll("time[data-form]")) {
    const shown = FORMS[element.dataset.form](Number(element.dataset.at));
    if (element.textContent !== shown) element.textContent = shown;
  }
}
