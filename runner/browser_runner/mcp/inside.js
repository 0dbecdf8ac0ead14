// Runs in the sandbox: Playwright MCP on stdio, attached to the signed-in browser, plus a few requests of ours.
// Nothing here is a control. The host checks every argument before it arrives, and distrusts every reply.
"use strict";
const fs = require("node:fs");
const path = require("node:path");

const { library, cdpUrl, outputs, viewport, pageScript } = JSON.parse(process.argv[1]);
require(`${library}/bootstrap`);
const { tools, inprocess } = require(`${library}/coreBundle`);
const { StdioServerTransport } = require(`${library}/utilsBundle`);

const CONFIG = {
  capabilities: ["storage"],
  codegen: "none",
  outputDir: "/tmp/playwright-mcp",
  outputMaxSize: 8 << 20, // It keeps each screenshot there, in memory.
  snapshot: { mode: "none" }, // The host asks for one when the page has settled.
  timeouts: { action: 10_000 }, // A click waits for the answer to its form, and 5 s fails a slow site.
  webmcp: false,
};
const requests = new Map(); // The open requests of this step, and whether each has had its answer's head.
const justEnded = new Set(); // Those that ended during a look: the page may not have acted on them yet.
let browser;
let stepBegan = 0;

// Playwright MCP sleeps after an action, and then waits for every request. The host knows better when to stop.
tools.Tab.prototype.waitForCompletion = (action) => action();

// It also works out a readable selector for each ref, which only goes into the code that we have turned off.
tools.Tab.prototype.targetLocators = function (targets) {
  const locate = async ({ target }) => {
    const locator = this.page.getByRef(target);
    if (!(await locator.count().catch(() => 0))) throw new Error(`${target} has left the page. Take a new snapshot.`);
    return { locator, resolved: String(locator), selector: locator.selectorForQuery() };
  };
  return Promise.all(targets.map(locate));
};

async function watch(context) {
  const resize = (page) => viewport && page.setViewportSize(viewport).catch(() => {});
  context.on("page", resize);
  context.on("request", (request) => request.url().startsWith("http") && requests.set(request, false));
  context.on("response", (response) => requests.has(response.request()) && requests.set(response.request(), true));
  const end = (request) => requests.delete(request) && justEnded.add(request);
  context.on("requestfinished", end);
  context.on("requestfailed", end);
  await Promise.all([context.addInitScript(pageScript), ...context.pages().map(resize)]);
  return context;
}

function currentTab() {
  const pages = browser.contexts().flatMap((context) => context.pages());
  return pages.map(tools.Tab.forPage).find((tab) => tab?.isCurrentTab());
}

// A frame that fails to answer is between documents. Only the main frame is worth waiting for.
function isBusy(frame) {
  const isMain = !frame.parentFrame();
  const answer = frame
    .evaluate((since) => window[Symbol.for("activity")]?.(since) ?? {}, stepBegan)
    .then(({ busy, workers = [] }) => {
      for (const request of requests.keys()) if (workers.includes(request.url())) requests.delete(request);
      return busy;
    })
    .catch(() => isMain);
  return Promise.race([answer, new Promise((resolve) => setTimeout(resolve, isMain ? 1000 : 100, isMain))]);
}

const OURS = {
  begin() {
    stepBegan = Date.now();
    requests.clear();
    justEnded.clear();
  },
  async look() {
    const tab = currentTab();
    let busy = false;
    justEnded.clear();
    if (tab && !tab.crashed) {
      const frames = tab.page.frames().filter((frame) => frame.url());
      await tab.raceAgainstModalStates(async () => { busy = (await Promise.all(frames.map(isBusy))).some(Boolean); });
    }
    const open = (answered) => [...requests.keys()].filter((request) => requests.get(request) === answered);
    const urls = (some) => some.slice(0, 200).map((request) => request.url().split("#")[0]);
    const [asking, reading] = [urls(open(false)), urls([...justEnded, ...open(true)])];
    return { busy, url: tab?.page.url() ?? "", asking, reading, ...OURS.files() };
  },
  files() {
    const entries = fs.readdirSync(outputs, { withFileTypes: true });
    return { files: entries.filter((entry) => entry.isFile()).map((entry) => entry.name) };
  },
  save({ name, data }) {
    fs.rmSync(path.join(outputs, name), { recursive: true, force: true });
    fs.writeFileSync(path.join(outputs, name), Buffer.from(data, "base64"));
  },
  // An empty folder is not copied out, and keeps the name taken: a later download of that name gets a number.
  retire({ names }) {
    for (const name of names) {
      fs.rmSync(path.join(outputs, name), { recursive: true, force: true });
      fs.mkdirSync(path.join(outputs, name));
    }
  },
};

async function main() {
  browser = await inprocess.playwright.chromium.connectOverCDP(cdpUrl, { noDefaults: true });
  const newContext = browser.newContext.bind(browser);
  browser.newContext = async (options) => watch(await newContext(options));
  const context = await watch(browser.contexts()[0]);
  const server = await tools.createConnection(CONFIG, async () => context);
  server.fallbackRequestHandler = async ({ method, params }) => (await OURS[method](params)) ?? {};
  await server.connect(new StdioServerTransport());
}

main().catch((error) => {
  console.error(String(error));
  process.exit(1);
});
