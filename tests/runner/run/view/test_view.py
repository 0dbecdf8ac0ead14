"""The live view against a made-up browser, which says what a real one never would."""

import asyncio
import base64
import json
import struct
from contextlib import asynccontextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.run.view.frames import MAX_BYTES, Frame
from browser_runner.run.view.state import Control
from browser_runner.run.view.view import View
from tests.support.gate import eventually, live_gate

pytestmark = pytest.mark.anyio

CLICK = {"type": "mouse", "action": "mousePressed", "x": 0.5, "y": 0.25, "button": "left", "clicks": 1}


def jpeg(width=1280, height=720, before=b"", marker=0xC0):
    return b"\xff\xd8" + before + struct.pack(">BBHBHH", 0xFF, marker, 17, 8, height, width)


def frame(data, width=1280):
    return {"data": base64.b64encode(data).decode(), "metadata": {"deviceWidth": width, "deviceHeight": 720}}


class End:
    def __init__(self):
        self.heard, self._said = [], asyncio.Queue()

    def say(self, **message):
        self._said.put_nowait(json.dumps(message))

    async def send(self, text):
        self.heard.append(json.loads(text))

    async def receive(self):
        return await self._said.get()

    def of(self, key, start):
        return [message for message in self.heard if message[key].startswith(start)]


@asynccontextmanager
async def watching(monkeypatch, view, url="about:blank"):
    browser, person = End(), End()

    @asynccontextmanager
    async def open_devtools(_):
        yield browser

    monkeypatch.setattr("browser_runner.run.view.viewer.open_devtools", open_devtools)
    async with view.showing("a sandbox"):
        attending = asyncio.create_task(view.attend(person, "admin"))
        tab = {"type": "page", "targetId": "T", "url": url}
        browser.say(method="Target.targetCreated", params={"targetInfo": tab})
        browser.say(method="Target.attachedToTarget", params={"sessionId": "S", "targetInfo": tab})
        browser.say(method="Page.screencastFrame", sessionId="S", params=frame(jpeg()) | {"sessionId": 1})
        await eventually(lambda: person.of("type", "frame"))
        yield browser, person
    await attending
    assert person.heard[-1]["type"] == "ended"


@pytest.mark.threat("viewer-drives")
async def test_input_passes_only_while_a_person_has_control(monkeypatch):
    view, drivers = View(), []
    async with watching(monkeypatch, view) as (browser, person):

        async def attempt():
            for message in (CLICK, {"type": "finish"}, {"type": "fit", "width": 400, "height": 400}):
                person.say(**message)
            person.say(id=1, method="Runtime.evaluate", params={"expression": "1"})
            person.say(**CLICK, expression="1")
            await eventually(person._said.empty)

        await attempt()
        assert browser.of("method", "Input") == []
        with view.handed_over(control := Control("takeover", "", drivers.append)):
            await attempt()
        await attempt()

    [click] = browser.of("method", ("Input", "Runtime", "Emulation"))
    assert (click["params"]["x"], click["params"]["y"]) == (640, 180)
    assert drivers == ["admin"] and control.finishes.empty()


@pytest.mark.threat("viewer-attack")
async def test_the_address_is_one_that_the_gate_saw(monkeypatch, site):
    app, other, view = site(), site(), View()
    async with live_gate(app) as live, live.client(headers={"sec-fetch-dest": "document"}) as client:
        live.gate.watchers.append(view.addresses.watch)
        for url in (app.url("/inbox?code=secret"), other.url("/")):
            await client.get(url)
    assert view.addresses.confirm(app.url("/pushed/state")).path == "/inbox"
    assert view.addresses.confirm(other.url("/")).problem == "the site is not allowed"

    async with watching(monkeypatch, view, "https://bank.example/login") as (_, person):
        pass
    assert person.of("type", "state")[-1]["tabs"] == [{"id": 1, "address": None, "blank": False}]
    assert "bank" not in str(person.heard) and "secret" not in str(view.addresses.confirm(app.url("/inbox")))


@pytest.mark.threat("viewer-attack")
async def test_a_flood_piles_nothing_up(monkeypatch):
    async with watching(monkeypatch, View()) as (browser, person):
        for number in range(300):
            tab = {"type": "page", "targetId": str(number), "url": "about:blank" if number else ["no text"]}
            browser.say(method="Page.screencastFrame", sessionId="S", params=frame(jpeg(number)) | {"sessionId": 1})
            browser.say(method="Target.targetCreated", params={"targetInfo": tab})
            browser.say(method="Page.javascriptDialogOpening", sessionId=[], params=None, id={})
        await eventually(browser._said.empty)
        await eventually(lambda: len(person.of("type", "state")[-1]["tabs"]) == 30)
        assert len(person.of("type", "frame")) == 1


@pytest.mark.threat("viewer-attack")
@pytest.mark.parametrize(
    "event",
    [
        frame(jpeg(60000, 60000)),
        frame(jpeg(before=jpeg(60000, 60000, marker=0xC2)[2:] + bytes(10))),
        frame(jpeg() + bytes(MAX_BYTES)),
        frame(b"<svg onload=alert(1)>"),
        frame(jpeg(), width=float("nan")),
        frame(jpeg()) | {"data": '"><script>'},
        {"data": None},
    ],
)
def test_a_frame_must_be_a_jpeg_of_bounded_size(event):
    assert Frame.parse(frame(jpeg())).width == 1280
    with pytest.raises(ValueError):
        Frame.parse(event)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([b"\xff\xe0", b"\xff\xc0", b"\0\0", b"\0\2", b"\xff"]) | st.binary(max_size=4)))
def test_any_bytes_give_a_frame_or_a_value_error(pieces):
    data = b"\xff\xd8" + b"".join(pieces)
    with suppress(ValueError):
        assert base64.b64decode(Frame.parse(frame(data)).jpeg) == data and b"\xff\xc0" in data
