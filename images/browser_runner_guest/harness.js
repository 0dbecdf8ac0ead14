// Gives a JavaScript job's default export its page, as harness.py does. Arguments: the job's file, then its own.
"use strict";
const fs = require("node:fs");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright");
const { saveEvidence } = require("./evidence.js");

// As in protocol/layout.py and each.py.
const VALUE = "/tmp/sandbox/value.json";
const EACH = "/tmp/sandbox/each.json";
const MOST_EVIDENCE = 10;

process.argv.splice(1, 1);

function toJson(value) {
  return JSON.stringify(value ?? null, (_, part) => {
    if (part instanceof Promise) throw new TypeError("what the job returned holds a promise. Is an `await` missing?");
    if (typeof part === "number" && !Number.isFinite(part)) throw new TypeError(`what the job returned holds ${part}.`);
    return part instanceof Set ? [...part] : part instanceof Map ? Object.fromEntries(part) : part;
  }).replace(/[^\0-~]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function showError(error) {
  const isPlumbing = (line) => /^\s+at .*(\/opt\/|node:internal)/.test(line);
  console.error(String(error?.stack ?? error).split("\n").filter((line) => !isPlumbing(line)).join("\n"));
}

async function runEach(run, context, print, { items, parallel }) {
  const lines = [];
  let started = 0, printed = 0, failures = 0;

  async function runOne(index) {
    const pages = [await context.newPage()];
    pages[0].on("popup", (popup) => pages.push(popup));
    try {
      return toJson(await run(pages[0], JSON.parse(items[index])));
    } catch (error) {
      console.error(`Item ${index + 1} failed at ${pages[0].url()}`);
      showError(error);
      if (++failures <= MOST_EVIDENCE) await saveEvidence(pages[0], `failure-item-${index + 1}`);
      return toJson({ error: String(error).split("\n")[0], url: pages[0].url() });
    } finally {
      await Promise.all(pages.map((page) => page.close()));
    }
  }

  async function work() {
    while (started < items.length) {
      const index = started++;
      lines[index] = await runOne(index);
      for (; lines[printed] !== undefined; printed++) print(`${lines[printed]}\n`);
    }
  }

  await Promise.all(Array.from({ length: parallel }, work));
  if (failures) console.error(`${failures} of ${items.length} items failed.`);
  return failures ? 1 : 0;
}

async function main() {
  const each = fs.existsSync(EACH) && JSON.parse(fs.readFileSync(EACH, "utf8"));
  const print = process.stdout.write.bind(process.stdout);
  if (each) process.stdout.write = process.stderr.write.bind(process.stderr);
  const options = { artifactsDir: "/job/.downloads", isLocal: true };
  const [job, browser] = await Promise.all([
    import(pathToFileURL(process.argv[1])),
    chromium.connectOverCDP(process.env.SANDBOX_CDP_URL, options),
  ]);
  const run = [job.default, job.run, job.default?.run, job.default?.default].find((one) => typeof one === "function");
  if (!run) throw new TypeError(`${process.argv[1]} exports no function. Write: export default async (page) => { ... }`);
  const context = browser.contexts()[0];
  try {
    if (each) return await runEach(run, context, print, each);
    fs.writeFileSync(VALUE, toJson(await run(context.pages()[0] ?? (await context.newPage()))));
    return 0;
  } finally {
    await browser.close(); // It only disconnects, and saves any trace.
  }
}

// Node drops what a pipe has not taken when the process exits.
for (const output of [process.stdout, process.stderr]) output._handle?.setBlocking?.(true);
main().then(process.exit, (error) => {
  showError(error);
  process.exit(1);
});
