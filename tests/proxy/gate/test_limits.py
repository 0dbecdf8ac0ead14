"""A job cannot use up the runner's memory, descriptors or time."""

import asyncio
import gc
import gzip
import threading
import time

import pytest
from hyperframe.frame import ContinuationFrame, HeadersFrame

from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.transport.limits import Throttle
from tests.support.gate import ScriptedPerson, eventually, live_gate, resolve_as
from tests.support.site import Response
from tests.support.wire import Http2, keep_alive

pytestmark = pytest.mark.anyio


async def test_busy_tasks_take_turns_and_leave_the_loop_free():
    throttle, done = Throttle(), []

    async def busy(name):
        for _ in range(3):
            await throttle.wait()
            time.sleep(0.025)
            done.append(name)

    tasks = asyncio.gather(*map(busy, "abc"))
    while not tasks.done():
        before = len(done)
        await asyncio.sleep(0)
        assert len(done) - before <= 1
    assert set(done[:4]) == set("abc")


async def test_streams_that_are_opened_and_reset_come_a_few_at_a_time_and_leave_nothing(site, ca_file, monkeypatch):
    s, started, most = site(http2=True), [], 0
    monkeypatch.setattr("browser_runner_proxy.transport.limits._TURN", 0)
    async with live_gate(s, ca_file=ca_file) as gate:
        start = gate.proxy._start
        gate.proxy._start = lambda *args: (started.append(None), start(*args))
        client = await Http2.through(gate, s)
        for _ in range(2500):
            client.h2.reset_stream(client.request(s))
        client.flush()
        while (before := len(started)) < 2500:
            await asyncio.sleep(0)
            most = max(most, len(started) - before)
        client.request(s, "/last")
        assert await client.status() == 200
        await eventually(lambda: not gate.proxy._clients)
        client.writer.close()
    assert most < 1300
    assert len(s.requests) < 10


@pytest.mark.threat("gate-exhaustion")
@pytest.mark.parametrize("kind", ["frame", "headers"])
async def test_an_endless_http2_frame_or_head_closes_the_connection(site, kind):
    s = site(http2=True)
    frames = [HeadersFrame(1, b"\x82"), *[ContinuationFrame(1, b"\x82" * 100_000)] * 10]
    async with live_gate(s) as gate:
        client = await Http2.through(gate, s)
        client.flush()
        endless = b"\xff\xff\xff\x00\x00\x00\x00\x00\x01" + bytes(1_000_000)
        client.writer.write(endless if kind == "frame" else b"".join(frame.serialize() for frame in frames))
        assert await asyncio.wait_for(client.status(), 20) is None
        client.writer.close()


async def test_a_head_with_too_many_fields_is_refused(site):
    s = site()
    async with live_gate(s) as gate:
        for count, status in ((1001, b" 403 "), (100, b" 200 ")):
            assert status in await gate.raw(f"GET {s.url('/')} HTTP/1.1\r\n".encode() + b"X: 1\r\n" * count + b"\r\n")
    assert (gate.denied, len(s.requests)) == ([(s.name, "too_large")], 1)


async def test_a_compressed_body_is_parsed_off_the_loop_and_counted_unpacked(site, monkeypatch):
    s, person, threads = site(), ScriptedPerson(), set()
    parse = Request.parse
    monkeypatch.setattr(Request, "parse", lambda http: (threads.add(threading.current_thread()), parse(http))[1])
    packed = {"content": gzip.compress(bytes(2_000_000)), "headers": {"Content-Encoding": "gzip"}}
    async with live_gate(s, person=person) as gate, gate.client() as client:
        gate.gate.memory.limit = 3_000_000
        held = asyncio.create_task(client.post(s.url("/a"), **packed))
        await eventually(lambda: person.open)
        assert (await client.post(s.url("/b"), **packed)).headers["runner-refused"] == "too_large"
        await person.answer("approved")
        assert (await held).status_code == 200
        await eventually(lambda: gate.gate.memory._held == 0)
    assert threading.current_thread() not in threads


async def test_a_form_that_would_take_too_long_to_decode_matches_no_rule(site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.policy.parsing.fields.MAX_ESCAPES", 100)
    s = site()
    rule = [{"match": f"POST {s}/note", "tier": "write", "fields": {"text": "*"}}]
    async with live_gate(s, rule=rule) as gate, gate.client() as client:
        assert [(await client.post(s.url("/note"), data={"text": "é" * n})).status_code for n in (51, 50)] == [403, 200]
    assert len(s.requests) == 1


@pytest.mark.threat("gate-exhaustion")
async def test_unread_answers_share_one_limit(site, ca_file, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.pool.MAX_UNREAD", 2_000_000)
    s, other = site(http2=True), site()
    s.route("/big", lambda request: Response(bytes(1 << 18) for _ in range(16)))
    async with live_gate(s, other, ca_file=ca_file) as gate, gate.client() as client:
        stalled, unread = await Http2.through(gate, s), gate.sites._unread
        for _ in range(8):
            stalled.request(s, "/big")
        stalled.flush()
        await eventually(lambda: unread.is_exceeded)
        await asyncio.sleep(0.5)
        assert unread._held < 3_000_000
        assert (await client.get(other.url("/"))).status_code == 200
        stalled.writer.close()
        assert len((await client.get(s.url("/big"))).content) == 1 << 22
        await eventually(lambda: unread._held == 0)


@pytest.mark.threat("gate-exhaustion")
async def test_connections_are_limited_and_idle_ones_make_way(site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.pool.MAX_CONNECTIONS", 3)
    s, other, go_on = site(), site(), []

    @s.route("/poll")
    async def poll(request):
        await eventually(lambda: go_on)
        return "ok"

    async with live_gate(s, other) as gate, gate.client() as client:
        flows = set()
        gate.gate.watchers.append(flows.add)
        polls = asyncio.gather(*(client.get(s.url("/poll")) for _ in range(6)))
        await eventually(lambda: len(flows) == 6 and len(s.requests) >= 3)
        await asyncio.sleep(0.1)
        assert s.connections == 3
        go_on.append(True)
        assert {answer.status_code for answer in await polls} == {200}
        assert (await client.get(other.url("/"))).status_code == 200


async def test_nothing_is_kept_for_sites_that_a_run_has_finished_with(raw_site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.site_connection.MAX_IDLE", 0.05)
    monkeypatch.setattr("browser_runner_proxy.transport.dial._MAX_ROUTES", 3)
    s = raw_site(keep_alive)
    async with live_gate(f"*.{s.name}") as gate, gate.client() as client:
        for number in range(10):
            assert (await client.get(f"http://n{number}.{s.name}/")).status_code == 200
        await eventually(lambda: s.open_connections == 0 and not gate.sites._open)
        gc.collect()
        dialer = gate.sites._dialer
        assert (len(gate.sites._pools), len(dialer._lookups), len(dialer._routes)) == (0, 0, 3)


@pytest.mark.threat("unlogged-request")
async def test_a_look_up_is_logged_although_its_client_leaves(monkeypatch):
    answer = threading.Event()
    looked_up = resolve_as(monkeypatch, lambda name: answer.wait(30) and None)
    async with live_gate("*.app.test") as gate, gate.client() as client:
        asking = asyncio.create_task(client.get("http://data.app.test/"))
        await eventually(lambda: looked_up)
        asking.cancel()
        await eventually(lambda: gate.events)
        answer.set()
    assert [event.site for event in gate.events] == looked_up == ["data.app.test"]
