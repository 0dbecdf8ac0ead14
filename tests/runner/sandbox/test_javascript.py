"""JavaScript and TypeScript jobs."""

import json

import pytest

from browser_runner.errors import InputError
from browser_runner.sandbox.emulation import Emulation
from browser_runner.sandbox.forms import Form
from browser_runner.sandbox.host_files import collect_modules
from browser_runner.sandbox.job import Job
from tests.support.sandbox import Web, claimed, get_files, run

pytestmark = pytest.mark.anyio

COOKIE = {"name": "sid", "value": "stand-in", "domain": "app.test", "path": "/", "expires": -1, "httpOnly": True}


@pytest.mark.parametrize(
    ("source", "form"),
    [
        ("export default async (page) => 1", Form.JAVASCRIPT),
        ("export async function run(page) {}", Form.JAVASCRIPT),
        ("async function visit(page) {}\nexport { visit as default };", Form.JAVASCRIPT),
        ("module.exports = async function (page) {}", Form.JAVASCRIPT),
        ("module.exports = {\n  run,\n};", Form.JAVASCRIPT),
        ("// export default\nawait chromium.launch()", Form.PROGRAM),
        ("module.exports = { helper };\nmain()", Form.PROGRAM),
        ("async function visit(page) {}\nawait visit(await open())", Form.PROGRAM),
    ],
)
def test_form(source, form):
    assert Job.from_source(source, "job.js").form is form


@pytest.mark.parametrize("source", ["async function run(page) {}", "const run = async (page: Page) => {}"])
def test_a_function_that_is_not_exported_is_refused(source):
    with pytest.raises(InputError, match="nothing calls run"):
        Job.from_source(source, "job.ts")


TYPESCRIPT = """\
import { Page } from "playwright";
import { Kind } from "./lib/kinds";
export default async function (page: Page) {
  await page.goto("http://app.test/");
  await Promise.all([page.waitForEvent("download"), page.click("#whole")]);
  if (process.argv[2]) await page.click("#missing", { timeout: 50 });
  return [Kind.Mail, await page.title(), await (await fetch("http://app.test/api")).text(), "日本"];
}
"""
SCRIPT = """
const { chromium } = require("playwright");
if (require.main === module) (async () => {
  const browser = await chromium.launch();
  const page = await browser.newPage({ storageState: process.env.SANDBOX_STATE });
  await page.goto("http://app.test/");
  if (process.argv[2]) throw new Error("failed on purpose");
  await Promise.all([page.waitForEvent("download"), page.click("#other")]);
  console.log(page.viewportSize().width);
  await browser.close();
})();
"""


@pytest.mark.container
async def test_a_typescript_folder_and_a_script_download_trace_and_leave_evidence(tmp_path):
    (tmp_path / "job/lib").mkdir(parents=True)
    (tmp_path / "job/job.ts").write_text(TYPESCRIPT)
    (tmp_path / "job/lib/kinds.ts").write_text('export enum Kind { Mail = "mail" }')
    pages = {
        f"http://app.test/{name}": (f"content-disposition: attachment; filename={name}.csv", b"a")
        for name in ("whole", "other")
    }
    web = Web(
        {"http://app.test/": "<title>App</title><a id=whole href=whole>Get</a><a id=other href=other>Too</a>", **pages}
    )

    async with claimed(
        web, state={"cookies": [COOKIE]}, harness=False, emulation=Emulation("UTC", "en-US", "Pixel 7")
    ) as sandbox:
        await sandbox.put_files(collect_modules(tmp_path / "job", []))
        good = await run(sandbox, Job.from_file(tmp_path / "job", trace=True))
        script = await run(sandbox, Job.from_source(SCRIPT, "script.js", trace=True))
        bad_script = await run(sandbox, Job.from_source(SCRIPT, "script.js", ["fail"]))
        await run(sandbox, ["sh", "-c", "mkdir out/script && mv out/failure* out/script"])
        bad = await run(sandbox, Job.from_file(tmp_path / "job", ["fail"]))
        outputs = await get_files(sandbox, tmp_path / "out")

    assert (good.stderr, json.loads(good.line)) == ("", ["mail", "App", "ok", "日本"])
    assert (script.stderr, script.value) == ("", 412)
    assert all("sid=stand-in" in head for head in web.heads if "/api" not in head)
    assert "/job/job.ts:6" in bad.stderr and "/opt/" not in bad.stderr
    assert "failed on purpose" in bad_script.stderr
    for failed in (bad, bad_script):
        assert (failed.exit_code, failed.stderr.splitlines()[-1]) == (1, "The page was at http://app.test/")
    names = {file.name for file in outputs.copied}
    assert {"whole.csv", "other.csv", "trace.zip", "trace-2.zip", "failure.png", "script/failure.png"} <= names
    assert 'link "Get"' in (tmp_path / "out/failure.yml").read_text()
    assert outputs.problems == []
