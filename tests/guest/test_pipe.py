"""The pipe's codec: whole streams however the bytes are cut, and bounds that hold against a hostile peer."""

import asyncio
import json
import random
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_guest.protocol import messages
from browser_runner_guest.protocol.pipe import (
    FRAMES_PER_TURN,
    GUEST_WINDOW,
    HEADER,
    HOST_WINDOW,
    MAX_FRAME,
    MAX_STREAMS,
    Kind,
    Pipe,
    ProtocolError,
)

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


class Wire(asyncio.WriteTransport):
    """Delivers to `peer` in pieces of `piece` bytes, or just keeps what is written."""

    def __init__(self, peer=None, piece=1 << 30):
        self.peer, self.piece, self.writes = peer, piece, []

    def write(self, data):
        self.writes.append(bytes(data))
        for start in range(0, len(data) if self.peer else 0, self.piece):
            asyncio.get_running_loop().call_soon(self.peer.data_received, bytes(data[start : start + self.piece]))

    def set_write_buffer_limits(self, high=None, low=None):
        pass

    def is_closing(self):
        return False

    def abort(self):
        if self.peer:
            self.peer.connection_lost(None)


def joined(piece=1 << 30):
    """The guest's end, and a queue of the streams that reach the host."""
    accepted = asyncio.Queue()
    host, guest = Pipe(accepted.put_nowait, is_host=True), Pipe(lambda stream: None, is_host=False)
    host.connection_made(Wire(guest, piece))
    guest.connection_made(Wire(host, piece))
    return guest, accepted


def lone_host():
    streams, wire = [], Wire()
    host = Pipe(streams.append, is_host=True)
    host.connection_made(wire)
    return host, streams, wire


def frame(kind, number, size=0, data=b""):
    return HEADER.pack(kind, number, len(data) or size) + data


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


async def read_all(stream, size=MAX_FRAME):
    return b"".join([data async for data in until_end(stream, size)])


async def until_end(stream, size):
    while data := await stream.read(size):
        yield data


@quick
@given(
    st.lists(st.lists(st.sampled_from([0, 1, 100, MAX_FRAME, GUEST_WINDOW + 1]), max_size=3), min_size=1, max_size=4),
    st.sampled_from([4099, 65536, 1 << 30]),
    st.sampled_from([5000, MAX_FRAME]),
)
def test_streams_echo_whole_and_in_order(writes, piece, read_size):
    async def echo(accepted):
        stream = await accepted.get()
        await messages.copy(stream, stream)
        stream.close()

    async def talk(guest, seed, sizes):
        stream, parts = guest.open(), [random.Random(seed).randbytes(size) for size in sizes]
        for part in parts:
            stream.write(part)
        stream.write_eof()
        assert await read_all(stream, read_size) == b"".join(parts)

    async def main():
        guest, accepted = joined(piece)
        await asyncio.gather(*(talk(guest, *one) for one in enumerate(writes)), *(echo(accepted) for _ in writes))

    asyncio.run(main())


frames = st.builds(
    frame,
    st.integers(0, 7),
    st.integers(0, 6),
    st.sampled_from([0, 1, MAX_FRAME + 1, 2**32 - 1]),
    st.binary(max_size=9),
)


@settings(quick, max_examples=300)
@given(st.lists(frames | st.binary(max_size=12), max_size=12), st.integers(1, 20))
def test_any_bytes_give_the_same_result_however_they_are_cut(parts, piece):
    async def outcome(piece):
        host, streams, _ = lone_host()
        data = frame(Kind.OPEN, 2) + b"".join(parts)
        for start in range(0, len(data), piece):
            host.data_received(data[start : start + piece])
        error = host.ended.result() if host.ended.done() else None
        assert error is None or isinstance(error, ProtocolError)
        return str(error), [bytes(stream._received) for stream in streams]

    assert asyncio.run(outcome(piece)) == asyncio.run(outcome(1 << 30))


@pytest.mark.anyio
async def test_a_stalled_stream_holds_one_window_and_stalls_no_other():
    guest, accepted = joined()
    stalled, other = guest.open(), guest.open()
    stalled.write(bytes(10 * HOST_WINDOW))
    draining = asyncio.create_task(stalled.drain())
    other.write(b"hello")
    unread, heard = await accepted.get(), await accepted.get()
    assert await heard.read() == b"hello"
    await settle()
    assert (len(unread._received), draining.done()) == (HOST_WINDOW, False)
    unread.abort()
    with pytest.raises(ConnectionResetError):
        await draining


@pytest.mark.anyio
async def test_a_close_is_an_end_and_an_abort_is_a_reset():
    guest, accepted = joined(piece=1)
    closed, aborted = guest.open(), guest.open()
    closed.write(b"last words")
    closed.close()
    aborted.abort()
    assert await read_all(await accepted.get()) == b"last words"
    with pytest.raises(ConnectionResetError):
        await (await accepted.get()).read()


@pytest.mark.anyio
async def test_small_writes_leave_together():
    host, _, wire = lone_host()
    for stream in (host.open(), host.open()):
        for _ in range(100):
            stream.write(b"x")
    await settle()
    assert [len(write) for write in wire.writes if write] == [4 * HEADER.size + 200]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("data", "rule"),
    [
        (frame(9, 2), "unknown kind"),
        (frame(Kind.DATA, 2, MAX_FRAME + 1), "oversized"),
        (frame(Kind.DATA, 2, data=bytes(HOST_WINDOW)) + frame(Kind.DATA, 2, data=b"x"), "window"),
        (frame(Kind.EOF, 2) + frame(Kind.DATA, 2, data=b"x"), "end"),
        (frame(Kind.CREDIT, 2, 1), "never sent"),
        (frame(Kind.OPEN, 2), "out of order"),
        (frame(Kind.OPEN, 3), "out of order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_broken_rule_ends_the_pipe(data, rule):
    host, streams, _ = lone_host()
    host.data_received(frame(Kind.OPEN, 2))
    assert not host.ended.done()
    host.data_received(data)
    assert rule in str(host.ended.result())
    assert streams[0].is_closing()


@pytest.mark.anyio
async def test_streams_count_until_the_host_has_closed_them():
    host, streams, _ = lone_host()
    for number in range(2, 2000, 2):
        host.data_received(frame(Kind.OPEN, number) + frame(Kind.CLOSE, number))
    assert len(streams) == MAX_STREAMS
    streams[0].close()
    await settle()
    host.data_received(frame(Kind.OPEN, 2000) + frame(Kind.OPEN, 2002))
    assert len(streams) == MAX_STREAMS + 1


@pytest.mark.anyio
async def test_an_opener_that_waits_for_each_release_is_never_refused():
    guest, accepted = joined()
    streams = [guest.open() for _ in range(MAX_STREAMS)]

    async def reopen(stream):
        stream.abort()
        await stream.wait_released()
        return guest.open()

    reopening = asyncio.gather(*map(reopen, streams))
    await settle()
    for _ in streams:
        accepted.get_nowait().close()
    reopened = await reopening
    await settle()
    assert accepted.qsize() == MAX_STREAMS
    assert not any(stream.is_closing() for stream in reopened)


@pytest.mark.anyio
async def test_a_peer_that_never_reads_cannot_grow_the_backlog(monkeypatch):
    monkeypatch.setattr("browser_runner_guest.protocol.pipe.MAX_BACKLOG", 9000)
    host, _, _ = lone_host()
    host.pause_writing()
    host.data_received(b"".join(frame(Kind.OPEN, 2 * n) for n in range(1, 2000)))
    await settle()
    assert "stopped reading" in str(host.ended.result())


@pytest.mark.anyio
@pytest.mark.parametrize("body", [b"[]", b"{", b"\xff", b"[" * 60_000, bytes(70_000)], ids=len)
async def test_a_malformed_message_is_refused(body):
    reader = asyncio.StreamReader()
    reader.feed_data(messages.encode({"ok": 1}) + len(body).to_bytes(4) + body)
    assert await messages.receive(reader) == {"ok": 1}
    with pytest.raises(ProtocolError):
        await messages.receive(reader)


@pytest.mark.threat("hostile-guest")
@pytest.mark.anyio
async def test_a_flood_of_tiny_frames_is_read_a_little_each_turn_and_none_is_lost():
    streams, (ours, theirs) = [], socket.socketpair()
    host = Pipe(streams.append, is_host=True)
    theirs.sendall(frame(Kind.OPEN, 2) + frame(Kind.DATA, 2, data=b"x") * 10_000)
    theirs.close()
    await asyncio.get_running_loop().create_connection(lambda: host, sock=ours)
    received = 0
    while not host.ended.done():
        before, received = received, len(streams[0]._received) if streams else 0
        assert received - before <= 3 * FRAMES_PER_TURN
        await asyncio.sleep(0)
    assert len(streams[0]._received) == 10_000


def count_values(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count_values, inner))


awkward = st.text('"\\,[{a', max_size=6)


@quick
@given(st.recursive(awkward | st.none(), lambda inner: st.lists(inner) | st.dictionaries(awkward, inner), max_leaves=8))
def test_values_are_counted_without_parsing_whatever_their_strings_hold(value):
    text, count = json.dumps(value), count_values(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "MAX_VALUES", 2 * count)  # An empty list or object counts twice.
        assert messages.why_too_large(text, len(text)) is None
        patch.setattr(messages, "MAX_VALUES", max(count - 2, 0))
        assert count < 2 or "values" in messages.why_too_large(text, len(text))
