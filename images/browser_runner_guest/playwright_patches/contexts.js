// What contexts.py does, for a JavaScript or TypeScript job. Node loads this before the job.
"use strict";
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const { execFileSync } = require("node:child_process");
const playwright = require("playwright");

// As in protocol/layout.py and downloads.py.
const DEVICE = "/tmp/sandbox/device.json";
const LOGIN_COPIED = "/tmp/sandbox/login-copied";
const NOTICES = "/tmp/sandbox/downloads";
const STALL_LIMIT = 10;

const downloads = new Map(); // By context, while it is open.
const isTraced = process.env.SANDBOX_SCRIPT === "trace";

function notify(download, state, more) {
  const guid = path.basename(download._artifact._initializer.absolutePath);
  return new Promise((resolve) => {
    net.connect(NOTICES).on("close", resolve).resume().end(JSON.stringify({ guid, state, ...more }));
  });
}

function before(object, name, hook) {
  const prototype = Object.getPrototypeOf(object);
  const method = prototype[name];
  if (method.isHooked) return;
  prototype[name] = async function (...parameters) {
    await hook(this);
    return method.apply(this, parameters);
  };
  prototype[name].isHooked = true;
}

async function keep(download) {
  for (const name of ["cancel", "delete"]) before(download, name, (unwanted) => notify(unwanted, "unwanted"));
  await notify(download, "begun", { name: download.suggestedFilename(), url: download.url() });
  await download.path().then(
    (file) => notify(download, "finished", { path: file }),
    () => notify(download, "failed"),
  );
}

async function waitWhileMoving(pending) {
  const free = () => ["/tmp", "/job"].map((folder) => fs.statfsSync(folder).bfree).join();
  const done = Promise.all(pending).then(() => true);
  for (let still = 0; still < STALL_LIMIT; ) {
    const earlier = free();
    if (await Promise.race([done, new Promise((resolve) => setTimeout(resolve, 1000).unref())])) return;
    still = free() === earlier ? still + 1 : 0;
  }
}

async function finish(context) {
  const pending = downloads.get(context);
  if (!downloads.delete(context)) return;
  await waitWhileMoving(pending);
  if (!isTraced) return;
  let file = "/job/out/trace.zip";
  for (let number = 2; fs.existsSync(file); number++) file = `/job/out/trace-${number}.zip`;
  await context.tracing.stop({ path: file }).catch((error) => console.error(`The trace could not be saved: ${error}`));
}

async function finishAll(browser) {
  for (const context of browser.contexts()) await finish(context);
}

playwright._instrumentation.addListener({
  runBeforeCreateBrowserContext(options) {
    if (options.storageState === process.env.SANDBOX_STATE) fs.writeFileSync(LOGIN_COPIED, "");
    if (!fs.existsSync(DEVICE) || options.viewport !== undefined) return;
    for (const [name, value] of Object.entries(JSON.parse(fs.readFileSync(DEVICE, "utf8"))))
      options[name.replace(/_(.)/g, (_, letter) => letter.toUpperCase())] ??= value;
  },
  async runAfterCreateBrowserContext(context) {
    const pending = [];
    downloads.set(context, pending);
    context.on("download", (download) => pending.push(keep(download)));
    if (context.browser()) before(context.browser(), "close", finishAll);
    if (isTraced) await context.tracing.start({ screenshots: true, snapshots: true, sources: true });
  },
  runBeforeCloseBrowserContext: finish,
});

// Before Playwright's own listener, which kills the browsers that the job has launched.
process.prependListener("exit", (code) => {
  if (code && downloads.size) execFileSync(process.execPath, [path.join(__dirname, "../evidence.js")], { stdio: "ignore" });
});
