// One run: its live view, its questions and its timeline.

import { call } from "./api.js";
import { empty, fill, h, redrawn } from "./dom.js";
import { overview } from "./overview.js";
import { questionList } from "./questions.js";
import { status, stopButton } from "./runs.js";
import { text } from "./text.js";
import { clock, span } from "./time.js";
import { timeline } from "./timeline.js";
import { LiveView } from "./view.js";

function summary(run) {
  const facts = [
    run.job && text(run.job),
    text(run.actor),
    run.session && ["session ", text(run.session)],
    h("span.mono", {}, run.run_id),
    ["started ", clock("ago", run.started_at)],
    run.ended_at && `took ${span(run.ended_at - run.started_at)}`,
  ];
  return [
    h("div.grow", {},
      h("h1", {}, text(run.task ?? `Run ${run.run_id}`)),
      h("p.facts", {}, facts.filter(Boolean).map((fact) => h("span", {}, fact)))),
    status(run),
    run.live && stopButton(run),
  ];
}

export function runPage(runId) {
  const [header, stage] = [h("header.page-head"), h("div.stage")];
  const [questions, events, totals] = [questionList(runId), timeline(runId), overview(runId)];
  const drawSummary = redrawn(header, summary);
  const hint = empty("A question waits", "This link cannot answer it. Press Unlock, or use ", h("code", {}, "runner approvals"), ".");
  hint.hidden = true;
  const element = h("div.stack", {}, header, hint, totals.element, h("div.columns.beside", {}, stage, questions.element, events.element));
  let view, older;

  async function update(state) {
    questions.update(state);
    let run = state.runs.find((each) => each.run_id === runId);
    try {
      run ??= older?.ended_at ? older : (older = await call("GET", `runs/${runId}`));
    } catch (error) {
      return fill(header, empty("No such run", error.message));
    }
    drawSummary(run);
    hint.hidden = !(state.only_run && run.waits);
    events.update();
    if (!run.live) totals.load();
    if (run.viewable && element.isConnected) {
      if (!view) fill(stage, (view = new LiveView(runId)).element);
      view.connect();
    } else if (!view) {
      const advice = ["Another process has this run. Start it with ", h("code", {}, "--watch"), ", or through this service."];
      fill(stage, run.live && empty("No live view here", advice));
    } else if (!run.live && !view.isConnected) view.end(); // A connected view is told why it ends.
  }

  return { element, update, leave: () => view?.close() };
}
