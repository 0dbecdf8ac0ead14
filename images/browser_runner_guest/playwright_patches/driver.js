// Loaded first by Playwright's node driver and by Playwright MCP.
"use strict";
const fs = require("node:fs");
const Module = require("node:module");
const vm = require("node:vm");

// Time-outs stand still while a person decides. hold.py writes this clock, and describes it.
const HOLD_CLOCK = "/tmp/sandbox/held";
const SHORTEST_TIMEOUT = 250;

function heldSoFar() {
  if (!fs.existsSync(HOLD_CLOCK)) return 0;
  const [total, since] = fs.readFileSync(HOLD_CLOCK, "utf8").split(" ").map(Number);
  return 1000 * (total + (since ? Number(process.hrtime.bigint()) / 1e9 - since : 0));
}

const { setTimeout: startTimer, clearTimeout: stopTimer } = globalThis;
const extensions = new WeakMap();

globalThis.setTimeout = Object.assign(function setTimeout(callback, delay, ...args) {
  // A timer that only resolves a promise is a sleep, such as wait_for_timeout() or a pause between retries.
  if (!(delay >= SHORTEST_TIMEOUT) || String(callback).includes("[native code]"))
    return startTimer(callback, delay, ...args);
  let counted = heldSoFar();
  const fire = () => {
    const owed = heldSoFar() - counted;
    if (owed < 1) return callback.apply(timer, args);
    counted += owed;
    const extension = startTimer(fire, owed);
    extensions.set(timer, timer.hasRef() ? extension : extension.unref());
  };
  const timer = startTimer(fire, delay);
  return timer;
}, { [Symbol.for("nodejs.util.promisify.custom")]: require("node:util").promisify(startTimer) });

globalThis.clearTimeout = function clearTimeout(timer) {
  stopTimer(extensions.get(timer));
  stopTimer(timer);
};

// page.request and route.fetch() are made by the driver, which knows nothing of the browser's proxy.
if (process.env.SANDBOX_CDP_URL) {
  for (const client of [require("node:http"), require("node:https")]) {
    client.Agent = new Proxy(client.Agent, {
      construct: (Agent, [options], made) =>
        Reflect.construct(Agent, [made === client.Agent ? { proxyEnv: process.env, ...options } : options], made),
    });
  }
}

// Playwright did not launch the signed-in browser, and so knows nothing of its window, device and user agent.
// install.py has it call this with the options of the default context.
const DEVICE = "/tmp/sandbox/device.json";
const CHROMIUM_FLAGS = "/tmp/sandbox/chromium-flags";
const read = (file) => (fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "");

globalThis.describeSignedInBrowser = (options, endpoint) => {
  if (!endpoint?.startsWith(`${process.env.SANDBOX_CDP_URL?.replace("http", "ws")}/`)) return;
  const { viewport, screen, device_scale_factor, is_mobile, has_touch } = JSON.parse(read(DEVICE) || "{}");
  Object.assign(options, {
    viewport,
    screen,
    deviceScaleFactor: device_scale_factor,
    isMobile: is_mobile,
    hasTouch: has_touch,
    windowSize: { width: 1280, height: 720 }, // As in chromium.py.
    // Read late, since the harness connects before the run is known.
    requestUserAgent: () => /^--user-agent=(.*)/m.exec(read(CHROMIUM_FLAGS))?.[1],
  });
};

// Playwright's two bundles are compiled when the image is built. Node's own compile cache would not do:
// it is kept by uid, which each run has afresh, and leaves out functions that were compiled lazily.
const loadScript = Module._extensions[".js"];

Module._extensions[".js"] = function (module, filename) {
  if (!filename.endsWith("Bundle.js")) return loadScript(module, filename);
  const cache = `${filename}.cache`;
  const script = new vm.Script(Module.wrap(fs.readFileSync(filename, "utf8")), {
    filename,
    cachedData: fs.existsSync(cache) ? fs.readFileSync(cache) : undefined,
    importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  });
  if (process.env.SANDBOX_WRITE_CODE_CACHE) process.on("exit", () => fs.writeFileSync(cache, script.createCachedData()));
  const folder = require("node:path").dirname(filename);
  script.runInThisContext().call(module.exports, module.exports, Module.createRequire(filename), module, filename, folder);
};
