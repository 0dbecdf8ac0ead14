"""One connection to a site, and the responses that arrive on it."""

import asyncio
import itertools
import ssl
import time
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from mitmproxy.proxy import events
from mitmproxy.proxy.layers import http

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.interfaces import ReportProblem
from browser_runner_proxy.transport.company_proxy import CompanyProxy
from browser_runner_proxy.transport.faults import describe_fault, report_fault
from browser_runner_proxy.transport.interfaces import CutShort, ExplainedFailure
from browser_runner_proxy.transport.limits import MemoryBudget, Share, Throttle
from browser_runner_proxy.transport.link import Inbox, Link, new_context
from browser_runner_proxy.transport.messages import MAX_HEAD, read_response_headers, write_request
from browser_runner_proxy.transport.site_layers import STREAM_WINDOW, PassedOn, SiteHttp1, SiteHttp2, StreamRefused
from browser_runner_proxy.transport.streams import READ_SIZE, SocketStream, first_of
from browser_runner_proxy.transport.tls import explain_failure

MAX_IDLE = 60.0
_STEP = 64 * 1024


class Unanswered(ConnectionResetError):
    """The site refused the stream, or closed a connection that it had kept alive. Another try may well succeed."""


class SiteConnection:
    """An HTTP/1 or HTTP/2 connection. `unread` counts what the run's sites have sent and the sandbox has not read."""

    def __init__(
        self,
        stream: SocketStream,
        proxy: CompanyProxy | None,
        throttle: Throttle,
        unread: MemoryBudget,
        report: ReportProblem,
    ) -> None:
        context = new_context(strict=False)
        self.http2 = stream.alpn == "h2"
        self.layer = SiteHttp2(context) if self.http2 else SiteHttp1(context)
        self.link = Link(stream, self.layer, context.server, self._on_event, self._on_error)
        self.error: OSError | None = None
        self._report = report
        self._has_answered = self._was_idle = False
        self.idle_since: float | None = None
        self.proxy = proxy
        self.unread = unread
        self._stream = stream
        self._throttle = throttle
        self._stream_ids = itertools.count(1, 2)
        self._responses: dict[int, SiteResponse] = {}
        self._expiry: asyncio.TimerHandle | None = None
        self.link.feed(events.Start())
        self.task = asyncio.create_task(self._run())

    @property
    def is_ending(self) -> bool:
        return self.link.closed or (isinstance(self.layer, SiteHttp2) and self.layer.is_going_away)

    @property
    def is_unused(self) -> bool:
        return not (self._responses or self._was_idle)

    @property
    def wants_http1(self) -> bool:
        return isinstance(self.layer, SiteHttp2) and self.layer.wants_http1

    @property
    def has_room(self) -> bool:
        return self.layer.has_free_stream if isinstance(self.layer, SiteHttp2) else not self._responses

    def start(self, request: HttpRequest, on_close: Callable[[], None]) -> "SiteResponse":
        """Send the request's head. The caller has seen `has_room`, with no wait since."""
        head = write_request(request, http2=self.http2, proxy=self.proxy)
        stream_id = next(self._stream_ids)
        response = self._responses[stream_id] = SiteResponse(self, stream_id, on_close)
        self._end_idling()
        self.link.feed(http.RequestHeaders(stream_id, head, end_stream=not request.body))
        return response

    def release(self, stream_id: int, *, complete: bool, had_body: bool) -> None:
        del self._responses[stream_id]
        if isinstance(self.layer, SiteHttp2):
            if not (complete and self.layer.has_ended(stream_id)):
                self.link.feed(http.RequestProtocolError(stream_id, "cancelled", http.ErrorCode.CANCEL))
            self.link.feed(PassedOn(stream_id))
            self.layer.forget(stream_id)
        elif not complete:
            if had_body:
                # Some servers act on the part of a body that came before a clean end. Only the whole was judged.
                self._stream.reset_on_close()
            self.link.close()
        if not self._responses and self.is_ending:
            self.link.close()
        elif not self._responses:
            self.start_idling()
        self.link.notify()

    def start_idling(self) -> None:
        self._was_idle = True
        self.idle_since = time.monotonic()
        self._expiry = asyncio.get_running_loop().call_later(MAX_IDLE, self.link.close)

    def _end_idling(self) -> None:
        self.idle_since = None
        if self._expiry:
            self._expiry.cancel()

    async def _run(self) -> None:
        try:
            await self.link.run(b"", _STEP, self._before_step)
        except Exception as error:
            self._on_error(error)
        finally:
            self._end_idling()
            for response in self._responses.values():
                response.break_off()

    def _on_error(self, error: Exception) -> None:
        """Keep the cause of the connection's end, for its responses to raise."""
        if not isinstance(error, OSError):
            report_fault(self._report, error)
            error = ExplainedFailure(f"the gate had {describe_fault(error)}")
        self.error = self.error or error

    def failure(self, *, refused: bool) -> OSError:
        """Why a request on this connection got no answer."""
        if isinstance(self.error, ExplainedFailure):
            return self.error
        if refused or ((self._has_answered or self._was_idle) and self.link.closed):
            return Unanswered()
        if self._stream.client_certificate or isinstance(self.error, ssl.SSLError):
            # In TLS 1.3, a site turns a client down only after the handshake.
            return explain_failure(self.error, self._stream.client_certificate)
        return ConnectionResetError()

    async def _before_step(self) -> None:
        responses = self._responses.values()
        if self.layer.unparsed > 2 * MAX_HEAD:
            raise ExplainedFailure(f"its answer's head is over {2 * MAX_HEAD >> 10} KiB")
        if self.http2:
            await self.link.drain()
        else:
            await self.link.until(lambda: all(response.inbox.size < STREAM_WINDOW for response in responses))
        while self.unread.is_exceeded and sum(response.inbox.size for response in responses) > READ_SIZE:
            await self.unread.wait_for_release()
        await self._throttle.wait()

    def _on_event(self, event: http.HttpEvent) -> None:
        self._has_answered |= isinstance(event, http.ResponseHeaders)
        if response := self._responses.get(event.stream_id):
            response.on_event(event)


class SiteResponse:
    def __init__(self, connection: SiteConnection, stream_id: int, on_close: Callable[[], None]) -> None:
        self.status = 0
        self.headers = Headers()
        self.is_framed = True
        self.inbox = Inbox()
        self._connection = connection
        self._stream_id = stream_id
        self._on_close: Callable[[], None] | None = on_close
        self._answered = asyncio.Event()
        self._held = Share(connection.unread)
        self._had_body = self._sent = self._received = self._refused = False

    async def send_body(self, request: HttpRequest) -> None:
        """A server may answer before it has read everything, and then read no more. That answer counts."""
        self._had_body = bool(request.body)
        if request.body_size > READ_SIZE:
            await first_of(self._upload(request), self._connection.link.until(lambda: self.inbox.ended))
        else:
            await self._upload(request)

    async def _upload(self, request: HttpRequest) -> None:
        async for piece in _body_pieces(request):
            try:
                if self.inbox.ended:
                    return
                await self.send(piece)
            except OSError:
                return  # Waiting for the answer reports the loss.
        if request.body or not self._connection.http2:  # Else the head has ended the stream.
            self._connection.link.feed(http.RequestEndOfMessage(self._stream_id))
        self._sent = True

    async def wait_for_head(self) -> None:
        await self._answered.wait()
        connection = self._connection
        if not self.status:
            raise connection.failure(refused=self._refused)
        if connection.proxy and self.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise connection.proxy.refusal(self.status)

    async def read(self) -> bytes:
        # What the last call gave out has been passed on by now.
        self._held.resize(self.inbox.size)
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
            self._held.close()
            self._connection.release(self._stream_id, complete=self._sent and self._received, had_body=self._had_body)
            on_close()

    def on_event(self, event: http.HttpEvent) -> None:
        # An error's own message may quote what the site sent, so it goes no further.
        if isinstance(event, http.ResponseData):
            self.inbox.put(event.data)
            self._held.resize(self._held.size + len(event.data))
        elif isinstance(event, http.ResponseHeaders):
            self.status, self.headers = event.response.status_code, read_response_headers(event.response)
            framing = ("content-length", "transfer-encoding")
            self.is_framed = self._connection.http2 or any(name in event.response.headers for name in framing)
            self._answered.set()
        elif isinstance(event, http.ResponseProtocolError):
            self._refused = isinstance(event, StreamRefused)
            self.break_off()
        elif isinstance(event, http.ResponseEndOfMessage) and self.status != HTTPStatus.SWITCHING_PROTOCOLS:
            self._received = True
            self.inbox.end()

    def break_off(self) -> None:
        self.inbox.end(CutShort())
        self._answered.set()

    def _has_room(self) -> bool:
        layer = self._connection.layer
        return self.inbox.ended or not (isinstance(layer, SiteHttp2) and layer.backlog(self._stream_id))


async def _body_pieces(request: HttpRequest) -> AsyncIterator[bytes]:
    if request.large_body:
        chunks = request.large_body.chunks()
        while chunk := await asyncio.to_thread(next, chunks, b""):
            yield chunk
    else:
        for start in range(0, len(request.body), READ_SIZE):
            yield request.body[start : start + READ_SIZE]
