"""Drives a stack of mitmproxy's layers, which do no I/O themselves, over one byte stream.

mitmproxy's own driver is left out: it has one global context, and lets a request go when a hook raises.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import cast

from mitmproxy.connection import Client, Connection, ConnectionState
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import Layer
from mitmproxy.proxy.layers.http import HttpEvent, ReceiveHttp

from browser_runner_proxy.transport.streams import READ_SIZE, ByteStream

_FLUSH_SIZE = 128 * 1024


def new_context(*, strict: bool) -> Context:
    """`strict` is for the sandbox's side. Sites get the leniency that browsers show them."""
    options = SimpleNamespace(validate_inbound_headers=strict, normalize_outbound_headers=True, http2_ping_keepalive=0)
    client = Client(peername=("sandbox", 0), sockname=("gate", 0), state=ConnectionState.OPEN)
    context = Context(client, cast(Options, options))
    context.server.state = ConnectionState.OPEN
    return context


type _Wait = Callable[[], Awaitable[None]]


class Flush(events.Event):
    """Asks a layer that gathers its output to release it."""


class Link:
    """`on_error` is given any exception that a layer raises. The link is closed by then."""

    def __init__(
        self,
        stream: ByteStream,
        layer: Layer,
        peer: Connection,
        on_event: Callable[[HttpEvent], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._on_error = on_error
        self._stream = stream
        self._layer = layer
        self._peer = peer
        self._on_event = on_event
        self._events: deque[events.Event] = deque()
        self._feeding = False
        self._output: list[bytes] = []
        self._flush_due = False
        self._changed = asyncio.Event()
        self.closed = False

    def feed(self, event: events.Event) -> None:
        if self.closed:
            return
        self._process(event)
        if not self._flush_due:
            # Many small messages in one turn of the loop become one write, and one TLS record.
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    async def send(self, event: HttpEvent, size: int, has_room: Callable[[], bool]) -> None:
        """Feed a piece of a body, then wait until the peer can take the next."""
        self.feed(event)
        if size >= _FLUSH_SIZE:
            self._flush()
        await self.until(has_room)
        if self.closed:
            raise ConnectionResetError
        await self._stream.drain()

    async def drain(self) -> None:
        """A peer that sends pings and reads no answers must not make them pile up here."""
        if not self.closed:
            await self._stream.drain()

    async def until(self, ready: Callable[[], bool]) -> None:
        while not (self.closed or ready()):
            self._changed.clear()
            await self._changed.wait()

    def notify(self) -> None:
        """What someone waits for in `until` may have come true."""
        self._changed.set()

    async def run(self, received: bytes, step: int, before_step: _Wait, before_end: _Wait | None = None) -> None:
        """Read until either side closes, `step` bytes at a time. `before_step` holds the peer back, or raises."""
        try:
            while not self.closed and (data := received or await self._stream.read(READ_SIZE)):
                received = b""
                for start in range(0, len(data), step):
                    await before_step()
                    self.feed(events.DataReceived(self._peer, data[start : start + step]))
                    self.notify()
            if before_end:
                await before_end()
            self._peer.state &= ~ConnectionState.CAN_READ
            self.feed(events.ConnectionClosed(self._peer))
        finally:
            self.close()

    def close(self) -> None:
        if not self.closed:
            self._flush()
            self._shut()

    def _shut(self) -> None:
        self.closed = True
        self._peer.state = ConnectionState.CLOSED
        self._stream.close()
        self.notify()

    def _process(self, event: events.Event) -> None:
        # Layers are generators and cannot be re-entered, so what a callback feeds waits its turn.
        self._events.append(event)
        if self._feeding:
            return
        self._feeding = True
        closing = False
        try:
            while self._events:
                for command in self._layer.handle_event(self._events.popleft()):
                    if isinstance(command, commands.SendData):
                        self._output.append(command.data)
                    elif isinstance(command, ReceiveHttp):
                        self._on_event(command.event)
                    elif isinstance(command, commands.CloseConnection):
                        closing = True
                    # What remains are log lines, which quote raw traffic and so are dropped.
        except Exception as error:
            # A layer that has raised cannot be trusted afterwards.
            self._events.clear()
            self._output.clear()
            self._shut()
            self._on_error(error)
        finally:
            self._feeding = False
        if closing:
            self.close()

    def _flush(self) -> None:
        self._flush_due = False
        if self.closed:
            return
        if self._peer.tls:
            self._process(Flush())
        if self._output:
            self._stream.write(b"".join(self._output))
            self._output.clear()


class Inbox:
    """The body of one message, between the connection that receives it and the task that reads it."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._arrived = asyncio.Event()
        self._error: OSError | None = None
        self.ended = False

    @property
    def size(self) -> int:
        return len(self._data)

    def put(self, data: bytes) -> None:
        if data and not self.ended:
            self._data += data
            self._arrived.set()

    def end(self, error: OSError | None = None) -> None:
        if not self.ended:
            self.ended, self._error = True, error
            self._arrived.set()

    async def take(self) -> bytes:
        """All that has arrived, or b"" at a clean end."""
        while not (self.size or self.ended):
            self._arrived.clear()
            await self._arrived.wait()
        if not self.size and self._error:
            raise self._error
        data = bytes(self._data)
        self._data.clear()
        return data
