// A run's audit events. The runner filters them, and they are fetched only as far as the person reads.

import { call } from "./api.js";
import { fill, h, pill } from "./dom.js";
import { picture } from "./pictures.js";
import { text } from "./text.js";

const FILTERS = { notable: "Highlights", writes: "Writes", refused: "Refusals", all: "Everything" };
const ROWS_AT_ONCE = 200;
const CHAINS_REMEMBERED = 256;
const HAPPENINGS = {
  "run.start": "The run started", "run.end": "The run ended", "file.in": "File copied in", "file.out": "File copied out",
  "takeover.request": "The agent asked for a person", "takeover.start": "A person took over",
  "takeover.end": "The take-over ended", "sign-in.input": "A person began to sign in",
  "sign-in.site": "Site added to the sign-in", "rule.taught": "A rule was taught", "rules.loaded": "Taught rules in force",
  "websocket.message": "WebSocket message dropped", "websocket.close": "WebSocket closed", "request.failed": "No whole answer",
};
const REASONS = {
  site_not_allowed: "the site is not allowed", nobody_to_ask: "it needed a yes, and there was nobody to ask",
  person_denied: "a person said no", question_expired: "nobody answered in time", no_rule: "no rule covers it",
  question_withdrawn: "the page left before an answer", tripwire: "it looked high-impact", rule: "by a rule",
  over_max: "past the rule's limit", private_address: "its address is private", sign_in: "part of a person's sign-in",
  stopped: "the run was stopped", site_approved: "a person allowed the site", beacon: "a beacon",
  taught: "by a taught rule", standing_no: "a person said no to all like it",
};
const PLAIN_ACTIONS = new Set(["read", "navigate", "write", "websocket"]);
const NOT_DETAILS = new Set(
  `run_id actor site action resource decision human_approval timestamp method tier reason redirected_from
   session other_sessions policy_digest key_id v seq mac count`.split(/\s+/));

const place = (event) => `${event.site}${event.resource}`;

function plain(value) {
  if (Array.isArray(value)) return value.map(plain).join(", ");
  if (value === null || typeof value !== "object") return `${value}`;
  return `(${Object.entries(value).map(([key, item]) => `${key} ${plain(item)}`).join("; ")})`;
}

function notes(event) {
  const isNamed = event.method && !PLAIN_ACTIONS.has(event.action);
  const isPlain = event.decision === "allowed" && ["safe_method", "assets", isNamed && "rule"].includes(event.reason);
  const details = event.method ? [] : Object.entries(event).filter(([key, value]) => !NOT_DETAILS.has(key) && `${value ?? ""}`);
  return [
    ...Object.entries(event.actions ?? {}).map(([name, value]) => `${name}=${value}`),
    ...event.graphql ?? [],
    ...(event.recorded ?? []).map(([name, value]) => `${name}: “${value}”`),
    isNamed && `rule “${event.action}”`,
    event.reason && !isPlain && (REASONS[event.reason] ?? event.reason.replaceAll("_", " ")),
    event.human_approval && `answered by ${event.human_approval.by}`,
    ...details.map(([key, value]) => `${key.replaceAll("_", " ")}: ${plain(value)}`),
  ];
}

function verdict(event) {
  if (event.decision === "denied") return pill("Refused", "bad");
  if (event.method && event.human_approval) return pill("Approved", "good");
  return event.tier === "write" && pill("Write", "live");
}

const outcome = ({ status, sent }) => status ? `The site answered ${status}` : sent ? "Sent, with no answer" : "Not sent";

function line(event, source) {
  const isOutcome = event.action === "write.outcome";
  const title = isOutcome ? outcome(event) : HAPPENINGS[event.action] ?? event.action;
  const remarks = isOutcome ? "" : [source && `redirected from ${source}`, ...notes(event)].filter(Boolean).join(" · ");
  return h(`div.event.${event.decision === "denied" ? "refused" : "passed"}`, {},
    h("time", { title: event.timestamp }, new Date(event.timestamp).toLocaleTimeString([], { hourCycle: "h23" })),
    h("div.what", {},
      event.method ? h("span.method", {}, text(event.method)) : h("span.happening", {}, text(title)),
      " ",
      h("span.address", {}, h("b", {}, text(event.site)), text(event.resource)),
      remarks && h("small", {}, text(remarks))),
    verdict(event));
}

// The events under one filter. A redirect's hop goes under the request that led to it.
class Reading {
  element = h("ol.card.timeline");
  after = -1;
  rows = 0;
  wanted = ROWS_AT_ONCE;
  isComplete = false;
  chains = new Map();
  withoutPicture = new Map();

  constructor(runId, show) {
    this.runId = runId;
    this.path = `runs/${runId}/events?show=${show}&after=`;
  }

  async read() {
    if (this.isReading) return;
    this.isReading = true;
    try {
      while (this.rows < this.wanted && this.element.isConnected) {
        const page = await call("GET", this.path + this.after);
        page.events.forEach((event) => this.add(event));
        page.pictures.forEach((seq) => this.addPicture(seq));
        ({ after: this.after, complete: this.isComplete } = page);
        if (!page.more) break;
      }
    } finally {
      this.isReading = false;
    }
  }

  // A picture is stored a moment after its event.
  addPicture(seq) {
    this.withoutPicture.get(seq)?.append(picture(this.runId, seq));
    this.withoutPicture.delete(seq);
  }

  add(event) {
    // A write's outcome goes on the write's own line, if nothing has come between them.
    if (event.action === "write.outcome" && this.last?.event.method && place(this.last.event) === place(event)) {
      this.last.element.querySelector(".what").append(h("small", {}, outcome(event)));
      this.last = null;
      return;
    }
    const source = event.redirected_from?.replace(/^\w+:\/\//, "");
    const chain = this.chains.get(source);
    const item = chain ?? this.element.appendChild(h("li"));
    if (chain) item.append(h("span.unseen", {}, "redirected to"));
    this.last = { event, element: item.appendChild(line(event, !chain && source)) };
    this.withoutPicture.set(event.seq, this.last.element);
    this.chains.delete(source);
    if (event.method) this.chains.set(place(event), item);
    if (this.chains.size > CHAINS_REMEMBERED) this.chains.delete(this.chains.keys().next().value);
    this.rows += 1;
  }
}

export function timeline(runId) {
  const [body, problem] = [h("div"), h("p.problem")];
  const more = h("button.wide", { hidden: true, click: () => read(ROWS_AT_ONCE) }, "Show more");
  const buttons = Object.entries(FILTERS).map(([key, label]) => h("button", { value: key, click: () => choose(key) }, label));
  let reading;

  async function read(further = 0) {
    if (further) reading.wanted = reading.rows + further;
    await reading.read().then(() => fill(problem), (error) => fill(problem, error.message));
    more.hidden = reading.rows < reading.wanted || reading.isComplete;
  }

  function choose(show) {
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === show);
    reading = new Reading(runId, show);
    fill(body, reading.element, h("p.empty", {}, "No such events so far."));
    read();
  }

  function update() {
    if (!reading) choose("notable");
    else if (!reading.isComplete) read();
  }

  const filters = h("div.segments", { role: "group", "aria-label": "Events to show" }, buttons);
  const head = h("header.page-head", {}, h("h2.heading.grow", {}, "Timeline"), filters);
  return { element: h("section", {}, head, body, problem, more), update };
}
