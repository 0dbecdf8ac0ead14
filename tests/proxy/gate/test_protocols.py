"""What is allowed arrives intact, whichever protocol each side speaks."""

import asyncio
import gzip
import hashlib
import random

import httpx
import pytest

from browser_runner_proxy.transport.streams import SocketStream
from tests.support.gate import eventually, live_gate
from tests.support.site import Response

pytestmark = pytest.mark.anyio

SIDES = pytest.mark.parametrize(
    ("kind", "client_http2"),
    [({}, False), ({"tls": True}, False), ({"tls": True}, True), ({"http2": True}, False), ({"http2": True}, True)],
    ids=["plain", "h1-h1", "h2-h1", "h1-h2", "h2-h2"],
)


@SIDES
async def test_bodies_pass_both_ways(site, ca_file, kind, client_http2):
    s = site(**kind)
    blob = random.Random(1).randbytes(6_000_000)
    s.route("/down", blob)
    s.route("/up", lambda request: hashlib.sha256(request.body).hexdigest())
    s.route("/empty", "", status=204)
    rule = [{"match": f"PUT {s}/up", "tier": "write", "uploads": True}]
    async with live_gate(s, ca_file=ca_file, rule=rule) as gate, gate.client(client_http2) as client:
        down = await client.get(s.url("/down"))
        assert (down.content, down.http_version) == (blob, "HTTP/2" if client_http2 else "HTTP/1.1")
        # A body with no type is also read as a form. That is slow, so only one case goes without.
        typed = {"content-type": "application/octet-stream"} if kind else {}
        up = await client.put(s.url("/up"), content=blob, headers=typed)
        assert up.text == hashlib.sha256(blob).hexdigest()
        assert (await client.head(s.url("/down"))).content == b""
        assert (await client.get(s.url("/empty"))).status_code == 204
        assert (await client.get(s.url("/echo?a=%2F"))).json()["target"] == "/echo?a=%2F"
    assert {request.http_version for request in s.requests} == {"2" if "http2" in kind else "1.1"}


@SIDES
async def test_many_event_streams_flow_and_block_nothing(site, ca_file, kind, client_http2):
    s = site(**kind)

    async def events():
        yield b"data: first\n\n"
        await asyncio.sleep(60)

    s.route("/events", lambda request: Response(events(), headers={"content-type": "text/event-stream"}))
    async with live_gate(s, ca_file=ca_file) as gate, gate.client(client_http2) as client:
        streams = [await client.send(client.build_request("GET", s.url("/events")), stream=True) for _ in range(10)]
        readers = [stream.aiter_raw() for stream in streams]
        assert [await anext(reader) for reader in readers] == [b"data: first\n\n"] * 10
        assert (await client.get(s.url("/"))).status_code == 200


@pytest.mark.parametrize(("kind", "most"), [({"tls": True}, 25), ({"http2": True}, 3)])
async def test_a_page_of_many_requests_shares_connections(site, ca_file, kind, most, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.pool._SLOW", 30)
    s = site(**kind)
    async with live_gate(s, ca_file=ca_file) as gate, gate.client(http2=True) as client:
        answers = await asyncio.gather(*(client.get(s.url(f"/{n}.js")) for n in range(100)))
    assert {answer.status_code for answer in answers} == {200}
    assert s.connections <= most


@pytest.mark.parametrize("kind", [{"tls": True}, {"http2": True}])
async def test_a_reader_that_stalls_holds_back_the_site_and_no_other_request(site, ca_file, kind, monkeypatch):
    s = site(**kind)
    s.route("/big", lambda request: Response(bytes(1 << 20) for _ in range(80)))
    taken = 0

    async def counting_read(self, n, read=SocketStream.read):
        nonlocal taken
        data = await read(self, n)
        taken += len(data)
        return data

    monkeypatch.setattr(SocketStream, "read", counting_read)
    async with live_gate(s, ca_file=ca_file) as gate, gate.client() as client, client.stream("GET", s.url("/big")):
        before = -1
        while before != taken:
            before = taken
            await asyncio.sleep(0.5)
        assert taken < 40 << 20
        assert (await client.get(s.url("/"))).status_code == 200


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX-Padded: value  \r\nX Bad Name: 1\r\nX-Folded: a\r\n b\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Trailer: 1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 9\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\nServer: old\n\nok",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"ok", mtime=0),
    ],
    ids=["early-hints", "odd-headers", "trailers", "two-framings", "until-close", "gzip"],
)
async def test_answers_that_browsers_accept(raw_site, ca_file, answer):
    s = raw_site(answer, tls=True)
    async with live_gate(s.name, ca_file=ca_file) as gate, gate.client(http2=True) as client:
        response = await client.get(s.url("/"))
    assert (response.status_code, response.text) == (200, "ok")


@pytest.mark.parametrize("client_http2", [False, True])
async def test_a_body_that_breaks_off_does_not_look_complete(raw_site, ca_file, client_http2):
    s = raw_site(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", tls=True)
    async with live_gate(s.name, ca_file=ca_file) as gate, gate.client(client_http2) as client:
        with pytest.raises(httpx.TransportError):
            await client.get(s.url("/"))


@pytest.mark.parametrize("answer", [b"", b"PRIVATE nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"PRIVATE" * 100_000])
async def test_an_unusable_answer_is_a_502_that_quotes_none_of_it(raw_site, answer):
    s = raw_site(answer)
    async with live_gate(s.name) as gate, gate.client() as client:
        response = await client.get(s.url("/"))
    assert response.status_code == 502
    assert "PRIVATE" not in response.text


@pytest.mark.threat("double-write")
async def test_only_a_read_is_sent_again_when_a_kept_connection_closes(raw_site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.pool._MAX_IDLE_FOR_WRITES", 30)
    seen = []

    async def one_answer_then_close(reader, writer):
        for answer in (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", b""):
            seen.append((await reader.readuntil(b"\r\n\r\n")).split(b" HTTP")[0].decode())
            writer.write(answer)

    s = raw_site(one_answer_then_close)
    rule = [{"match": f"POST {s.name}/like", "tier": "write"}]
    async with live_gate(s.name, rule=rule) as gate, gate.client() as client:
        statuses = [
            (await client.request(m, s.url(p))).status_code
            for m, p in [("GET", "/1"), ("GET", "/2"), ("POST", "/like")]
        ]
    assert statuses == [200, 200, 502]
    assert seen == ["GET /1", "GET /2", "GET /2", "POST /like"]
    assert gate.events[-2].details == {"request_method": "POST", "sent": True, "status": None}
    assert gate.events[-1].action == "request.failed"


async def test_a_client_that_leaves_closes_its_stream_at_the_site(site):
    s = site()

    async def silent():
        yield b"x"
        await asyncio.sleep(60)

    s.route("/", lambda request: Response(silent()))
    async with live_gate(s) as gate:
        async with gate.client() as client, client.stream("GET", s.url("/")):
            assert s.open_connections == 1
        await eventually(lambda: s.open_connections == 0)
