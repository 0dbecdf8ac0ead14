"""What every request passes first: the Host and Origin checks, and the bounds on its body.

A web page in the operator's browser can send requests to a port on their machine, and can point a name of its own
at that port. The first names its Origin, and the second its own Host.
"""

import asyncio
from collections.abc import Callable, Sequence

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from browser_runner.errors import InputError, RunnerError, as_runner_error
from browser_runner.web.refusals import Refusal, invalid, response_to
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import ip_literal, parse_url

# Keys in a request's scope. A route raises the body's limit only once it has checked the token.
BODY_LIMIT = "runner.body_limit"
OWN_ORIGIN = "runner.origin"

_USUAL_BODY = 64 * 1024
_BODY_PAUSE = 30.0
_BODY_TIME = 900.0
_SAFE_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def parse_own_url(text: str) -> Origin:
    if (origin := _parse(text)) is None:
        raise InputError(f"--url {text}: give a scheme and a host, and no path, such as https://runner.example.com.")
    return origin


def own_origin(headers: Headers, urls: Sequence[Origin]) -> Origin:
    """The origin by which this request reached us. Raises Refusal if that, or the page that sent it, is not ours."""
    [host] = hosts if len(hosts := headers.getlist("host")) == 1 else [""]
    reached = next((url for url in urls if _parse(f"{url.scheme}://{host}") == url), None)
    # No one can rebind an address or `localhost`. A named host may be reached on another port, through a mapping.
    if reached is None and (plain := _parse(f"http://{host}")):
        is_named = any((url.scheme, url.host) == ("http", plain.host) for url in urls)
        reached = plain if is_named or plain.host == "localhost" or ip_literal(plain.host) else None
    if reached is None:
        raise Refusal(403, "The service does not go by this Host. If it should, start it with --url and that URL.")
    if any(_parse(origin) not in (reached, *urls) for origin in headers.getlist("origin")):
        raise Refusal(403, "The service takes no requests from pages of another Origin.")
    return reached


def _parse(text: str) -> Origin | None:
    try:
        origin, target = parse_url(text)
    except ValueError:
        return None
    return origin if target == "/" and not {"@", "#"} & set(text) else None


class Guard:
    def __init__(self, app: ASGIApp, urls: Sequence[Origin], on_refusal: Callable[[int], None]) -> None:
        self._app = app
        self._urls = urls
        self._on_refusal = on_refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def answer(message: Message) -> None:
            nonlocal answered
            answered = True
            if message["type"].endswith("http.response.start"):
                headers = MutableHeaders(scope=message)
                for name, value in _SAFE_HEADERS.items():
                    headers.setdefault(name, value)
                if message["status"] >= 400:
                    self._on_refusal(message["status"])
            await send(message)

        try:
            # A load balancer's probe has a Host of its own choosing, and learns nothing.
            if scope["path"] != "/healthz":
                scope[OWN_ORIGIN] = own_origin(Headers(scope=scope), self._urls)
            await self._app(scope, _bounded(scope, receive) if scope["type"] == "http" else receive, answer)
        except Exception as error:
            # Not a traceback, which could quote a secret.
            response = response_to(as_runner_error(error))
            if not answered:
                await response(scope, receive, answer)


def _bounded(scope: Scope, receive: Receive) -> Receive:
    size, is_whole = 0, False
    declared = Headers(scope=scope).get("content-length", "")
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _BODY_TIME

    def check(size: int) -> None:
        if size > (limit := scope.get(BODY_LIMIT, _USUAL_BODY)):
            raise Refusal(413, f"The request is larger than the {limit:,} bytes that this route takes.")

    async def bounded() -> Message:
        nonlocal size, is_whole
        if is_whole:
            return await receive()
        check(int(declared) if declared.isdecimal() else 0)
        try:
            async with asyncio.timeout_at(min(deadline, loop.time() + _BODY_PAUSE)):
                message = await receive()
        except TimeoutError:
            raise Refusal(408, "The request's body came too slowly.") from None
        size, is_whole = size + len(message.get("body", b"")), not message.get("more_body")
        check(size)
        return message

    return bounded


def add_guard(app: FastAPI, urls: Sequence[Origin], on_refusal: Callable[[int], None] = lambda status: None) -> None:
    for kind in (RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(Guard, urls=urls, on_refusal=on_refusal)


async def _answer_error(_: object, error: Exception) -> Response:
    """In the form that the guard gives to every other error."""
    if isinstance(error, RequestValidationError):
        return response_to(invalid(error.errors()))
    if isinstance(error.__cause__, RunnerError):
        return response_to(error.__cause__)
    if isinstance(error, HTTPException):
        return response_to(Refusal(error.status_code, f"{error.detail}. /openapi.json describes the API."))
    return response_to(Refusal(400, "The client went away."))
