"""Whatever the gate refuses unjudged, loses or breaks on is reported, and the log says more than `allowed`."""

import contextlib
import logging
import os
import resource
import subprocess
import sys
from functools import partial

import httpx
import pytest

from browser_runner.run.own_ports import is_ours
from tests.support.gate import eventually, live_gate, login_for
from tests.support.wire import Http2

pytestmark = pytest.mark.anyio

SECRET = "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf"


@pytest.mark.parametrize(
    ("method", "allowed", "outcome"), [("POST", True, "refused"), ("GET", True, "ok"), ("POST", False, "ok")]
)
@pytest.mark.parametrize("padding", [200_000, 300_000])
async def test_a_request_that_is_too_large_is_named(site, method, allowed, outcome, padding):
    s = site()
    async with live_gate(s if allowed else "example.com") as gate:
        head = f"{method} {s.url('/save')}?q={'x' * padding} HTTP/1.1\r\nHost: {s}\r\n\r\n"
        assert b" 403 " in await gate.raw(head.encode())
    [problem] = gate.problems
    assert (problem.method, problem.site, problem.path, problem.outcome) == (method, s.name, "/save", outcome)
    assert "KB" in problem.message or "KiB" in problem.message
    assert [(e.method, e.resource, e.decision) for e in gate.events] == [(method, "/save", "denied")]
    assert s.connections == 0


async def test_a_head_that_ends_an_http2_connection_is_reported(site):
    s = site(tls=True)
    async with live_gate(s) as gate:
        client = await Http2.through(gate, s)
        client.request(s, headers=[(f"x-{n}", "x" * 30_000) for n in range(10)])
        assert await client.status() is None
        await eventually(lambda: gate.problems)
    assert [(p.kind, p.site, p.outcome) for p in gate.problems] == [("too_large", s.name, "refused")]


async def test_an_event_stream_whose_site_is_down_gets_no_answer_so_that_it_is_tried_again(site):
    s, events = site(), {"accept": "text/event-stream"}
    async with live_gate(s) as gate, gate.client() as client:
        s.close()
        with pytest.raises(httpx.TransportError):
            await client.get(s.url("/events"), headers=events)
        assert (await client.get(s.url("/page"))).status_code == 502
        assert (await client.post(s.url("/events"), headers=events)).status_code == 403
    assert [event.action for event in gate.events].count("request.failed") == 2


async def test_a_response_that_is_cut_short_is_a_failure(raw_site):
    s, failures = raw_site(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf"), []
    async with live_gate(s) as gate, gate.client() as client:
        gate.gate.watchers.append(lambda flow: failures.append(flow.failure))
        with pytest.raises(httpx.TransportError):
            await client.get(s.url("/file"))
    assert "broke off" in failures[-1]
    assert [event.action for event in gate.events] == ["read", "request.failed"]


@pytest.mark.parametrize(
    "target", ["site_layers.settle_framing", "sandbox_connection.write_response", "proxy.new_context"]
)
async def test_an_exception_in_the_transport_is_reported_by_type_and_place(site, monkeypatch, caplog, target):
    def broken(*args, **options):
        raise KeyError(SECRET)

    s = site()
    caplog.set_level(logging.DEBUG, "browser_runner_proxy")
    monkeypatch.setattr(f"browser_runner_proxy.transport.{target}", broken)
    async with live_gate(s, login=login_for(s, SECRET)) as gate, gate.client() as client:
        with contextlib.suppress(httpx.TransportError):
            await client.get(s.url("/page?q=private"), headers=gate.cookie)
        await eventually(lambda: gate.problems)
        problem = gate.problems.pop()
    assert "KeyError at gate/test_problems.py:" in problem.message
    assert [event.action for event in gate.events] in ([], ["read", "request.failed"])
    ours = "".join(record.getMessage() for record in caplog.records if record.name.startswith("browser_runner"))
    assert "KeyError" in ours
    assert not any(text in f"{ours}{problem}{gate.events}" for text in (SECRET, "private"))


async def test_a_tunnel_that_cannot_connect_is_reported(site):
    s = site(tls=True)
    s.close()
    async with live_gate(tunnel=[s.name]) as gate:
        with pytest.raises(OSError):
            await gate.open(s.name, s.host)
    assert [(problem.kind, problem.site) for problem in gate.problems] == [("tunnel_failed", s.name)]


async def test_running_out_of_open_files_is_said_as_such(site, tmp_path):
    warm, s = site(), site()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with live_gate(warm, s, is_ours=partial(is_ours, tmp_path)) as gate, gate.client() as client:
        await client.get(warm.url("/"))
        reader, writer = await gate.open(s.name)
        os.close(lowest_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            writer.write(f"GET / HTTP/1.1\r\nHost: {s}\r\n\r\n".encode())
            answer = await reader.readuntil(b"It was not sent")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert (await client.get(s.url("/"))).status_code == 200
    assert b"ulimit -n" in answer
    assert gate.denied == []


IMPORT_THE_API = """
import gc, logging, resource, signal, sys
import h2.connection, hyperframe.frame, mitmproxy.http

def state():
    classes = (h2.connection.H2Connection, hyperframe.frame.Frame, mitmproxy.http.MessageData)
    return (
        [dict(vars(each)) for each in classes], gc.isenabled(), gc.get_freeze_count(), sys.getswitchinterval(),
        list(logging.root.handlers), signal.getsignal(signal.SIGINT), resource.getrlimit(resource.RLIMIT_NOFILE),
    )

before = state()
import browser_runner
[getattr(browser_runner, name) for name in browser_runner.__all__]
import browser_runner_proxy.transport.pool, browser_runner_proxy.transport.proxy
assert state() == before
assert all(sys.modules[name].__file__ for name in ("mitmproxy.proxy.layers.quic", "aioquic.h3.events", "ruamel.yaml"))
"""


def test_importing_the_api_changes_nothing_for_its_process():
    subprocess.run([sys.executable, "-c", IMPORT_THE_API], check=True)


def test_a_private_name_that_has_moved_fails_at_import():
    code = "import hyperframe.frame as f; del f.Frame._body_repr; "
    code += "import browser_runner_proxy.transport.pool"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "does not support the installed hyperframe (it has no _body_repr)" in done.stderr
