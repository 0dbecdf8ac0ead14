"""Records the traffic of a desktop browser, from Playwright's events."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from playwright.async_api import BrowserContext, Error, Request, Response, WebSocket

from browser_runner.sessions.login.traffic import Recorded, Traffic
from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.cookies.cookie import to_wire

_TIME_TO_FINISH = 2.0


class DesktopTraffic:
    """Make it before the first page opens."""

    def __init__(self, context: BrowserContext) -> None:
        self.traffic = Traffic()
        self._context = context
        self._open: WeakKeyDictionary[Request, Recorded] = WeakKeyDictionary()
        self._reading: set[asyncio.Task[None]] = set()
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("page", lambda page: page.on("websocket", self._on_websocket))

    async def finish(self) -> None:
        """Stop recording, and wait a moment for the responses that are still being read."""
        self._context.remove_listener("request", self._on_request)
        if self._reading:
            for unfinished in (await asyncio.wait(self._reading, timeout=_TIME_TO_FINISH))[1]:
                unfinished.cancel()

    def _on_request(self, request: Request) -> None:
        with suppress(ValueError):  # Not a web address.
            headers, body = _headers(request.headers.items()), request.post_data_buffer or b""
            self._open[request] = self.traffic.add(HttpRequest(request.method, *parse_url(request.url), headers, body))

    def _on_response(self, response: Response) -> None:
        if recorded := self._open.pop(response.request, None):
            recorded.response = HttpResponse(response.status, _headers(response.headers.items()))
            if response.request.resource_type not in ("image", "font", "stylesheet", "media", "script"):
                self._reading.add(task := asyncio.create_task(self._read(response, recorded)))
                task.add_done_callback(self._reading.discard)

    async def _read(self, response: Response, recorded: Recorded) -> None:
        """Add the headers that events leave out, and the body. A page that has gone takes them with it."""
        with suppress(Error):
            sent, received = await asyncio.gather(response.request.headers_array(), response.headers_array())
            recorded.request = replace(recorded.request, headers=_headers((it["name"], it["value"]) for it in sent))
            recorded.response = HttpResponse(response.status, _headers((it["name"], it["value"]) for it in received))
            if recorded.wants_body:
                self.traffic.add_body(recorded, await response.body())

    def _on_websocket(self, socket: WebSocket) -> None:
        handshake = Headers([("Connection", "Upgrade"), ("Upgrade", "websocket")])
        recorded = self.traffic.add(HttpRequest("GET", *parse_url(socket.url), handshake))
        socket.on(
            "framesent", lambda it: self.traffic.add_message(recorded, it.encode() if isinstance(it, str) else it)
        )


def _headers(fields: Iterable[tuple[str, str]]) -> Headers:
    """Without HTTP/2's pseudo-headers, and without the coding of a body that the browser has decoded."""
    return Headers((name, to_wire(value)) for name, value in fields if name[:1] != ":").without("content-encoding")
