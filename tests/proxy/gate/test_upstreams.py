"""Sites that hang, reset, drip or go away: nothing is sent twice, and nothing comes back unscrubbed."""

import asyncio
import gzip
import itertools

import httpx
import pytest
from h2.errors import ErrorCodes
from h2.events import StreamReset
from hyperframe.frame import GoAwayFrame

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.policy.sites import parse_url
from tests.support import certificates
from tests.support.gate import eventually, live_gate, login_for
from tests.support.wire import Http2, keep_alive

pytestmark = pytest.mark.anyio

SECRET = "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf"


def writes_to(s):
    return [{"match": f"POST {s.name}/note", "tier": "write"}]


async def test_a_site_that_goes_away_still_answers_what_it_began(raw_site, ca_file):
    seen, numbers = [], itertools.count()

    async def serve(reader, writer):
        server = Http2(reader, writer, client=False)
        if next(numbers) == 0:
            first = await server.next_request()
            seen.append("write")
            await server.next_request()
            writer.write(GoAwayFrame(last_stream_id=first.stream_id).serialize())
            await eventually(lambda: "read" in seen)
            server.answer(first.stream_id, b"saved")
        while request := await server.next_request():
            seen.append("read")
            server.answer(request.stream_id)

    s = raw_site(serve, tls=True, http2=True)
    async with live_gate(s.name, ca_file=ca_file, rule=writes_to(s)) as gate, gate.client() as client:
        writing = asyncio.create_task(client.post(s.url("/note")))
        await eventually(lambda: seen)
        assert ((await client.get(s.url("/"))).text, (await writing).text) == ("ok", "saved")
        await eventually(lambda: s.open_connections == 1)
    assert (seen, s.connections) == (["write", "read"], 2)


@pytest.mark.threat("double-write")
@pytest.mark.parametrize(
    ("method", "error", "failures", "status", "tries"),
    [
        ("GET", ErrorCodes.REFUSED_STREAM, 2, 200, 3),
        ("GET", ErrorCodes.REFUSED_STREAM, 99, 502, 5),
        ("GET", ErrorCodes.INTERNAL_ERROR, 1, 502, 1),
        ("POST", ErrorCodes.REFUSED_STREAM, 1, 502, 1),
    ],
)
async def test_only_a_refused_read_is_tried_again(raw_site, ca_file, method, error, failures, status, tries):
    seen = []

    async def serve(reader, writer):
        server = Http2(reader, writer, client=False)
        while request := await server.next_request():
            seen.append(request)
            if len(seen) > failures:
                server.answer(request.stream_id)
            else:
                server.h2.reset_stream(request.stream_id, error)

    s = raw_site(serve, tls=True, http2=True)
    async with live_gate(s.name, ca_file=ca_file, rule=writes_to(s)) as gate, gate.client() as client:
        assert ((await client.request(method, s.url("/note"))).status_code, len(seen)) == (status, tries)


async def test_a_long_poll_is_cancelled_at_the_site_when_its_client_leaves(raw_site, ca_file):
    seen = []

    async def serve(reader, writer):
        server = Http2(reader, writer, client=False)
        seen.append(await server.next_request())
        seen.append((await server.next(StreamReset)).error_code)

    s = raw_site(serve, tls=True, http2=True)
    async with live_gate(s.name, ca_file=ca_file) as gate, gate.client() as client:
        polling = asyncio.create_task(client.get(s.url("/")))
        await eventually(lambda: seen)
        polling.cancel()
        await eventually(lambda: ErrorCodes.CANCEL in seen)


@pytest.mark.parametrize("answers", [False, True])
async def test_a_write_that_nobody_waits_for_does_not_hang_for_ever(raw_site, monkeypatch, answers):
    monkeypatch.setattr(
        "browser_runner_proxy.transport.sandbox_connection.ABANDONED_WRITE_TIMEOUT", 99 if answers else 0.1
    )
    began, left = [], []

    async def serve(reader, writer):
        began.append(await reader.readuntil(b"\r\n\r\n"))
        await eventually(lambda: left)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if answers else b"")
        await reader.read()

    s = raw_site(serve)
    async with live_gate(s.name, rule=writes_to(s)) as gate:
        reader, writer = await gate.open()
        writer.write(f"POST {s.url('/note')} HTTP/1.1\r\n\r\n".encode())
        await eventually(lambda: began)
        writer.write_eof()
        left.append(await reader.read())
        await eventually(lambda: s.open_connections == 0)
        writer.close()
    assert gate.events[-1].details == {"request_method": "POST", "sent": True, "status": 200 if answers else None}


async def test_an_answer_counts_although_the_site_reads_no_more_of_the_upload(raw_site):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(0.2)
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await asyncio.sleep(60)

    s = raw_site(serve)
    rule = [{**writes_to(s)[0], "uploads": True}]
    async with live_gate(s.name, rule=rule) as gate, gate.client() as client:
        assert (await client.post(s.url("/note"), content=bytes(20_000_000))).status_code == 413


async def test_requests_to_a_site_that_never_finishes_its_handshake_fail_together(raw_site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.dial.CONNECT_TIMEOUT", 0.5)
    s = raw_site(lambda reader, writer: reader.read())
    s.scheme = "https"
    async with live_gate(s.name) as gate:
        client = await Http2.through(gate, s)
        for _ in range(10):
            client.request(s)
        assert [await client.status() for _ in range(10)] == [502] * 10
        client.writer.close()
    assert s.connections < 5


async def test_the_brokers_request_has_a_connection_of_its_own_and_learns_if_nothing_left(site, ca_file):
    s, forged = site(http2=True), site(tls="wrong-name")
    async with live_gate(s, forged, ca_file=ca_file) as gate, gate.client() as client:
        await client.get(s.url("/"))
        assert (await gate.egress.fetch(HttpRequest("POST", *parse_url(s.url("/token"))), "refresh")).status == 200
        assert s.connections == 2
        with pytest.raises(ConnectionRefusedError):
            await gate.egress.fetch(HttpRequest("POST", *parse_url(forged.url("/token"))), "refresh")


@pytest.mark.threat("site-impostor")
async def test_plain_text_before_the_handshake_is_not_taken_for_the_sites_answer(raw_site, ca_file, monkeypatch):
    async def impostor(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged")
        await writer.start_tls(certificates.server_context(s.host))
        await reader.read()

    s = raw_site(impostor)
    async with live_gate(s.name, ca_file=ca_file) as gate, gate.client() as client:
        response = await client.get(f"https://{s.name}/")
    assert (response.status_code, "forged" in response.text) == (502, False)


@pytest.mark.threat("secret-echo")
async def test_an_echo_is_scrubbed_however_it_drips(raw_site):
    async def drip(reader, writer):
        assert SECRET.encode() in await reader.readuntil(b"\r\n\r\n")
        chunks = "".join(f"1\r\n{letter}\r\n" for letter in f"<{SECRET}>")
        answer = (
            f"HTTP/1.1 103 {SECRET}\r\nLink: {SECRET}\r\n\r\nHTTP/1.1 200 {SECRET}\r\n{SECRET}: a\r\n {SECRET}\r\n"
            f"Transfer-Encoding: chunked\r\n\r\n{chunks}0;{SECRET}\r\nX: {SECRET}\r\n\r\n"
        )
        for byte in answer.encode():
            writer.write(bytes([byte]))
            await asyncio.sleep(0.0005)

    s = raw_site(drip)
    async with live_gate(s.name, login=login_for(s, SECRET)) as gate, gate.client() as client:
        response = await client.get(s.url("/"), headers=gate.cookie)
        assert response.text == f"<{gate.cookie['Cookie'].removeprefix('sid=')}>"
    assert SECRET.lower() not in f"{response.reason_phrase}{response.headers.raw}".lower()


@pytest.mark.threat("secret-echo")
@pytest.mark.parametrize("http2", [False, True])
async def test_a_transfer_coding_cannot_hide_an_echo(raw_site, ca_file, http2):
    body = gzip.compress(SECRET.encode() * 9)

    async def over_http2(reader, writer):
        server = Http2(reader, writer, client=False)
        server.answer((await server.next_request()).stream_id, body, [("transfer-encoding", "gzip")])
        await reader.read()

    over_http1 = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    s = raw_site(over_http2 if http2 else over_http1, tls=True, http2=http2)
    async with live_gate(s.name, ca_file=ca_file, login=login_for(s, SECRET)) as gate, gate.client() as client:
        assert (await client.get(s.url("/"), headers=gate.cookie)).status_code == 502


async def test_an_echo_that_breaks_off_gives_away_no_part_of_the_secret(raw_site):
    s = raw_site(f"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nid: {SECRET[:-1]}".encode())
    received = b""
    async with live_gate(s.name, login=login_for(s, SECRET)) as gate, gate.client() as client:
        with pytest.raises(httpx.TransportError):
            async with client.stream("GET", s.url("/"), headers=gate.cookie) as response:
                async for piece in response.aiter_raw():
                    received += piece
    assert received == b"id: "


async def test_a_site_that_asks_for_http1_gets_it(raw_site, ca_file):
    async def only_http1(reader, writer):
        if writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            return await keep_alive(reader, writer)
        server = Http2(reader, writer, client=False)
        while request := await server.next_request():
            server.h2.reset_stream(request.stream_id, ErrorCodes.HTTP_1_1_REQUIRED)
        return None

    s = raw_site(only_http1, tls=True, http2=True)
    async with live_gate(s, ca_file=ca_file) as gate, gate.client() as client:
        assert (await client.get(s.url("/"))).status_code == 200
