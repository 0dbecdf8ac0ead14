// After a failure: put a screenshot and a snapshot of each open page in out/, and note the pages' URLs for the guest.
"use strict";
const fs = require("node:fs");

const EVIDENCE = "/tmp/sandbox/evidence.json"; // As in protocol/layout.py.
const MOST_PAGES = 3;
const timeout = 3000;

async function saveEvidence(page, name) {
  const stem = `/job/out/${name}`;
  const keep = (extension) => (data) => fs.writeFileSync(stem + extension, data, { flag: "wx" });
  // A page that is stuck gives neither, and a file of the job's own is left alone.
  await Promise.allSettled([page.screenshot({ timeout }).then(keep(".png")), page.ariaSnapshot({ timeout }).then(keep(".yml"))]);
}

async function main() {
  setTimeout(() => process.exit(), 4 * timeout);
  const addresses = [process.env.SANDBOX_CDP_URL];
  for (const file of fs.globSync("/tmp/playwright_*/DevToolsActivePort"))
    addresses.unshift(`http://127.0.0.1:${parseInt(fs.readFileSync(file, "utf8"))}`);
  process.env.NO_PROXY = process.env.no_proxy = "127.0.0.1";
  const { chromium } = require("playwright");
  delete globalThis.describeSignedInBrowser; // Each page keeps the size that the job gave it.
  const pages = [];
  for (const address of addresses) {
    const browser = await chromium.connectOverCDP(address, { noDefaults: true, timeout: 2 * timeout }).catch(() => null);
    pages.push(...(browser?.contexts()[0].pages() ?? []).filter((page) => page.url() !== "about:blank"));
  }
  pages.splice(MOST_PAGES);
  if (pages.length) fs.writeFileSync(EVIDENCE, JSON.stringify(pages.map((page) => page.url())));
  await Promise.all(pages.map((page, index) => saveEvidence(page, index ? `failure-${index + 1}` : "failure")));
}

module.exports = { saveEvidence };
if (require.main === module) main().finally(() => process.exit());
