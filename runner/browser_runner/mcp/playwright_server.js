// Runs in the sandbox: Playwright MCP on stdio, attached to the signed-in browser, plus a few requests of ours.
// Nothing here is a control. The host checks every argument before it arrives, and distrusts every reply.
"use strict";
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const timers = require("node:timers");
const { promisify } = require("node:util");

const { library, cdpUrl, inputs, outputs, downloads, viewport, activityScript, textScript } = JSON.parse(process.argv[1]);
require(`${library}/bootstrap`);
const { tools, inprocess, iso } = require(`${library}/coreBundle`);
const { StdioServerTransport } = require(`${library}/utilsBundle`);

// driver.js stops time-outs while a person decides. Here no call waits for a person, and others go on meanwhile.
Object.assign(globalThis, { setTimeout: timers.setTimeout, clearTimeout: timers.clearTimeout });

const CONFIG = {
  capabilities: ["storage", "vision"],
  codegen: "none",
  outputDir: "/tmp/playwright-mcp",
  outputMaxSize: 8 << 20, // It keeps each screenshot there, in memory.
  snapshot: { mode: "none" }, // The host asks for one when the page has settled.
  timeouts: { action: 10_000 }, // A click waits for the answer to its form, and 5 s fails a slow site.
  webmcp: false,
};
const KEPT = path.join(path.dirname(outputs), ".kept"); // Files that have been copied out, for browser_read_file.
const LONGEST_TEXT = 4_000_000;
const FIRINGS_TO_BE_IDLE = 3;
const OTHER_ENCODING = 'If it is text, give browser_read_file its encoding: Excel\'s "Unicode text" is "utf-16".';
const requests = new Map(); // The open requests of this step, and whether each has had its answer's head.
const justEnded = new Set(); // Those that ended during a look: the page may not have acted on them yet.
const navigations = new Set(); // Requests for a tab's next page. Until one is answered, its tab answers nothing.
const silentFrames = new WeakSet();
const idleFirings = new Map(); // For each source of timers, how often it has fired to no effect: see page_activity.js.
let browser;
let stepBegan = 0;
let typed = false; // Whether the step typed text, and did not submit it.

// The host has the list of tools, and `runner browse` offers some that Playwright keeps for its own CLI.
for (const tool of tools.browserTools) tool.skillOnly = false;

// Playwright MCP sleeps after an action, and then waits for every request. The host knows better when to stop.
tools.Tab.prototype.waitForCompletion = (action) => action();

// It takes a URL that downloads for an error, since the sandbox's downloads are not reported to it.
tools.Tab.prototype.navigate = async function (url) {
  await this.waitForInitialized();
  this._clearCollectedArtifacts();
  await this.raceAgainstModalStates(() =>
    this.page.goto(url, { waitUntil: "domcontentloaded", ...this.navigationTimeoutOptions }).catch((error) => {
      if (!error.message.includes("Download is starting")) throw error;
    }),
  );
};

// It also works out a readable selector for each ref, which is slow, and needed only for a job file.
tools.Tab.prototype.targetLocators = function (targets) {
  const locate = async ({ target }) => {
    const locator = this.page.getByRef(target);
    if (!(await locator.count().catch(() => 0))) throw new Error(`${target} has left the page. Take a new snapshot.`);
    return { locator, resolved: String(locator), selector: locator.selectorForQuery() };
  };
  return Promise.all(targets.map(locate));
};

// Each of its replies asks every tab for its title, and would hang on one whose form is held.
const isLeaving = (page) => [...navigations].some((request) => request.frame() === page.mainFrame());
const { headerSnapshot } = tools.Tab.prototype;
tools.Tab.prototype.headerSnapshot = function () {
  const known = { ...this._lastHeader, current: this.isCurrentTab(), changed: false };
  return isLeaving(this.page) ? known : headerSnapshot.call(this);
};

// Playwright's own encoding of a value from a page takes longer than making the snapshot does.
function sendSnapshotsAsText(page) {
  const selectors = Object.getPrototypeOf(page._connection.toImpl(page.mainFrame()).selectors);
  const { callOnSelector } = selectors;
  selectors.callOnSelector = async function (target, work, given) {
    if (!String(work).includes(".ariaSnapshotJSON(")) return callOnSelector.call(this, target, work, given);
    const found = await callOnSelector.call(this, target, `(...given) => JSON.stringify((${work})(...given))`, given);
    return found && { ...found, result: JSON.parse(found.result) };
  };
}

async function watch(context) {
  const resize = (page) => viewport && page.setViewportSize(viewport).catch(() => {});
  context.on("page", resize);
  context.on("request", (request) => {
    if (request.url().startsWith("http")) requests.set(request, false);
    try {
      if (request.isNavigationRequest() && !request.frame().parentFrame()) navigations.add(request);
    } catch {} // A popup's first request has no frame yet.
  });
  context.on("response", (response) => {
    navigations.delete(response.request());
    if (requests.has(response.request())) requests.set(response.request(), true);
  });
  const end = (request) => {
    navigations.delete(request);
    if (requests.delete(request)) justEnded.add(request);
  };
  context.on("requestfinished", end);
  context.on("requestfailed", end);
  await Promise.all([context.addInitScript(activityScript), ...context.pages().map(resize)]);
  return context;
}

function currentTab() {
  const pages = browser.contexts().flatMap((context) => context.pages());
  return pages.map(tools.Tab.forPage).find((tab) => tab?.isCurrentTab());
}

// Runs `work` on the current page, unless that cannot answer. A dialog that opens meanwhile ends the wait.
async function onPage(work) {
  const tab = currentTab();
  let result;
  if (tab && !tab.crashed && !isLeaving(tab.page))
    await tab.raceAgainstModalStates(async () => { result = await work(tab.page); });
  return result;
}

function learnTimers({ withEffect, withNone }) {
  const count = (source, change) => {
    if (idleFirings.size < 5000 || idleFirings.has(source)) idleFirings.set(source, (idleFirings.get(source) ?? 0) + change);
  };
  for (const source of withEffect) count(source, -Infinity);
  for (const source of withNone) count(source, 1);
}

// A frame that fails to answer is between documents, or busy. An inner frame that stays so is not waited for again.
async function activitiesOf(frame, wroteAt) {
  const isMain = !frame.parentFrame();
  const idleSources = [...idleFirings.keys()].filter((source) => idleFirings.get(source) >= FIRINGS_TO_BE_IDLE);
  const answer = frame
    .evaluate((times) => window[Symbol.for("activity")]?.(times) ?? {}, { stepBegan, typed, wroteAt, idleSources })
    .then(({ activities = [], sharedScripts = [], fired }) => {
      if (fired) learnTimers(fired);
      for (const request of requests.keys()) if (sharedScripts.includes(request.url())) requests.delete(request);
      silentFrames.delete(frame);
      return activities;
    })
    .catch(() => (isMain ? ["loading:"] : []));
  const patience = silentFrames.has(frame) ? 50 : 1000;
  const found = await Promise.race([answer, new Promise((resolve) => setTimeout(resolve, patience))]);
  if (!found && !isMain) silentFrames.add(frame);
  return found ?? (isMain ? ["script:"] : []);
}

function filesIn(folder) {
  const entries = fs.existsSync(folder) ? fs.readdirSync(folder, { withFileTypes: true }) : [];
  return entries.filter((entry) => entry.isFile()).map((entry) => entry.name);
}

// A finished download has a second link, in the output folder.
function isDownloading() {
  const states = filesIn(downloads).map((name) => fs.statSync(path.join(downloads, name), { throwIfNoEntry: false }));
  return states.some((state) => !state || (state.nlink === 1 && state.ctimeMs >= stepBegan));
}

// The host takes a flat list, so that no page is too deep for it.
function flatten(nodes, depth = 0, flat = []) {
  for (const node of nodes) {
    const { children = [], ...own } = typeof node === "string" ? { role: "text", text: node } : node;
    for (const key in own) if (typeof own[key] === "string") own[key] = own[key].toWellFormed();
    flat.push({ ...own, depth });
    flatten(children, depth + 1, flat);
  }
  return flat;
}

const bounded = (text) => ({ text: text.slice(0, LONGEST_TEXT).toWellFormed(), cut: text.length > LONGEST_TEXT });

const textOf = (locator, links) => locator.evaluate(new Function(`return (\n${textScript})`)(), links);

async function textOfFrame(frame, links) {
  const texts = [await textOf(frame.locator(":root"), links)];
  for (const inner of frame.childFrames()) {
    const isShown = inner.url() && (await inner.frameElement().then((element) => element.isVisible(), () => false));
    if (isShown && !silentFrames.has(inner)) texts.push(`--- frame ${inner.url()}\n${await textOfFrame(inner, links)}`);
  }
  return texts.join("\n");
}

async function textOfFile(file, encoding) {
  const data = fs.readFileSync(file);
  if (!data.subarray(0, 1024).includes("%PDF-")) {
    // As a stream, since some versions of Node otherwise take Windows-1252 for Latin-1, which has no euro sign.
    const decoder = new TextDecoder(encoding);
    const text = decoder.decode(data.subarray(0, 4 * LONGEST_TEXT + 4), { stream: true }) + decoder.decode();
    if (text.replace(/[\0\ufffd]/g, "").length < 0.75 * text.length)
      throw new Error(`This file is neither a PDF nor ${encoding} text. ${OTHER_ENCODING}`);
    return text.replace(/\r\n?/g, "\n").replaceAll("\0", "\ufffd");
  }
  const limits = { maxBuffer: 64 << 20, timeout: 45_000 };
  const { stdout } = await promisify(execFile)("pdftotext", ["-layout", file, "-"], limits).catch((error) => {
    throw new Error(`This PDF could not be read: ${error.stderr?.trim().split("\n").at(-1) || error.code || "it took too long"}`);
  });
  if (!stdout.trim()) throw new Error("This PDF has no text. It may be a scan.");
  const pages = stdout.split("\f").slice(0, -1);
  return pages.map((page, index) => `--- page ${index + 1}\n${page.replace(/ {3,}/g, "  ").trim()}`).join("\n");
}

const OURS = {
  begin(step) {
    ({ typed } = step);
    stepBegan = Date.now();
    requests.clear();
    justEnded.clear();
  },
  async look({ sinceWrite }) {
    justEnded.clear();
    const wroteAt = sinceWrite === null ? 0 : Date.now() - 1000 * sinceWrite;
    const ofFrames = await onPage((page) =>
      Promise.all(page.frames().filter((frame) => frame.url()).map((frame) => activitiesOf(frame, wroteAt))),
    );
    const page = currentTab()?.page;
    const others = [page && isLeaving(page) && "loading:", isDownloading() && "download:"].filter(Boolean);
    const open = (answered) => [...requests.keys()].filter((request) => requests.get(request) === answered);
    const urls = (some) => some.slice(0, 200).map((request) => request.url().split("#")[0]);
    const [asking, reading] = [urls(open(false)), urls([...justEnded, ...open(true)])];
    return { activities: [...others, ...(ofFrames ?? []).flat()].slice(0, 200), asking, reading, ...OURS.files() };
  },
  async view({ tree, boxes }) {
    const nodes = tree ? await onPage((page) => page.ariaSnapshotJSON({ mode: "ai", boxes })) : undefined;
    const tab = currentTab();
    const headers = await Promise.all((tab?.context.tabs() ?? []).map((each) => each.headerSnapshot()));
    return {
      tabs: headers.map(({ mainDocumentStatus, console, ...rest }) => ({ ...rest, ...mainDocumentStatus, ...console })),
      dialogs: (tab?.modalStates() ?? []).map((state) => state.description),
      leaving: Boolean(tab && isLeaving(tab.page)),
      nodes: nodes ? flatten(nodes) : null,
    };
  },
  async readPage({ target, links }) {
    const text = await onPage(async (page) =>
      target ? textOf((await currentTab().targetLocator({ target })).locator, links) : textOfFrame(page.mainFrame(), links),
    );
    if (text === undefined) throw new Error("The page cannot be read now. A snapshot shows why.");
    return bounded(text);
  },
  async readFile({ name, given, encoding }) {
    return bounded(await textOfFile(path.join(given ? inputs : KEPT, name), encoding));
  },
  async describe({ target }) {
    const tab = currentTab();
    if (!target) return { code: "", isPassword: (await tab.page.locator("input[type=password]:focus").count()) > 0 };
    const { locator } = await tab.targetLocator({ target });
    const isPassword = await locator.evaluate((element) => element.type === "password");
    return { code: iso.asLocator("python", (await locator.normalize()).selectorForQuery()), isPassword };
  },
  files: () => ({ files: filesIn(outputs) }),
  save({ name, data }) {
    fs.rmSync(path.join(outputs, name), { recursive: true, force: true });
    fs.writeFileSync(path.join(outputs, name), Buffer.from(data, "base64"));
  },
  retire({ names }) {
    fs.mkdirSync(KEPT, { recursive: true });
    for (const [name, kept] of Object.entries(names)) fs.renameSync(path.join(outputs, name), path.join(KEPT, kept));
  },
};

async function answer({ method, params }) {
  try {
    return (await OURS[method](params)) ?? {};
  } catch (error) {
    return { failure: String(error.message) };
  }
}

async function main() {
  browser = await inprocess.playwright.chromium.connectOverCDP(cdpUrl, { noDefaults: true });
  const newContext = browser.newContext.bind(browser);
  browser.newContext = async (options) => watch(await newContext(options));
  const context = await watch(browser.contexts()[0]);
  sendSnapshotsAsText(context.pages()[0] ?? (await context.newPage()));
  const server = await tools.createConnection(CONFIG, async () => context);
  server.fallbackRequestHandler = answer;
  await server.connect(new StdioServerTransport());
}

main().catch((error) => {
  console.error(String(error));
  process.exit(1);
});
