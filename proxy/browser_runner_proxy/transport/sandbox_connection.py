"""One HTTP connection from the sandbox. Each of its requests gets a task of its own, which ends at the gate."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from http import HTTPStatus

from h2.exceptions import DenialOfServiceError
from mitmproxy.http import Request
from mitmproxy.proxy import events
from mitmproxy.proxy.layers import http

from browser_runner_proxy.http import Headers
from browser_runner_proxy.transport.interfaces import Malformed
from browser_runner_proxy.transport.limits import Throttle
from browser_runner_proxy.transport.link import Inbox, Link
from browser_runner_proxy.transport.messages import MAX_HEAD, head_too_large, write_response
from browser_runner_proxy.transport.sandbox_layers import SandboxHttp1, SandboxHttp2, SandboxTls
from browser_runner_proxy.transport.streams import READ_SIZE, ByteStream

# One TLS record. Frames can be so small that more would take long to parse.
_STEP = 16 * 1024
# How long a write may wait for its answer once nobody else waits for it.
ABANDONED_WRITE_TIMEOUT = 120.0


class SandboxConnection:
    def __init__(
        self,
        stream: ByteStream,
        layer: SandboxTls | SandboxHttp1,
        throttle: Throttle,
        start: Callable[["SandboxClient"], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._layer = layer
        self._throttle = throttle
        self._start = start
        self.link = Link(stream, layer, layer.conn, self._on_event, on_error)
        self.clients: dict[int, SandboxClient] = {}

    @property
    def protocol(self) -> SandboxHttp1 | SandboxHttp2:
        return self._layer.http if isinstance(self._layer, SandboxTls) else self._layer

    async def run(self, received: bytes) -> None:
        """Serve until the connection closes. Raises Malformed if the client's framing was the cause."""
        try:
            self.link.feed(events.Start())
            await self.link.run(received, _STEP, self._before_step, self._let_requests_be_judged)
        finally:
            for client in list(self.clients.values()):
                client.leave()
        if isinstance(self.protocol, SandboxHttp2) and (violation := self.protocol.violation):
            raise (
                head_too_large() if isinstance(violation, DenialOfServiceError) else Malformed("it is not valid HTTP/2")
            )

    async def _before_step(self) -> None:
        hello = len(self._layer.recv_buffer) if isinstance(self._layer, SandboxTls) else 0
        if max(self.protocol.unparsed, hello) > 2 * MAX_HEAD:
            raise head_too_large()
        await self.link.until(lambda: all(client.inbox.size < READ_SIZE for client in self.clients.values()))
        if isinstance(self.protocol, SandboxHttp2):
            await self.link.drain()
        await self._throttle.wait()

    async def _let_requests_be_judged(self) -> None:
        """The connection's end cancels its tasks. Those that have only just been made get their turn first."""
        if self.clients:
            await asyncio.sleep(0)
            await self._throttle.wait()

    def _on_event(self, event: http.HttpEvent) -> None:
        if isinstance(event, http.RequestHeaders):
            self.clients[event.stream_id] = SandboxClient(self, event.stream_id, event.request)
            self._start(self.clients[event.stream_id])
        elif (client := self.clients.get(event.stream_id)) is None:
            return
        elif isinstance(event, http.RequestData):
            client.inbox.put(event.data)
        elif isinstance(event, http.RequestEndOfMessage):
            client.inbox.end()
        elif isinstance(event, http.RequestProtocolError):
            client.leave()


class SandboxClient:
    """One request from the sandbox: its head, its body as it arrives, and the means to answer it."""

    def __init__(self, connection: SandboxConnection, stream_id: int, head: Request) -> None:
        self.head = head
        self.inbox = Inbox()
        self.task: asyncio.Task[None] | None = None
        self._interruptible = True
        self._give_up: asyncio.TimerHandle | None = None
        self._connection = connection
        self._stream_id = stream_id
        self._has_body = True
        self._open = True

    async def read(self) -> bytes:
        data = await self.inbox.take()
        self._connection.link.notify()
        return data

    def invite_body(self) -> None:
        if self.head.headers.get("expect", "").lower() == "100-continue" and not self.inbox.ended:
            self.respond(HTTPStatus.CONTINUE, Headers())

    def respond(self, status: int, headers: Headers) -> None:
        bodiless = status < HTTPStatus.OK or status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
        self._has_body = not bodiless and self.head.method != "HEAD"
        response = write_response(status, headers, http2=self.head.is_http2, has_body=self._has_body)
        self._feed(http.ResponseHeaders(self._stream_id, response))
        if status == HTTPStatus.SWITCHING_PROTOCOLS:
            self.inbox, self._has_body = Inbox(), True
            self._feed(http.ResponseEndOfMessage(self._stream_id))

    async def send(self, data: bytes) -> None:
        if not self._open:
            raise ConnectionResetError
        for start in range(0, len(data) if self._has_body else 0, READ_SIZE):
            piece = data[start : start + READ_SIZE]
            await self._connection.link.send(http.ResponseData(self._stream_id, piece), len(piece), self._has_room)

    def finish(self) -> None:
        self._end(http.ResponseEndOfMessage(self._stream_id))

    def abort(self) -> None:
        self._end(http.ResponseProtocolError(self._stream_id, "", http.ErrorCode.KILL))

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        self._interruptible = False
        try:
            yield
        finally:
            self._interruptible = True
            if self._give_up:
                self._give_up.cancel()
                self.leave()

    def leave(self) -> None:
        self._forget()
        self.inbox.end(ConnectionResetError())
        if self.task and self._interruptible:
            self.task.cancel()
        elif self.task and not self._give_up:
            self._give_up = asyncio.get_running_loop().call_later(ABANDONED_WRITE_TIMEOUT, self.task.cancel)

    def _end(self, event: http.HttpEvent) -> None:
        was_open = self._open
        self._forget()
        if was_open:
            self._connection.link.feed(event)
            if isinstance(layer := self._connection.protocol, SandboxHttp2) and self.inbox.ended:
                # mitmproxy would remember every stream for as long as the connection lives.
                layer.streams.pop(self._stream_id, None)

    def _forget(self) -> None:
        self._open = False
        self._connection.clients.pop(self._stream_id, None)
        self._connection.link.notify()

    def _feed(self, event: http.HttpEvent) -> None:
        if self._open:
            self._connection.link.feed(event)

    def _has_room(self) -> bool:
        layer = self._connection.protocol
        return not (self._open and isinstance(layer, SandboxHttp2) and self._stream_id in layer.h2_conn.stream_buffers)
