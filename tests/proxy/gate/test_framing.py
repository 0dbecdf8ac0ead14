"""However a client frames its bytes, a site gets the requests that were judged and no others."""

import asyncio
import random

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner_proxy.transport._compat import ReceiveBuffer
from browser_runner_proxy.transport.site_layers import _ChunkReader
from tests.support.gate import eventually, live_gate
from tests.support.wire import Http2, handshake

pytestmark = pytest.mark.anyio

EMPTY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


async def test_any_split_of_a_clients_bytes_gives_the_same_decisions(site):
    s = site()
    host = f"HTTP/1.1\r\nHost: {s.name}\r\n"
    form = f"{host}Content-Type: application/x-www-form-urlencoded\r\n"
    hidden = f"GET /hidden {host}\r\n"
    conversation = (
        f"CONNECT {s.name} HTTP/1.1\n\n"
        f"GET /a {host}\r\n\r\n"
        f"POST /note {form}Transfer-Encoding: chunked\r\n\r\n9\r\naction=de\r\n4\r\nlete\r\n0\r\n\r\n"
        f"POST /other {form}Content-Length: {len(hidden)}\r\n\r\n{hidden}"
        f"POST /note {form}Transfer-Encoding: chunked\r\n\r\n2\r\nt=\r\n2;x=y\r\nhi\r\n0\r\n\r\n"
        f"GET /b HTTP/1.1\r\nHost: other.localhost\r\n\r\n"
        f"GET /c {host}Connection: close\r\n\r\nGET /after {host}\r\n"
    ).encode()

    class Pieces:
        def __init__(self, cuts):
            self.pieces = [conversation[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
            self.closed = asyncio.Event()
            self.close = self.closed.set

        async def read(self, n):
            await (asyncio.sleep(0) if self.pieces else self.closed.wait())
            return self.pieces.pop(0) if self.pieces else b""

        def write(self, data):
            pass

        async def drain(self):
            pass

    chance, places = random.Random(8), range(1, len(conversation))
    splits = [[], list(places), *(sorted(chance.sample(places, chance.randint(1, 40))) for _ in range(25))]
    async with live_gate(s, rule=[{"match": f"POST {s}/note", "tier": "write"}]) as gate:
        for cuts in splits:
            gate.events.clear()
            s.requests.clear()
            await asyncio.wait_for(gate.proxy.serve(Pieces(cuts)), 20)
            assert [(e.resource, e.reason) for e in gate.events if e.reason] == [
                ("/a", "safe_method"),
                ("/note", "nobody_to_ask"),
                ("/other", "nobody_to_ask"),
                ("/note", "rule"),
                ("/b", "host_mismatch"),
                ("/c", "safe_method"),
            ], cuts
            assert [(r.path, r.body) for r in s.requests] == [("/a", b""), ("/note", b"t=hi"), ("/c", b"")]


@pytest.mark.threat("smuggling")
async def test_http2_cannot_carry_what_http1_would_read_otherwise(site, ca_file):
    s, other = site(tls=True), site(tls=True)
    ambiguous = [
        {"headers": [("x", "a\r\nTransfer-Encoding: chunked")]},
        {"headers": [("x\n", "a")]},
        {"headers": [("x: a\r\ny", "b")]},
        {"headers": [("transfer-encoding", "chunked")]},
        {"headers": [("host", other.name)]},
        {"headers": [("upgrade", "websocket")]},
        {"path": "/ HTTP/1.1\r\nX: a"},
        {"path": f"https://{other}/"},
        {"method": "GET /x HTTP/1.1\r\nX:"},
        {"method": "CONNECT", "protocol": "websocket"},
        {"authority": other.name},
        {"authority": f"{s.name}@{other.name}"},
        {"scheme": "http"},
    ]
    async with live_gate(s, other, ca_file=ca_file) as gate:
        for request, statuses in [*((each, (None, 403)) for each in ambiguous), ({}, (200,))]:
            assert s.connections == other.connections == 0
            client = await Http2.through(gate, s)
            client.request(s, **request)
            assert await client.status() in statuses, request
            client.writer.close()


@pytest.mark.threat("host-mismatch")
async def test_fields_that_could_switch_protocol_host_or_framing_are_not_sent(raw_site):
    s = raw_site(EMPTY)
    fields = ["Upgrade: h2c", "HTTP2-Settings: AA", "Connection: Upgrade", "X-Forwarded-Host: a", "Forwarded: host=a"]
    fields += ["Transfer_Encoding: chunked", "Content_Length: 5", "Content_Type: a/b", "X_Own: 1", "", ""]
    async with live_gate(s.name) as gate:
        assert b" 200 " in await gate.raw("\r\n".join([f"GET {s.url('/')} HTTP/1.1", *fields]).encode())
    sent = {line.partition(b":")[0].lower() for line in s.received[0].splitlines()[1:] if line}
    assert sent == {b"host", b"connection", b"x_own", b"accept-encoding"}


async def test_an_upgrade_that_nobody_asked_for_opens_no_pipe(raw_site):
    s = raw_site(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n")
    async with live_gate(s.name) as gate, gate.client() as client:
        assert (await client.get(s.url("/"))).status_code == 502


@pytest.mark.threat("smuggling")
async def test_what_follows_a_declined_upgrade_is_judged(raw_site):
    received = []

    async def decline(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(EMPTY)
        received.append(await reader.read())

    s = raw_site(decline)
    async with live_gate(s.name, rule=[{"match": f"WS {s.name}/", "tier": "write"}]) as gate:
        _, writer = await gate.open(s.name)
        writer.write(handshake(s) + f"DELETE /x HTTP/1.1\r\nHost: {s.name}\r\n\r\n".encode())
        await eventually(lambda: gate.denied and received)
        writer.close()
    assert (received, gate.denied) == ([b""], [(s.name, "nobody_to_ask")])


@pytest.mark.threat("websocket-command")
@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_handshake_cannot_carry_messages_as_its_body(site, method):
    s = site()
    rule = [{"match": f"{each} {s}/", "tier": "read"} for each in ("WS", "POST")]
    frame = b"\x81\x82\x20\x20\x20\x20HI"
    async with live_gate(s, rule=rule) as gate:
        request = handshake(s, method=method, more="Content-Type: text/plain\r\nContent-Length: 8\r\n") + frame
        assert b" 403 " in await gate.raw(request, s.name)
        assert (gate.denied, s.connections) == ([(s.name, "malformed")], 0)
        assert b" 101 " in await gate.raw(handshake(s), s.name)


async def test_a_body_that_the_client_cuts_short_is_not_sent(site, ca_file):
    s = site(tls=True)
    async with live_gate(s, ca_file=ca_file, rule=[{"match": f"POST {s}/", "tier": "write"}]) as gate:
        for length, statuses in (("9", (None,)), ("1", (None,)), ("3", (200,))):
            assert s.connections == 0
            client = await Http2.through(gate, s)
            stream = client.request(s, method="POST", headers=[("content-length", length)], end=False)
            client.h2.send_data(stream, b"t=1", end_stream=True)
            assert await client.status() in statuses
            client.writer.close()


@pytest.mark.threat("cut-body")
@pytest.mark.parametrize(("tier", "stop"), [("read", False), ("write", False), ("write", True)])
async def test_a_body_under_way_goes_whole_or_ends_in_an_error(raw_site, tier, stop):
    size, began, go_on, outcome = 20_000_000, [], [], []

    async def slow_reader(reader, writer):
        began.append(await reader.readuntil(b"\r\n\r\n"))
        await eventually(lambda: go_on)
        try:
            outcome.append(len(await reader.readexactly(size)))
        except (OSError, EOFError) as error:
            outcome.append(type(error))

    s = raw_site(slow_reader)
    async with live_gate(s.name, rule=[{"match": f"POST {s.name}/", "tier": tier, "uploads": True}]) as gate:
        reader, writer = await gate.open()
        writer.write(
            f"POST {s.url('/')} HTTP/1.1\r\nContent-Type: image/png\r\nContent-Length: {size}\r\n\r\n".encode()
        )
        writer.write(bytes(size))
        await eventually(lambda: began)
        gate.gate.stop(Exception()) if stop else writer.write_eof()
        await reader.read()
        await asyncio.sleep(0.05)
        go_on.append(True)
        await eventually(lambda: outcome)
        writer.close()
    assert outcome == [ConnectionResetError if stop else size]


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=6), st.sampled_from([b"\r\n", b"\n"]), st.integers(1, 50))
def test_a_chunked_answer_reads_the_same_however_it_is_split(chunks, newline, step):
    wire = b"".join(b"%x" % len(chunk) + newline + chunk + newline for chunk in [*chunks, b""])
    reader, buffer, events = _ChunkReader(), ReceiveBuffer(), []
    for start in range(0, len(wire), step):
        buffer += wire[start : start + step]
        events += iter(lambda buffer=buffer: reader(buffer), None)
    assert isinstance(events.pop(), h11.EndOfMessage)
    assert b"".join(event.data for event in events) == b"".join(chunks)
