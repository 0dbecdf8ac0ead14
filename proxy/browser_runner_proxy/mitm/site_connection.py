"""One connection to a site, and the responses that arrive on it."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from http import HTTPStatus

from mitmproxy.proxy import events
from mitmproxy.proxy.layers import http

from browser_runner_proxy.mitm.layers import MAX_HEAD, STREAM_WINDOW, PassedOn, SiteHttp1, SiteHttp2
from browser_runner_proxy.mitm.link import Inbox, Link, new_context
from browser_runner_proxy.mitm.messages import read_response_headers, write_request
from browser_runner_proxy.net.company_proxy import CompanyProxy
from browser_runner_proxy.net.streams import READ_SIZE, SocketStream
from browser_runner_proxy.web import Headers, HttpRequest


class SiteConnection:
    def __init__(self, stream: SocketStream, proxy: CompanyProxy | None) -> None:
        context = new_context(strict=False)
        self.http2 = stream.alpn == "h2"
        self.layer = SiteHttp2(context) if self.http2 else SiteHttp1(context)
        self.link = Link(stream, self.layer, context.server, self._on_event)
        self.idle_since: float | None = None
        self._proxy = proxy
        self._stream_ids = itertools.count(1, 2)
        self._responses: dict[int, SiteResponse] = {}
        self.link.feed(events.Start())
        self.task = asyncio.create_task(self._run())

    @property
    def has_room(self) -> bool:
        return self.layer.has_free_stream if isinstance(self.layer, SiteHttp2) else not self._responses

    def start(self, request: HttpRequest, on_close: Callable[[], None]) -> "SiteResponse":
        """Send the request's head. The caller has seen `has_room`, with no wait since."""
        head = write_request(request, http2=self.http2, proxy=self._proxy)
        stream_id = next(self._stream_ids)
        response = self._responses[stream_id] = SiteResponse(self, stream_id, on_close)
        self.idle_since = None
        self.link.feed(http.RequestHeaders(stream_id, head, end_stream=not request.body))
        return response

    def release(self, stream_id: int, *, complete: bool) -> None:
        del self._responses[stream_id]
        if not complete:
            self.link.feed(http.RequestProtocolError(stream_id, "cancelled", http.ErrorCode.CANCEL))
        if isinstance(self.layer, SiteHttp2):
            self.link.feed(PassedOn(stream_id))
            self.layer.forget(stream_id)
        if not self._responses:
            self.idle_since = time.monotonic()
        self.link.notify()

    async def _run(self) -> None:
        try:
            with contextlib.suppress(Exception):  # Whatever went wrong, the responses below report the loss.
                await self.link.run(b"", self._may_read, multiplexed=self.http2)
        finally:
            for response in self._responses.values():
                response.break_off()

    def _may_read(self) -> bool:
        if isinstance(self.layer, SiteHttp2):
            return True
        if len(self.layer.buf) > MAX_HEAD:
            raise ConnectionAbortedError
        return all(response.inbox.size < STREAM_WINDOW for response in self._responses.values())

    def _on_event(self, event: http.HttpEvent) -> None:
        if response := self._responses.get(event.stream_id):
            response.on_event(event)


class SiteResponse:
    def __init__(self, connection: SiteConnection, stream_id: int, on_close: Callable[[], None]) -> None:
        self.status = 0
        self.headers = Headers()
        self.inbox = Inbox()
        self._connection = connection
        self._stream_id = stream_id
        self._on_close: Callable[[], None] | None = on_close
        self._answered = asyncio.Event()
        self._sent = self._received = False

    async def send_body(self, body: bytes) -> None:
        # A server may answer and close before it has read everything; that answer counts.
        with contextlib.suppress(OSError):
            for start in range(0, len(body), READ_SIZE):
                if self.inbox.ended:
                    return
                await self.send(body[start : start + READ_SIZE])
            self._connection.link.feed(http.RequestEndOfMessage(self._stream_id))
            self._sent = True

    async def wait_for_head(self) -> None:
        await self._answered.wait()
        if not self.status:
            raise ConnectionResetError

    async def read(self) -> bytes:
        data = await self.inbox.take()
        if self._connection.http2 and not self.inbox.ended:
            self._connection.link.feed(PassedOn(self._stream_id))
        self._connection.link.notify()
        return data

    async def send(self, data: bytes) -> None:
        await self._connection.link.send(http.RequestData(self._stream_id, data), len(data), self._has_room)

    def close(self) -> None:
        if on_close := self._on_close:
            self._on_close = None
            self._connection.release(self._stream_id, complete=self._sent and self._received)
            on_close()

    def on_event(self, event: http.HttpEvent) -> None:
        # An error's own message may quote what the site sent, so it goes no further.
        if isinstance(event, http.ResponseData):
            self.inbox.put(event.data)
        elif isinstance(event, http.ResponseHeaders):
            self.status, self.headers = event.response.status_code, read_response_headers(event.response)
            self._answered.set()
        elif isinstance(event, http.ResponseProtocolError):
            self.break_off()
        elif isinstance(event, http.ResponseEndOfMessage) and self.status != HTTPStatus.SWITCHING_PROTOCOLS:
            self._received = True
            self.inbox.end()

    def break_off(self) -> None:
        self.inbox.end(ConnectionResetError())
        self._answered.set()

    def _has_room(self) -> bool:
        layer = self._connection.layer
        return self.inbox.ended or not (isinstance(layer, SiteHttp2) and layer.backlog(self._stream_id))
