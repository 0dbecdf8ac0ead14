// The pages that list runs.

import { call } from "./api.js";
import { confirm } from "./dialogs.js";
import { empty, h, pill, redrawnList } from "./dom.js";
import { questionList } from "./questions.js";
import { text } from "./text.js";
import { clock } from "./time.js";

const OUTCOMES = {
  ok: ["Finished", "good"], failed: ["Failed", "bad"], refused: ["Write refused", "wait"], error: ["Error", "bad"],
  signed_out: ["Signed out", "wait"], timeout: ["Timed out", "bad"], stopped: ["Stopped", "plain"],
  incomplete: ["Incomplete", "bad"],
};

export function status(run) {
  if (run.live) return run.waits ? pill("Waiting", "wait") : pill("Live", "live");
  return pill(...(OUTCOMES[run.outcome] ?? ["Lost", "bad"]));
}

export function stopButton(run) {
  const explanation = ["Nothing more is sent for ", text(run.actor), ", and its sandbox is removed. What it has sent stays sent."];
  const stop = () => confirm("Stop this run?", explanation, "Stop the run", () => call("POST", `runs/${run.run_id}/stop`));
  return h("button.danger", { click: stop, "aria-label": `Stop run ${run.run_id}` }, "Stop");
}

function row(run) {
  return h("li", {},
    h("a.grow", { href: `#/run/${run.run_id}` },
      h("span.title", {}, text(run.task ?? run.job ?? run.actor)),
      h("small", {}, run.task && run.job && [text(run.job), " · "], (run.task ?? run.job) && [text(run.actor), " · "],
        run.session && [text(run.session), " · "], clock("ago", run.started_at))),
    status(run),
    run.live && stopButton(run));
}

function runList(title, isWanted, whenEmpty) {
  const list = h("ul.card.rows");
  const draw = redrawnList(list, row);
  return {
    element: h("section", {}, h("h2.heading", {}, title), list, whenEmpty),
    update: (state) => draw(state.runs.filter(isWanted)),
  };
}

const liveRuns = () => runList("Live runs", (run) => run.live, empty("No run is live"));

function page(element, ...parts) {
  return { element, update: (state) => parts.forEach((part) => part.update(state)) };
}

export function waitingPage() {
  const [questions, live] = [questionList(), liveRuns()];
  const nothing = empty("Nothing waits for you", "A request that needs a person's yes appears here, exactly as it would be sent.");
  const waiting = h("section", {}, h("h1.heading", {}, "Waiting for you"), questions.element, nothing);
  return page(h("div.columns", {}, waiting, live.element), questions, live);
}

export function runsPage() {
  const advice = ["Start one with ", h("code", {}, "runner run"), " or ", h("code", {}, "runner mcp"), "."];
  const [live, past] = [liveRuns(), runList("Recent runs", (run) => !run.live, empty("No runs yet", advice))];
  return page(h("div.stack", {}, h("h1.unseen", {}, "Runs"), live.element, past.element), live, past);
}
