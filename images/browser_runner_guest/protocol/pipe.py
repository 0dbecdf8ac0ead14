"""Many streams over one byte pipe. Both ends use this module, and neither trusts the other.

A frame is a kind (1 byte), a stream number (4), a size (4) and, for DATA, that many bytes.
The host numbers its streams 1, 3, 5, ... and the guest 2, 4, 6, ...

Invariants:
- A sender has at most the receiver's window in flight on a stream, so the pipe is always read and a
  stalled stream stalls no other.
- The peer holds at most MAX_STREAMS open. A stream counts until both ends have sent CLOSE.
- A frame that breaks a rule ends the whole pipe.
- One turn of the event loop reads few frames, so that a flood of tiny ones delays nothing else.
"""

import asyncio
import struct
import time
from collections.abc import Callable
from enum import IntEnum

HEADER = struct.Struct("!BII")
MAX_FRAME = 256 * 1024
MAX_STREAMS = 256
FRAMES_PER_TURN = 512
HOST_WINDOW = 256 * 1024
GUEST_WINDOW = 1024 * 1024
# Data waits while the pipe is congested, so only a peer that provokes replies and never reads can queue this much.
MAX_BACKLOG = 16 * 1024 * 1024


class Kind(IntEnum):
    OPEN = 1
    DATA = 2
    CREDIT = 3  # The size is how many bytes the reader has taken.
    EOF = 4
    CLOSE = 5  # With no EOF before it, a reset.
    HEARTBEAT = 6


class ProtocolError(ConnectionError):
    """The far end broke a rule of the pipe."""


class Stream:
    """One two-way stream, shaped like asyncio's reader and writer."""

    def __init__(self, pipe: "Pipe", number: int) -> None:
        self._pipe = pipe
        self._number = number
        self._received = bytearray()
        self._unsent = bytearray()
        self._credit = pipe.peer_window
        self._uncredited = 0
        self._eof_received = self._eof_wanted = self._eof_sent = False
        self._closed = self._close_sent = self._peer_closed = False
        self._readable = asyncio.Event()
        self._drained = asyncio.Event()
        self._closing = asyncio.Event()
        self._released = asyncio.Event()

    async def read(self, n: int = MAX_FRAME) -> bytes:
        """Up to `n` bytes; b"" at the end. Raises ConnectionResetError if the stream was cut short."""
        while not self._received:
            if self._eof_received or self._closed:
                return b""
            if self._peer_closed:
                raise ConnectionResetError("the stream was reset")
            self._readable.clear()
            await self._readable.wait()
        data = bytes(memoryview(self._received)[:n])
        del self._received[:n]
        self._consumed(len(data))
        return data

    def write(self, data: bytes) -> None:
        if not (self._eof_wanted or self.is_closing()):
            self._unsent += data
            self._pipe._schedule(self)

    async def drain(self) -> None:
        """Wait until little is left to send."""
        while len(self._unsent) >= MAX_FRAME:
            self._drained.clear()
            await self._drained.wait()
        if self._peer_closed:
            raise ConnectionResetError("the stream was closed by the far end")

    def write_eof(self) -> None:
        self._eof_wanted = True
        self._pipe._schedule(self)

    def close(self) -> None:
        """Send what was written, then end the stream."""
        if not self._closed:
            self._eof_wanted = True
            self._stop_reading()

    def abort(self) -> None:
        """Drop what is unsent, and reset the stream."""
        self._unsent.clear()
        self._eof_wanted = False
        self._drained.set()
        self._stop_reading()

    def is_closing(self) -> bool:
        return self._closing.is_set()

    async def wait_closing(self) -> None:
        """Until either end closes the stream."""
        await self._closing.wait()

    async def wait_released(self) -> None:
        """Until both ends have closed the stream, and it no longer counts against MAX_STREAMS."""
        await self._released.wait()

    def _stop_reading(self) -> None:
        self._closed = True
        self._closing.set()
        self._consumed(len(self._received))
        self._received.clear()
        self._readable.set()
        self._pipe._schedule(self)

    def _consumed(self, size: int) -> None:
        self._uncredited += size
        if self._uncredited >= self._pipe.window // 4 and not self._peer_closed:
            self._pipe._send(Kind.CREDIT, self._number, self._uncredited)
            self._uncredited = 0

    def _on_data(self, data: memoryview) -> None:
        if self._eof_received or len(self._received) + self._uncredited + len(data) > self._pipe.window:
            raise ProtocolError("data past a stream's window or end")
        if self._closed:
            self._consumed(len(data))
        else:
            self._received += data
            self._readable.set()

    def _on_credit(self, size: int) -> None:
        self._credit += size
        if self._credit > self._pipe.peer_window:
            raise ProtocolError("credit for bytes that were never sent")
        self._pipe._schedule(self)

    def _on_eof(self) -> None:
        self._eof_received = True
        self._readable.set()

    def _on_close(self) -> None:
        self._peer_closed = True
        self._closing.set()
        self._unsent.clear()
        self._readable.set()
        self._drained.set()
        self._release_if_done()
        self._pipe._schedule(self)

    def _flush(self) -> None:
        """Queue one frame of data, so that busy streams take turns, and any ending that is due."""
        if size := min(len(self._unsent), self._credit, MAX_FRAME):
            self._pipe._send(Kind.DATA, self._number, size, memoryview(self._unsent)[:size])
            del self._unsent[:size]
            self._credit -= size
            self._drained.set()
        if self._unsent:
            if self._credit:
                self._pipe._schedule(self)
            return
        if self._eof_wanted and not (self._eof_sent or self._peer_closed):
            self._eof_sent = True
            self._pipe._send(Kind.EOF, self._number)
        if self._closed and not self._close_sent:
            self._close_sent = True
            self._pipe._send(Kind.CLOSE, self._number)
        self._release_if_done()

    def _release_if_done(self) -> None:
        if self._close_sent and self._peer_closed and not self._released.is_set():
            self._released.set()
            self._pipe._forget(self._number)


class Pipe(asyncio.Protocol):
    """One end of the pipe. `on_stream` is given each stream that the peer opens, and must see that it is closed."""

    def __init__(self, on_stream: Callable[[Stream], None], *, is_host: bool) -> None:
        self.window, self.peer_window = (HOST_WINDOW, GUEST_WINDOW) if is_host else (GUEST_WINDOW, HOST_WINDOW)
        self.last_heard = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Exception | None] = self._loop.create_future()
        self._on_stream = on_stream
        self._next_number = 1 if is_host else 2
        self._last_peer_number = 0
        self._streams: dict[int, Stream] = {}
        self._peer_streams = 0
        self._transport: asyncio.WriteTransport | None = None
        self._source: asyncio.ReadTransport | None = None
        self._inbox = bytearray()
        self._outbox = bytearray()
        self._due: dict[Stream, None] = {}
        self._flush_pending = self._congested = self._behind = self._over = False

    def open(self) -> Stream:
        stream = Stream(self, self._next_number)
        if self._over:
            stream._on_close()
            stream._released.set()
        else:
            self._streams[self._next_number] = stream
            self._send(Kind.OPEN, self._next_number)
        self._next_number += 2
        return stream

    def heartbeat(self) -> None:
        self._send(Kind.HEARTBEAT, 0)

    def close(self, error: Exception | None = None) -> None:
        """End the pipe and reset every stream."""
        if self._over:
            return
        self._over = True
        if not self.ended.done():
            self.ended.set_result(error)
        for stream in list(self._streams.values()):
            stream._on_close()
            stream._released.set()
        self._streams.clear()
        if self._transport and not self._transport.is_closing():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # The guest has one transport for each direction, and connects the one that it reads second.
        if isinstance(transport, asyncio.ReadTransport):
            self._source = transport
        if isinstance(transport, asyncio.WriteTransport):
            self._transport = transport
            transport.set_write_buffer_limits(high=2 * MAX_FRAME)
            self._flush_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(exc)

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._flush_soon()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._over:
            return
        self.last_heard = time.monotonic()
        self._inbox += data
        if not self._behind:
            self._take_turn()

    def _take_turn(self) -> None:
        try:
            used, frames = self._read_frames()
        except ProtocolError as error:
            self.close(error)
            return
        del self._inbox[:used]
        was_behind, self._behind = self._behind, frames == FRAMES_PER_TURN
        if self._behind:
            self._loop.call_soon(self._take_turn)
        if self._source and self._behind != was_behind and not self._over:
            (self._source.pause_reading if self._behind else self._source.resume_reading)()

    def _read_frames(self) -> tuple[int, int]:
        """How many bytes it took from the inbox, and how many frames."""
        start = frames = 0
        with memoryview(self._inbox) as inbox:
            while len(inbox) - start >= HEADER.size and frames < FRAMES_PER_TURN and not self._over:
                kind, number, size = HEADER.unpack_from(inbox, start)
                body = end = start + HEADER.size
                if kind == Kind.DATA:
                    if size > MAX_FRAME:
                        raise ProtocolError("an oversized frame")
                    end += size
                    if end > len(inbox):
                        break
                with inbox[body:end] as data:
                    self._dispatch(kind, number, size, data)
                start, frames = end, frames + 1
        return start, frames

    def _dispatch(self, kind: int, number: int, size: int, data: memoryview) -> None:
        if not Kind.OPEN <= kind <= Kind.HEARTBEAT:
            raise ProtocolError("a frame of an unknown kind")
        if kind == Kind.OPEN:
            self._accept(number)
        elif (stream := self._streams.get(number)) is None or stream._peer_closed:
            pass  # A heartbeat, or a frame for a stream that was refused.
        elif kind == Kind.DATA:
            stream._on_data(data)
        elif kind == Kind.CREDIT:
            stream._on_credit(size)
        elif kind == Kind.EOF:
            stream._on_eof()
        elif kind == Kind.CLOSE:
            stream._on_close()

    def _accept(self, number: int) -> None:
        if number <= self._last_peer_number or self._is_ours(number):
            raise ProtocolError("a stream number out of order")
        self._last_peer_number = number
        if self._peer_streams >= MAX_STREAMS:
            self._send(Kind.CLOSE, number)
            return
        self._peer_streams += 1
        stream = self._streams[number] = Stream(self, number)
        self._on_stream(stream)

    def _is_ours(self, number: int) -> bool:
        return number % 2 == self._next_number % 2

    def _forget(self, number: int) -> None:
        del self._streams[number]
        if not self._is_ours(number):
            self._peer_streams -= 1

    def _send(self, kind: Kind, number: int, size: int = 0, data: bytes | memoryview = b"") -> None:
        if not self._over:
            self._outbox += HEADER.pack(kind, number, size)
            self._outbox += data
            self._flush_soon()

    def _schedule(self, stream: Stream) -> None:
        if not self._over:
            self._due[stream] = None
            self._flush_soon()

    def _flush_soon(self) -> None:
        """All that is written in one turn of the loop goes out in one system call."""
        if not self._flush_pending:
            self._flush_pending = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if len(self._outbox) > MAX_BACKLOG:
            self.close(ProtocolError("the far end stopped reading"))
        transport = None if self._over or self._congested else self._transport
        while transport and self._due and len(self._outbox) < 2 * MAX_FRAME:
            stream = next(iter(self._due))
            del self._due[stream]
            stream._flush()
        self._flush_pending = False
        if transport:
            outbox, self._outbox = self._outbox, bytearray()
            transport.write(outbox)
            if self._due:
                self._flush_soon()
