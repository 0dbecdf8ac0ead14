"""A web site whose routes the test sets, and which records everything that reaches it."""

import asyncio
import inspect
import json
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote

from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.websockets import WebSocket, WebSocketDisconnect

from tests.support.server import Server


@dataclass
class Request:
    """A request as it arrived. A WebSocket handshake has the method "WS"."""

    method: str
    path: str
    query_string: str
    headers: Headers
    http_version: str
    client_port: int
    body: bytes = b""

    @property
    def target(self):
        return f"{self.path}?{self.query_string}" if self.query_string else self.path

    @property
    def query(self):
        return dict(parse_qsl(self.query_string, keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def cookies(self):
        return cookie_parser("; ".join(self.headers.getlist("cookie")))


@dataclass
class Response:
    """`body` is HTML (str), bytes, JSON (dict or list), or an iterator of chunks, sync or async, to stream."""

    body: object = b""
    status: int = 200
    headers: dict | list = field(default_factory=dict)


def redirect(location, status=302):
    return Response(status=status, headers={"location": location})


class Site(Server):
    def __init__(self, host=None, *, tls=False, http2=False, **options):
        self.requests = []
        self.messages = []
        self._routes = {}
        super().__init__(host, tls=tls or http2, http2=http2, **options)
        self.route("/echo", _echo)
        self.route("/redirect", lambda request: redirect(request.query["to"], int(request.query["status"])))

    def route(self, path, reply=None, *, method=None, status=200, headers=None):
        """Answer `path` with a body, a Response, or a function of the request. Without `reply`, a decorator."""
        if reply is None:
            return lambda handler: self.route(path, handler, method=method)
        fixed = not (callable(reply) or isinstance(reply, Response))
        self._routes[method, path] = Response(reply, status, headers or {}) if fixed else reply
        return reply

    def websocket(self, path, handler=None):
        """Serve `async handler(socket)`, a Starlette WebSocket that is already accepted. The default echoes."""
        self._routes["WS", path] = handler or _echo_messages

    def redirect_to(self, url, status=302):
        """A URL of this site that redirects to `url`."""
        return self.url(f"/redirect?status={status}&to={quote(url, safe='')}")

    def seen(self, path=None, method=None):
        return [r for r in self.requests if path in (None, r.path) and method in (None, r.method)]

    async def serve(self, reader, writer):
        config = Config()
        config.keep_alive_timeout = 600
        config.keep_alive_max_requests = 1_000_000
        config.include_server_header = False
        app, loop = ASGIWrapper(self._app), asyncio.get_running_loop()
        await TCPServer(app, loop, config, WorkerContext(None), {}, reader, writer)

    async def _app(self, scope, receive, send):
        request = Request(
            scope.get("method", "WS"),
            scope["raw_path"].decode("latin-1"),
            scope["query_string"].decode("latin-1"),
            Headers(scope=scope),
            scope["http_version"],
            scope["client"][1],
        )
        if request.method == "WS":
            self.requests.append(request)
            await self._serve_websocket(request, scope, receive, send)
            return
        request.body = await _read_body(receive)
        self.requests.append(request)
        sending = asyncio.create_task(_send(await self._respond(request), send))
        left = asyncio.create_task(receive())
        left.add_done_callback(lambda _: sending.cancel())
        await asyncio.wait([sending])
        left.cancel()
        if not sending.cancelled():
            sending.result()

    async def _respond(self, request):
        routes = self._routes
        reply = routes.get((request.method, request.path), routes.get((None, request.path), _default_page))
        if inspect.iscoroutinefunction(reply):
            reply = await reply(request)
        elif callable(reply):
            reply = await asyncio.to_thread(reply, request)
        return reply if isinstance(reply, Response) else Response(reply)

    async def _serve_websocket(self, request, scope, receive, send):
        async def recording_receive():
            event = await receive()
            if event["type"] == "websocket.receive":
                self.messages.append(event["text"] if event.get("text") is not None else bytes(event["bytes"]))
            return event

        socket = WebSocket(scope, recording_receive, send)
        await socket.accept()
        try:
            await self._routes.get(("WS", request.path), _echo_messages)(socket)
        except WebSocketDisconnect:
            return


async def _default_page(request):
    # The empty icon keeps the browser from adding a request for /favicon.ico.
    return '<!doctype html><link rel="icon" href="data:,"><title>ok</title><p>ok</p>'


async def _echo(request):
    return {
        "method": request.method,
        "target": request.target,
        "headers": dict(request.headers),
        "cookies": request.cookies,
        "body": request.body.decode("latin-1"),
    }


async def _echo_messages(socket):
    while (event := await socket.receive())["type"] == "websocket.receive":
        await socket.send({**event, "type": "websocket.send"})


async def _read_body(receive):
    parts = []
    while True:
        event = await receive()
        parts.append(event.get("body", b""))
        if not event.get("more_body"):
            return b"".join(parts)


async def _send(response, send):
    body = response.body
    defaults = {"content-type": "text/html; charset=utf-8"}
    if isinstance(body, dict | list):
        body, defaults["content-type"] = json.dumps(body), "application/json"
    elif isinstance(body, bytes):
        defaults["content-type"] = "application/octet-stream" if body else "text/plain"
    if isinstance(body, str | bytes):
        body = [_as_bytes(body)]
        defaults["content-length"] = str(len(body[0]))
    given = response.headers.items() if isinstance(response.headers, dict) else response.headers
    headers = [(name.lower(), value) for name, value in given]
    headers += [(name, value) for name, value in defaults.items() if name not in dict(headers)]
    encoded = [(_as_bytes(name), _as_bytes(value)) for name, value in headers]
    await send({"type": "http.response.start", "status": response.status, "headers": encoded})
    async for chunk in _chunks(body):
        await send({"type": "http.response.body", "body": _as_bytes(chunk), "more_body": True})
    await send({"type": "http.response.body"})


async def _chunks(body):
    if hasattr(body, "__aiter__"):
        async for chunk in body:
            yield chunk
    elif isinstance(body, list):
        yield body[0]
    else:
        # In a thread, since a test's generator may block until the test lets it go on.
        while (chunk := await asyncio.to_thread(next, body, None)) is not None:
            yield chunk


def _as_bytes(data):
    return data.encode() if isinstance(data, str) else data
