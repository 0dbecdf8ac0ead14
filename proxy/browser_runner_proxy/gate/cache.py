"""A session's cache of static files. It sits below the policy, the audit event and the scrubber.

Invariants:
- The gate writes each fill request itself, with fixed headers and no credential. A job chooses only the URL and the
  destination, and both are the key.
- Only a whole 200 that is public, fresh and of the destination's type is stored. All else goes the ordinary way.
"""

import asyncio
import json
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Protocol

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.transport.interfaces import Response
from browser_runner_proxy.transport.limits import MemoryBudget, Share

MAX_FILE = 32 * 1024 * 1024
MAX_LIFETIME = 7 * 86400
# For the files that a run is storing or serving at one time.
_MAX_IN_MEMORY = 128 * 1024 * 1024
# How long a path that could not be stored goes the ordinary way, with no fill before it.
_SKIP_TIME = 86400

_TYPES = {
    "script": re.compile(r"(text|application)/(x-)?(java|ecma)script"),
    "style": re.compile(r"text/css"),
    "font": re.compile(r"font/.+|application/((x-)?font-.+|vnd\.ms-fontobject)"),
    "image": re.compile(r"image/.+"),
}
# What has no file's name is often made for the request (a captcha, JSONP, a one-time link), and a fill would use it up.
_STATIC_FILE = re.compile(r"\.(m?js|css|woff2?|[ot]tf|eot|avif|gif|ico|jpe?g|png|svg|webp)$", re.IGNORECASE)
_CONTENT_HASH = re.compile(r"(?<![a-z0-9])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}(?![a-z0-9])")
_SAME_FOR_ALL = {"accept-encoding", "origin", "access-control-request-headers", "access-control-request-method"}
_BY_LOGIN = {"cookie", "authorization"}
_NOT_PLAIN = ("authorization", "range", "if-none-match", "if-modified-since")
_FILL_HEADERS = Headers([("User-Agent", "browser-runner"), ("Accept", "*/*"), ("Accept-Encoding", "gzip, br")])

_log = logging.getLogger(__name__)


class CacheFiles(Protocol):
    """Where a session's entries are kept. Each call blocks, and none raises: a fault is a miss."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def delete(self, key: str) -> None: ...


@dataclass(frozen=True, slots=True)
class _Entry:
    expires: float
    headers: Headers
    body: bytes = b""

    def encode(self) -> bytes:
        return json.dumps([self.expires, list(self.headers)]).encode() + b"\n" + self.body

    @classmethod
    def decode(cls, data: bytes) -> "_Entry":
        head, _, body = data.partition(b"\n")
        expires, fields = json.loads(head)
        return cls(expires, Headers(map(tuple, fields)), body)


class Cache:
    def __init__(self, files: CacheFiles) -> None:
        self._files = files
        self._memory = MemoryBudget(_MAX_IN_MEMORY)

    async def get(self, request: HttpRequest, fill: Callable[[HttpRequest], Awaitable[Response]]) -> Response | None:
        """Answer a read from the cache, or by a request that `fill` sends. None means the ordinary way."""
        if (destination := _destination(request)) is None or self._memory.is_exceeded:
            return None
        key, skip_key = _key(destination, request.url), _key(f"skip {destination}", f"{request.origin}{request.path}")
        entry = None if _is_reload(request) else self._read(key)
        if entry:
            _log.debug("%s: a %s from the cache", request.origin, destination)
            return _Hit(entry, Share(self._memory)) if _suits(request, entry.headers) else None
        if self._read(skip_key):
            return None
        try:
            response = await fill(HttpRequest("GET", request.origin, request.target, _FILL_HEADERS))
        except ConnectionError:
            return None
        life = storable_for(destination, request.path, response.status, response.headers, time.time())
        if life > 0 and _suits(request, response.headers):
            # A cookie for a signed-out visitor must not replace the login's.
            response.headers = response.headers.without("set-cookie")
            entry = _Entry(time.time() + life, response.headers)
            return _Fill(response, Share(self._memory), lambda body: self._write(key, replace(entry, body=body)))
        response.close()
        if response.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            self._write(skip_key, _Entry(time.time() + _SKIP_TIME, Headers()))
        self._files.delete(key)
        return None

    def forget(self, request: HttpRequest) -> None:
        """Drop what is stored for the URL, which a write may change."""
        for destination in _TYPES:
            self._files.delete(_key(destination, request.url))

    def _read(self, key: str) -> _Entry | None:
        # Not in a thread, which would cost a usual file more than its reading does.
        data = self._files.read(key)
        entry = _Entry.decode(data) if data else None
        # The upper bound is for a clock that was set back.
        return entry if entry and 0 < entry.expires - time.time() <= MAX_LIFETIME else None

    def _write(self, key: str, entry: _Entry) -> None:
        self._files.write(key, entry.encode())


class _Hit:
    status: int = HTTPStatus.OK
    is_framed = True

    def __init__(self, entry: _Entry, held: Share) -> None:
        self.headers, self._body, self._held = entry.headers, entry.body, held
        held.resize(len(entry.body))

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    async def send(self, data: bytes) -> None:
        raise BrokenPipeError

    def close(self) -> None:
        self._held.close()


class _Fill:
    """Passes a response on as it arrives, and stores it if all of it does."""

    def __init__(self, response: Response, held: Share, store: Callable[[bytes], None]) -> None:
        self.status, self.headers, self.is_framed = response.status, response.headers, response.is_framed
        self._response, self._held, self._store = response, held, store
        self._body: bytearray | None = bytearray()

    async def read(self) -> bytes:
        chunk = await self._response.read()
        if self._body is not None:
            self._body += chunk
            if len(self._body) > MAX_FILE or not self._held.resize(len(self._body)):
                self._body = None
                self._held.close()
            elif not chunk and self.is_framed:
                await asyncio.to_thread(self._store, bytes(self._body))
        return chunk

    async def send(self, data: bytes) -> None:
        raise BrokenPipeError

    def close(self) -> None:
        self._held.close()
        self._response.close()


def storable_for(destination: str, path: str, status: int, headers: Headers, now: float) -> float:
    """For how many seconds the answer to a fill may be served; 0 or less if it may not."""
    directives = _directives(headers)
    media_type = (headers.get("content-type") or "").partition(";")[0].strip().lower()
    if status != HTTPStatus.OK or not _TYPES[destination].fullmatch(media_type):
        return 0
    if directives.keys() & {"private", "no-store", "no-cache"} or "no-cache" in _names(headers, "pragma"):
        return 0
    # A signed-in request might have got another file than this one.
    varies, is_immutable = _names(headers, "vary") - _SAME_FOR_ALL, "immutable" in directives
    if varies - _BY_LOGIN or (varies and not (is_immutable or _CONTENT_HASH.search(path.rpartition("/")[2]))):
        return 0
    if (destination == "image" or headers.get("set-cookie")) and not (is_immutable or "public" in directives):
        return 0
    return min(_time_left(directives, headers, now), MAX_LIFETIME)


def _time_left(directives: dict[str, str], headers: Headers, now: float) -> float:
    """By RFC 9111, section 4.2. Only a lifetime that the site states counts: none is guessed."""
    date = _timestamp(headers.get("date")) or now
    stated = [_seconds(directives[name]) for name in ("max-age", "s-maxage") if name in directives]
    lifetime = min(stated) if stated else (_timestamp(headers.get("expires")) or date) - date
    return lifetime - max(_seconds(headers.get("age") or ""), now - date)


def _destination(request: HttpRequest) -> str | None:
    """What the file is for, if this is a browser's plain request for a static file."""
    headers, destination = request.headers, request.headers.get("sec-fetch-dest")
    if request.method != "GET" or request.body or destination not in _TYPES or any(map(headers.get, _NOT_PLAIN)):
        return None
    return destination if _STATIC_FILE.search(request.path) else None


def _is_reload(request: HttpRequest) -> bool:
    return not _names(request.headers, "cache-control").isdisjoint({"no-cache", "no-store", "max-age=0"})


def _suits(request: HttpRequest, answer: Headers) -> bool:
    """Whether the client can use an answer that was not made for its own Accept-Encoding and Origin."""
    if not _names(answer, "content-encoding") <= _names(request.headers, "accept-encoding"):
        return False
    is_same_origin = request.headers.get("origin") in (None, str(request.origin))
    is_for_all = answer.get("access-control-allow-origin") == "*" and "origin" not in _names(answer, "vary")
    return is_same_origin or is_for_all


def _key(kind: str, url: str) -> str:
    return f"{kind} {url}"


def _names(headers: Headers, field: str) -> set[str]:
    return {name.strip().lower() for name in (headers.get(field) or "").split(",")} - {""}


def _directives(headers: Headers) -> dict[str, str]:
    pairs = (item.partition("=") for item in sorted(_names(headers, "cache-control")))
    return {name.strip(): value.strip('" ') for name, _, value in pairs}


def _seconds(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else 0


def _timestamp(text: str | None) -> float | None:
    try:
        return mktime_tz(parsed) if (parsed := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None
