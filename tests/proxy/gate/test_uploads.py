"""A large body is judged whole, waits encrypted on disk, and arrives as it was sent."""

import asyncio
import hashlib
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner_proxy.transport.request_body import Spool
from tests.support.gate import live_gate

pytestmark = pytest.mark.anyio

MIB = 1024 * 1024
FORM = "multipart/form-data; boundary=cut"
FILE = b'--cut\r\nContent-Disposition: form-data; name="f"; filename="v.mp4"\r\n\r\n'
END = b"\r\n--cut--\r\n"


def digesting_site(raw_site):
    async def digest(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        left, seen = int(head.lower().split(b"content-length: ")[1].split()[0]), hashlib.sha256()
        while left and (data := await reader.read(MIB)):
            left -= len(data)
            seen.update(data)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 64\r\n\r\n" + seen.hexdigest().encode())
        await asyncio.sleep(0)

    return raw_site(digest)


async def upload(gate, s, content_type, pieces):
    async def stream():
        for piece in pieces:
            yield piece

    async with gate.client() as client:
        return await client.post(s.url("/up"), content=stream(), headers={"content-type": content_type})


def uploads_to(s):
    return [{"match": f"POST {s}/up", "tier": "write", "uploads": True}]


@pytest.mark.parametrize(("content_type", "before", "after"), [(FORM, FILE, END), ("video/mp4", b"\0", b"")])
async def test_a_large_upload_arrives_whole_in_little_memory(raw_site, content_type, before, after):
    s, pieces = digesting_site(raw_site), [before, *[os.urandom(MIB)] * 150, after]
    async with live_gate(s, rule=uploads_to(s)) as gate:
        tracemalloc.start()
        try:
            response = await upload(gate, s, content_type, pieces)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert response.text == hashlib.sha256(b"".join(pieces)).hexdigest()
    assert peak < 80 * MIB


@pytest.mark.threat("large-upload")
@pytest.mark.parametrize(
    ("content_type", "before", "after"),
    [
        (FORM, FILE, b'\r\n--cut\r\nContent-Disposition: form-data; name="_method"\r\n\r\nDELETE' + END),
        ("application/x-www-form-urlencoded", b"text=", b"&_method=DELETE"),
    ],
)
async def test_what_follows_a_large_part_is_judged_too(raw_site, content_type, before, after):
    s = digesting_site(raw_site)
    async with live_gate(s, rule=uploads_to(s)) as gate:
        assert (await upload(gate, s, content_type, [before, *[b"x" * MIB] * 33, after])).status_code == 403
    assert s.connections == 0


async def test_an_upload_past_the_limit_is_a_refused_write(raw_site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.request_body.MAX_ON_DISK", 2 * MIB)
    s = digesting_site(raw_site)
    async with live_gate(s, rule=uploads_to(s)) as gate:
        head = f"POST {s.url('/up')} HTTP/1.1\r\nHost: {s}\r\nContent-Length: {3 * MIB}\r\n\r\n"
        assert b" 403 " in await gate.raw(head.encode())
        assert s.connections == 0
        assert (await upload(gate, s, "video/mp4", [bytes(MIB)])).status_code == 200
    [problem] = gate.problems
    assert (problem.kind, problem.method, problem.path, problem.outcome) == ("too_large", "POST", "/up", "refused")
    assert "2 MiB" in problem.message


@pytest.mark.threat("large-upload")
@given(st.lists(st.integers(1, 100_000), min_size=1, max_size=4))
def test_a_spool_reads_back_what_it_keeps_encrypted(counts):
    spool, pieces = Spool(None), [b"private text" * count for count in counts]
    for piece in pieces:
        spool.append(piece)
    assert b"".join(spool.chunks()) == b"".join(spool.chunks()) == b"".join(pieces)
    assert b"private" not in os.pread(spool._file.fileno(), spool.size, 0)
    spool.close()
