"""The forms of job, and what each finds in a real sandbox."""

import asyncio
import json
import zipfile

import pytest

from browser_runner.sandbox.sandbox import Sandbox
from browser_runner_guest.protocol import layout
from tests.support.sandbox import Web, claimed, get_files, launch, run

pytestmark = [pytest.mark.anyio, pytest.mark.container]

COOKIE = {"name": "sid", "value": "stand-in", "domain": "app.test", "path": "/", "expires": -1, "httpOnly": True}
DATABASE = {
    "name": "db",
    "version": 1,
    "stores": [{"name": "kv", "autoIncrement": False, "indexes": [], "records": [{"key": "k", "value": "stored"}]}],
}
STATE = {
    "cookies": [COOKIE, {**COOKIE, "name": "bad;name"}],
    "origins": [{"origin": "http://app.test", "localStorage": [{"name": "k", "value": "v"}], "indexedDB": [DATABASE]}],
}
READ_STORAGE = """async () => [localStorage.k, await new Promise(done => {
    indexedDB.open("db").onsuccess = e => {
        e.target.result.transaction("kv").objectStore("kv").get("k").onsuccess = e => done(e.target.result)
    }
})]"""


def attachment(name, body):
    return f'content-disposition: attachment; filename="{name}"', body


async def test_a_waiting_harness_leaves_dialogs_to_whoever_drives_the_browser():
    script = """
import os
from playwright.sync_api import sync_playwright
with sync_playwright() as p:
    page = p.chromium.connect_over_cdp(os.environ["SANDBOX_CDP_URL"]).contexts[0].pages[0]
    page.on("dialog", lambda dialog: (page.wait_for_timeout(200), dialog.accept()))
    print(page.evaluate("confirm('Sure?')"))
"""
    job = """
def run(page):
    unheard = page.evaluate("confirm('Sure?')")
    page.on("dialog", lambda dialog: dialog.accept())
    return [unheard, page.evaluate("confirm('Sure?')")]
"""
    async with claimed() as sandbox:
        await sandbox.ready()
        first, second = await run(sandbox, script), await run(sandbox, job)
    assert (first.stdout, second.value, second.stderr) == ("True\n", [False, True], "")


async def test_a_sync_job_is_signed_in_and_only_its_own_requests_reach_the_proxy():
    web = Web()
    async with claimed(web, state=STATE, env={"GREETING": "hé"}, user_agent="Agent/1") as sandbox:
        assert web.heads == []
        assert sandbox.refused == ["bad;name"]
        job = f"""
import json, os, sys, urllib.request
log = open("out/log.txt", "w")
def run(page):
    page.goto("http://app.test/")
    print("to stdout")
    log.write("never closed")
    found = {{
        "storage": page.evaluate({READ_STORAGE!r}),
        "argv": sys.argv,
        "where": [os.getcwd(), os.environ["GREETING"]],
        "state": json.load(open(os.environ["SANDBOX_STATE"]))["cookies"][0]["value"],
        "api": page.request.get("http://app.test/api").text(),
        "urllib": urllib.request.urlopen("http://localhost:8000/").read().decode(),
        "screen": page.evaluate("[innerWidth, innerHeight, !!document.createElement('canvas').getContext('webgl')]"),
        "viewport": page.viewport_size,
        "text": "日本 \\x9b\\u202e",
    }}
    page.evaluate("localStorage.added = 'new'")
    other = page.context.new_page()
    other.goto("http://127.0.0.1:8000/")
    found["agent"] = other.evaluate("navigator.userAgent")
    found["clipboard"] = other.evaluate("navigator.clipboard.readText().catch(error => error.name)")
    found["location"] = other.evaluate("new Promise(f => navigator.geolocation.getCurrentPosition(f, e => f(e.code)))")
    return found

if __name__ == "__main__":
    raise SystemExit("this block is for running the job elsewhere")
"""
        ran = await run(sandbox, job, "a b", "--c")
        assert (ran.stdout, ran.stderr) == ("to stdout\n", "")
        assert ran.value == {
            "storage": ["v", "stored"],
            "argv": ["/job/job.py", "a b", "--c"],
            "where": ["/job", "hé"],
            "state": "stand-in",
            "api": "ok",
            "urllib": "ok",
            "screen": [1280, 720, True],
            "viewport": {"width": 1280, "height": 720},
            "text": "日本 \x9b\u202e",
            "agent": "Agent/1",
            "clipboard": "",
            "location": 1,
        }
        assert "Agent/1" in next(head for head in web.heads if "/api" in head)
        assert '"日本 \\u009b\\u202e"' in ran.line
        assert (await run(sandbox, ["cat", "out/log.txt"])).stdout == "never closed"
        saved = await sandbox.storage_state(pytest.fail)
    assert web.urls == ["http://app.test/", "http://app.test/api", "http://localhost:8000/", "http://127.0.0.1:8000/"]
    assert all("sid=stand-in" in head for head in web.heads[:2])
    assert all("User-Agent: Agent/1" in web.heads[number] for number in (0, 3))
    (origin,) = saved["origins"]
    assert {item["name"]: item["value"] for item in origin["localStorage"]} == {"k": "v", "added": "new"}
    assert origin["indexedDB"][0]["stores"][0]["records"] == [{"key": "k", "value": "stored"}]


async def test_an_async_job_that_fails_shows_its_own_lines_and_leaves_a_trace(tmp_path):
    job = """\
async def look(page):
    await page.click("#missing", timeout=50)

async def run(page):
    await page.goto("http://app.test/")
    await look(page)
"""
    async with claimed(script=job) as sandbox:
        ran = await run(sandbox, job, trace=True)
        await get_files(sandbox, tmp_path)
    assert (ran.exit_code, ran.line) == (1, None)
    assert [line.strip() for line in ran.stderr.splitlines() if line.startswith("  File")] == [
        'File "/job/job.py", line 6, in run',
        'File "/job/job.py", line 2, in look',
    ]
    assert 'await page.click("#missing", timeout=50)' in ran.stderr
    assert "TimeoutError" in ran.stderr
    assert ran.stderr.endswith("The page was at http://app.test/\n")
    assert (tmp_path / "failure.png").read_bytes().startswith(b"\x89PNG")
    assert b"#missing" in zipfile.ZipFile(tmp_path / "trace.zip").read("trace.trace")


async def test_a_waiting_sandbox_takes_either_form_and_keeps_a_download_that_outlasts_the_job(tmp_path):
    async def slowly(stream):
        if b"/report" not in await stream.read():
            stream.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\n\r\n<a href=/report>get</a>")
            return
        stream.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/csv\r\ncontent-length: 4000\r\n")
        stream.write(b"content-disposition: attachment; filename=report.csv\r\n\r\n" + b"a" * 2000)
        await asyncio.sleep(0.7)
        stream.write(b"b" * 2000)

    job = """
    async def run(page):
        await page.goto("http://app.test/")
        assert await page.evaluate("localStorage.k") == "v"
        await page.click("a")
    """
    async with Sandbox.open(launch()[1]) as sandbox:
        await sandbox.ready()
        await sandbox.claim(on_connection=slowly, state={"origins": [{**STATE["origins"][0], "indexedDB": []}]})
        ran = await run(sandbox, job)
        outputs = await get_files(sandbox, tmp_path)
    assert (ran.exit_code, ran.line, ran.stderr) == (0, "null", "")
    assert ([file.name for file in outputs.copied], outputs.skipped) == (["report.csv"], [])
    assert (tmp_path / "report.csv").read_bytes() == b"a" * 2000 + b"b" * 2000


async def test_scripts_and_commands(tmp_path):
    web = Web(
        {
            "http://app.test/": "<a id=one href=/1>1</a> <a id=two href=/2>2</a>",
            "http://app.test/1": attachment("a.txt", b"one"),
            "http://app.test/2": attachment("a.txt", b"two"),
        }
    )
    script = f"""
import json, os
from playwright.sync_api import sync_playwright

def run(playwright):
    own = playwright.chromium.launch().new_page(storage_state=os.environ["SANDBOX_STATE"])
    own.goto("http://app.test/")
    for link in ("#one", "#one", "#two"):
        with own.expect_download():
            own.click(link)
    shared = playwright.chromium.connect_over_cdp(os.environ["SANDBOX_CDP_URL"]).contexts[0].pages[0]
    shared.goto("http://app.test/")
    print(json.dumps([page.evaluate({READ_STORAGE!r}) for page in (own, shared)]))
    shared.goto("about:blank")

with sync_playwright() as playwright:
    run(playwright)
"""

    async def typed():
        yield b"x" * 3_000_000

    async with claimed(web, state={**STATE, "cookies": [COOKIE]}, script=script) as sandbox:
        ran = await run(sandbox, script, trace=True)
        assert (ran.value, ran.line, ran.stderr) == ([["v", "stored"]] * 2, None, "")
        await get_files(sandbox, tmp_path)

        assert (await run(sandbox, ["wc", "-c"], stdin=typed())).stdout == "3000000\n"
        assert (await run(sandbox, ["true"], stdin=typed())).exit_code == 0
        background = await run(sandbox, ["sh", "-c", "sleep 100 & echo out; echo err >&2; exit 7"])
        assert (background.exit_code, background.stdout, background.stderr) == (7, "out\n", "err\n")
        missing = await run(sandbox, ["nonesuch"])
        assert (missing.exit_code, missing.stderr) == (127, "nonesuch: no such command in the sandbox\n")
        process = await sandbox.spawn(["sleep", "100"])
        process.kill()
        assert await process.wait() == 137

        stream, path = await sandbox.open_cdp()
        stream.write(b"GET /json/version HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert path.encode() in await stream.read()
    assert all("sid=stand-in" in head for head in web.heads)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a (1).txt", "a.txt", "trace-2.zip", "trace.zip"]
    assert (tmp_path / "a.txt").read_text() + (tmp_path / "a (1).txt").read_text() == "onetwo"


# The work around a hold has to fit in the time-out. Where the machine is too slow for one, the next is tried.
TIME_OUTS = (1500, 6000, 24000)


class Deciding:
    """A page that is held for longer than `time_out` milliseconds."""

    sandbox = time_out = None

    async def __call__(self):
        self.sandbox.hold(True)
        await asyncio.sleep(self.time_out / 1000 + 0.5)
        self.sandbox.hold(False)
        return "<h1>Paid</h1>"


async def test_time_outs_stand_still_while_a_person_decides():
    held = Deciding()
    web = Web({"http://app.test/": "<form method=post action=/pay><button>Pay</button>", "http://app.test/pay": held})
    job = """
    from playwright.sync_api import TimeoutError

    def run(page):
        page.goto("http://app.test/")
        with page.expect_response("**/pay", timeout=LIMIT):  # This one is timed in Python, and the click in node.
            page.click("button", timeout=LIMIT)
        try:
            page.click("#missing", timeout=300)
        except TimeoutError:
            return page.inner_text("h1")
    """
    for held.time_out in TIME_OUTS:
        async with claimed(web) as held.sandbox:
            if (ran := await run(held.sandbox, job.replace("LIMIT", str(held.time_out)))).exit_code == 0:
                break
    assert ran.value == "Paid"


async def navigate_over_mcp(sandbox, url, time_out):
    mcp = await sandbox.spawn(
        ["playwright", "mcp", "--cdp-endpoint", layout.CDP_URL, "--timeout-navigation", str(time_out)]
    )

    async def call(number, method, **params):
        mcp.stdin.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode())
        mcp.stdin.write(b"\n")
        while True:
            line = b""
            while not line.endswith(b"\n"):
                line += await mcp.stdout.read(1) or pytest.fail((await mcp.stderr.read()).decode())
            if (message := json.loads(line)).get("id") == number:
                return message["result"]

    client = {"name": "test", "version": "1"}
    await call(1, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    return await call(2, "tools/call", name="browser_navigate", arguments={"url": url})


async def test_playwright_mcp_is_signed_in_and_waits_for_a_person():
    held = Deciding()
    web = Web({"http://app.test/pay": held})
    for held.time_out in TIME_OUTS:
        async with claimed(web, state={"cookies": [COOKIE]}, harness=False) as held.sandbox:
            result = await navigate_over_mcp(held.sandbox, "http://app.test/pay", held.time_out)
        if not result.get("isError"):
            break
    assert not result.get("isError"), result
    assert "sid=stand-in" in web.heads[0]
