"""`--record`: its rules against a made-up browser, and then a real run."""

import asyncio
import base64
import itertools
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from browser_runner.run.view import recorder
from browser_runner.run.view.pictures import events_with_pictures, find_picture
from browser_runner.run.view.state import Control
from browser_runner.run.view.view import View
from browser_runner.store import runs
from browser_runner_proxy.gate.flow import Stage
from browser_runner_proxy.http import Headers
from tests.runner.console.conftest import office  # noqa: F401
from tests.runner.run.view.test_view import End, frame, jpeg
from tests.support.console import button, chromium, visit  # noqa: F401
from tests.support.gate import eventually
from tests.support.stores import sqlite_store  # noqa: F401

RUN, URL = "0123456789ab", "https://app.test/"


class Scene:
    def __init__(self):
        self.browser, self.view, self.problems = End(), View(), []

    async def paint(self, data):
        self.browser.say(method="Page.screencastFrame", sessionId="S", params=frame(data) | {"sessionId": 1})
        await eventually(self.browser._said.empty)
        await asyncio.sleep(0)

    def write(self):
        request = SimpleNamespace(http=SimpleNamespace(url=URL, headers=Headers()), is_navigation=False)
        self.recorder.watch(SimpleNamespace(request=request, response=None, stage=Stage.ALLOWED, is_write=True))


@asynccontextmanager
async def recorded(monkeypatch, store):
    scene = Scene()

    @asynccontextmanager
    async def open_devtools(_):
        yield scene.browser

    monkeypatch.setattr(recorder, "open_devtools", open_devtools)
    monkeypatch.setattr(recorder, "_LONGEST_WAIT", 0)
    tab, numbers = {"type": "page", "targetId": "T", "url": URL}, itertools.count(1)
    scene.browser.say(method="Target.targetCreated", params={"targetInfo": tab})
    scene.browser.say(method="Target.attachedToTarget", params={"sessionId": "S", "targetInfo": tab})
    with runs.register(store, RUN, "agent", None, None):
        pictures = recorder.recording(None, scene.view, store, RUN, numbers.__next__, scene.problems.append)
        async with pictures as scene.recorder:
            yield scene
        scene.pictures = [base64.b64decode(find_picture(store, RUN, seq)) for seq in events_with_pictures(store, RUN)]


@pytest.mark.anyio
@pytest.mark.threat("recorded-pictures")
async def test_no_frame_of_a_take_over_and_no_unchecked_one_is_kept(monkeypatch, sqlite_store):  # noqa: F811
    async with recorded(monkeypatch, sqlite_store) as scene:
        with scene.view.handed_over(Control("takeover", "a CAPTCHA", print)):
            await scene.paint(jpeg() + b"what the person typed")
            scene.write()
        await scene.paint(jpeg(60_000, 60_000))
        await scene.paint(b"<svg onload=alert(1)>")
        scene.write()
        scene.write()
        await scene.paint(jpeg() + b"the agent's page")
    assert scene.pictures == [jpeg() + b"the agent's page"]
    assert [(each.kind, "1 of 2" in each.message) for each in scene.problems] == [("pictures_missed", True)]
    stored = b"".join(bytes(sealed) for (sealed,) in sqlite_store.execute("SELECT sealed FROM run_records"))
    assert stored and base64.b64encode(scene.pictures[0]) not in stored


@pytest.mark.anyio
@pytest.mark.threat("recorded-pictures")
@pytest.mark.parametrize("limit", [("MAX_PICTURES", 3), ("MAX_MEGABYTES", 1)])
async def test_recording_stops_at_its_limits_and_says_so(monkeypatch, sqlite_store, limit):  # noqa: F811
    monkeypatch.setattr(recorder, *limit)
    async with recorded(monkeypatch, sqlite_store) as scene:
        await scene.paint(jpeg() + bytes(300_000))
        for _ in range(10):
            scene.write()
    assert len(scene.pictures) == 3
    assert [problem.kind for problem in scene.problems] == ["too_many_pictures"]


JOB = """
    import sys
    def run(page):
        other = page.context.new_page()
        for tab, path in ((page, "/red"), (other, "/green")):
            tab.goto(sys.argv[1] + path)
            tab.wait_for_timeout(2000)
        page.evaluate("document.body.style.background = 'blue'")
        page.evaluate("fetch('/notes', {method: 'POST', body: new URLSearchParams({title: '<b>Hello'})})")
"""
POLICY = """
allow = ["{site}"]
[[rule]]
name = "add a note"
match = "POST {site}/notes"
record = ["title"]
tier = "write"
"""
COLOURS = """() => [...document.querySelectorAll(".picture canvas")].map((canvas) =>
    [...canvas.getContext("2d").getImageData(5, 5, 1, 1).data].map((value) => +(value > 99)).join("")).join(" ")"""


@pytest.mark.container
def test_the_console_shows_the_tab_of_each_page_and_write(runner, site, office, visit, tmp_path):  # noqa: F811
    app = site()
    for colour in ("red", "green"):
        app.route(f"/{colour}", f'<body style="background: {colour}">')
    app.route("/notes", "saved")
    (tmp_path / "policy.toml").write_text(POLICY.format(site=app))
    result = runner.run_job(JOB, "--policy", "policy.toml", "--record", args=[app.origin]).check()
    assert "--record" not in result.stderr

    page = visit(office.url, office.token, viewport={"width": 1200, "height": 1400})
    page.goto(f"{page.url.partition('#')[0]}#/run/{result.run_id}")
    expect(page.get_by_label("What the run did")).to_contain_text(f'1 ×add a note POST {app}/notestitle: "<b>Hello"')
    page.wait_for_function(f"() => ({COLOURS})() === '1001 0101 0011'")
    button(page, "Picture of the page").first.click()
    expect(page.locator(".picture canvas").first).to_have_attribute("width", "1280")
    for path in ("overview", f"pictures/{events_with_pictures(office.store, result.run_id)[0]}"):
        assert office.http.get(f"api/runs/{result.run_id}/{path}").status_code == 401
