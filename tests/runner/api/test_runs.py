import asyncio
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

from browser_runner import Job, RunFailed, RunnerError, open_run, open_run_async, run_job, run_job_async
from browser_runner.api import handle
from tests.support.containers import assert_no_container, containers_of
from tests.support.site import Response

SECRET = "real-login-0123456789abcdef"
POSTS = Job.from_source(
    textwrap.dedent("""
    import sys

    def run(page):
        print("working")
        print("careful", file=sys.stderr)
        open("out/note.txt", "w").write("kept")
        return [page.request.post(sys.argv[1], form={"amount": amount}).status for amount in sys.argv[2:]]
    """)
)


@pytest.mark.container
def test_a_job_gives_its_value_output_files_and_events_and_a_callback_approves(site, state_file):
    shop, asked, events = site(), [], []

    def small_amounts(question):
        asked.append((question.method, question.url, question.fields))
        return dict(question.fields)["amount"] == "5"

    options = {"allow": shop.name, "state": state_file(shop, cookies={"sid": SECRET}), "on_event": events.append}
    with pytest.raises(RunFailed, match="a person said no") as failure:
        run_job(POSTS, [shop.url("/pay"), "5", "500"], approver=small_amounts, **options)

    result = pickle.loads(pickle.dumps(failure.value)).result
    assert (result.outcome, result.exit_code, result.job_exit, result.value) == ("refused", 3, 0, [200, 403])
    assert (result.stdout, result.stderr) == ("working\n", "careful\n")
    assert [(file.name, file.read_text()) for file in result.files] == [("note.txt", "kept")]
    assert asked == [("POST", shop.url("/pay"), (("amount", amount),)) for amount in ("5", "500")]
    assert [(request.form["amount"], request.cookies["sid"]) for request in shop.requests] == [("5", SECRET)]
    assert [event["human_approval"]["by"].split()[:2] for event in result.denied] == [["callback", "small_amounts"]]
    assert [event["seq"] for event in result.events] == list(range(result.events[-1]["count"]))
    assert events == result.events
    assert_no_container(result.run_id)


@pytest.mark.container
@pytest.mark.threat("callback-approval")
@pytest.mark.anyio
async def test_runs_at_once_keep_their_own_policy_approver_and_ending(site, tmp_path):
    first, second, both_asked = site(), site(), asyncio.Barrier(2)

    async def yes(question):
        await both_asked.wait()
        return True

    async def in_words(question):
        await both_asked.wait()
        return "no"

    good, bad = await asyncio.gather(
        run_job_async(POSTS, [first.url("/"), "1"], allow=first.name, approver=yes, out=tmp_path / "out"),
        run_job_async(POSTS, [second.url("/"), "1"], allow=second.name, approver=in_words),
        return_exceptions=True,
    )

    assert (good.value, good.files, len(first.requests)) == ([200], [tmp_path / "out/note.txt"], 1)
    assert isinstance(bad, TypeError)
    assert "True, False, a Reply or None" in str(bad)
    assert second.connections == 0


@pytest.mark.container
def test_a_host_client_drives_an_open_run(site, state_file):
    app, elsewhere = site(), site()
    options = {"allow": app.name, "state": state_file(app, cookies={"sid": SECRET})}

    with pytest.raises(LookupError) as failure, open_run(**options) as run, sync_playwright() as playwright:
        page = playwright.chromium.connect_over_cdp(run.cdp_url, no_defaults=True).contexts[0].pages[0]
        refused = page.goto(elsewhere.url("/")).status
        page.goto(app.url("/"))
        cookies, denied = page.context.cookies(), run.denied
        with pytest.raises(RunnerError, match="until it has ended"):
            _ = run.result
        raise LookupError("the caller's own")

    assert (refused, elsewhere.connections, [event["site"] for event in denied]) == (403, 0, [elsewhere.name])
    assert app.requests[0].cookies["sid"] == SECRET != cookies[0]["value"]
    assert f"--allow {elsewhere.name}" in failure.value.__notes__[0]
    assert run.result.outcome == "failed"
    assert_no_container(run.run_id)


@pytest.mark.container
@pytest.mark.anyio
async def test_leaving_an_open_run_waits_for_a_download(site):
    app, leaving = site(), threading.Event()

    def slowly():
        yield b"1," * 2000
        leaving.wait(60)
        time.sleep(0.5)
        yield b"2"

    app.route("/", lambda request: Response(slowly(), headers={"content-disposition": "attachment; filename=a.csv"}))

    async with open_run_async(allow=app.name) as run, async_playwright() as playwright:
        page = (await playwright.chromium.connect_over_cdp(run.cdp_url, no_defaults=True)).contexts[0].pages[0]
        session, begun = await page.context.new_cdp_session(page), asyncio.Event()
        session.on("Page.downloadWillBegin", lambda event: begun.set())
        await session.send("Page.enable")
        await session.send("Page.navigate", {"url": app.url("/")})
        await begun.wait()
        leaving.set()

    assert [(file.name, file.read_bytes()) for file in run.result.files] == [("a.csv", b"1," * 2000 + b"2")]


@pytest.mark.container
@pytest.mark.threat("cancelled-caller")
@pytest.mark.anyio
async def test_cancelling_stops_the_run_and_waits_for_its_container():
    events, opened = [], asyncio.Event()

    async def use():
        async with open_run_async(on_event=events.append):
            opened.set()
            await asyncio.sleep(600)

    task = asyncio.create_task(use())
    await opened.wait()
    while not task.done():
        task.cancel()
        await asyncio.sleep(0.01)

    assert task.cancelled()
    assert events[-1]["outcome"] == "stopped"
    assert not containers_of(events[0]["run_id"])


@pytest.mark.container
def test_ctrl_c_stops_a_blocking_call():
    script = """
from browser_runner import Job, run_job
job = Job.from_command(["sh", "-c", "echo started; sleep 600"])
def note(event): print(event["run_id"], event.get("outcome"), flush=True)
run_job(job, on_event=note, on_stdout=lambda data: print(flush=True))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        run_id = process.stdout.readline().split()[0]
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    assert (stdout.split(), stderr.split()[-1]) == ([run_id, "stopped"], "KeyboardInterrupt")
    assert not containers_of(run_id)


def test_output_is_kept_up_to_a_limit_and_a_listener_gets_it_all(monkeypatch):
    monkeypatch.setattr(handle, "MAX_OUTPUT", 4)
    heard = []
    capture = handle.Capture(heard.append)
    capture.write(b"abcd")
    assert not capture.truncated
    capture.write(b"e")
    assert (capture.text(), capture.truncated, heard) == ("abcd", True, [b"abcd", b"e"])
