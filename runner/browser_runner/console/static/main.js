// Which page is shown, and the state that every page is drawn from.

import { call, events, isUnlocked, lock, unlock } from "./api.js";
import { fill } from "./dom.js";
import { runPage } from "./run.js";
import { runsPage, waitingPage } from "./runs.js";
import { sessionsPage } from "./sessions.js";
import { setClocks } from "./time.js";
import { unlockPage } from "./unlock.js";

const REFRESH_INTERVAL = 1000;
const $ = (selector) => document.querySelector(selector);

let page, state, timer;
let latestRefresh = 0;

function choosePage(problem) {
  if (!isUnlocked()) return unlockPage(problem, route);
  const [, name = "", id] = location.hash.split("/");
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.dataset.page === (name === "run" ? "runs" : name) ? "page" : "false");
  }
  if (name === "run" && /^[0-9a-f]{12}$/.test(id)) return runPage(id);
  return name === "runs" ? runsPage() : name === "sessions" ? sessionsPage() : waitingPage();
}

// A link's ticket leaves the address bar and the history before it is spent.
async function spendTicket() {
  const ticket = location.hash.slice(1);
  if (!ticket || ticket.startsWith("/")) return null;
  const goTo = (place) => history.replaceState(null, "", `#${place}`);
  goTo("/");
  return unlock({ ticket }).then(({ run_id }) => goTo(`/run/${run_id}`), (error) => error.message);
}

async function route() {
  const problem = await spendTicket();
  page?.leave?.();
  page = choosePage(problem);
  drawHeader();
  fill($("main"), page.element);
  scrollTo(0, 0);
  ($("main input") ?? $("main")).focus({ preventScroll: true });
  if (state) page.update?.(state);
  refresh();
}

// A printed link's pass is for one run, so its holder gets no sections, and a way to the approver token's form.
function drawHeader() {
  $("nav").hidden = !state || Boolean(state.only_run);
  fill($("#you"), state?.only_run ? "This run only" : state?.you);
  fill($("#lock"), state?.only_run ? "Unlock" : "Lock").hidden = !isUnlocked();
}

function announce(waiting, before) {
  document.title = waiting.length ? `(${waiting.length}) runner` : "runner";
  fill($("#count"), waiting.length).hidden = !waiting.length;
  if (waiting.some((question) => !before.has(question.id))) fill($("#news"), `Questions waiting: ${waiting.length}`);
  else if (!waiting.length) fill($("#news"));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latestRefresh;
  if (!isUnlocked()) return;
  const known = new Map(state?.questions.map((question) => [question.id, question]));
  const next = await call("GET", `state?known=${[...known.keys()].slice(0, 200)}`).catch((error) => error);
  if (mine !== latestRefresh) return;
  timer = setTimeout(refresh, REFRESH_INTERVAL);
  fill($("#offline"), next.message).hidden = !(next instanceof Error);
  if (next instanceof Error) return;
  state = { ...next, questions: next.questions.map((question) => ({ ...known.get(question.id), ...question })) };
  drawHeader();
  setClocks(state.now);
  announce(state.questions, known);
  page.update?.(state);
}

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
events.addEventListener("changed", refresh);
events.addEventListener("locked", () => {
  state = undefined;
  document.title = "runner";
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  route();
});
// Behind a printed link's pass there may be the device's own.
$("#lock").addEventListener("click", () => lock({ onlyThisTab: Boolean(state?.only_run) }));
route();
