"""Between mitmproxy's messages and ours. Framing and hop-by-hop fields never cross the gate: each side gets its own."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers

from browser_runner_proxy.http import Headers, HttpRequest, Origin
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.transport.company_proxy import CompanyProxy
from browser_runner_proxy.transport.interfaces import ExplainedFailure, Malformed

MAX_HEAD = 256 * 1024
MAX_HEADERS = 1000
_LONGEST_PATH_SHOWN = 2048

_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_METHOD = re.compile(rb"[A-Z][A-Z_-]{0,31}")
_TARGET = re.compile(rb"/[!\"$-~]*")
_AUTHORITY = re.compile(r"[\w.:\[\]-]{1,300}", re.ASCII)
_LINE_BREAK = re.compile(rb"[\r\n\0][\r\n\0\t ]*")
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_HOP_BY_HOP = frozenset(
    b"connection expect host http2-settings keep-alive proxy-authenticate proxy-authorization proxy-connection "
    b"te trailer transfer-encoding upgrade".split()
)
# Some servers take these for the host, though the gate has judged another.
_OTHER_HOST = frozenset(b"forwarded x-forwarded-host x-forwarded-server x-host x-http-host-override".split())
_NOT_SENT = _HOP_BY_HOP | _OTHER_HOST | {b"content-length"}
# CGI servers read "_" in a name as "-", and would take these for the fields that say how to read the body.
_LOOK_ALIKES = (b"content_type", b"content_encoding")
_STATUS_LINE = re.compile(rb"\s*.{0,4}?HTTP(?:/(\d\.\d))?\S*(?: +([1-9]\d\d)(?!\d).*)? *", re.IGNORECASE)
# The browser adds this on HTTP/2 only, which it speaks to the gate whatever the site speaks.
_PRIORITY = b"priority"
_COMPRESSIONS = {"gzip", "x-gzip", "deflate", "compress", "x-compress", "br", "zstd"}
_UPGRADE = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))


@lru_cache(maxsize=256)
def origin_of(scheme: str, authority: str) -> Origin:
    try:
        if _AUTHORITY.fullmatch(authority):
            return parse_url(f"{scheme}://{authority}/")[0]
    except ValueError:
        pass
    raise Malformed("the request names no valid host")


def head_too_large() -> Malformed:
    limits = f"{MAX_HEAD >> 10} KB, {MAX_HEADERS:,} fields"
    return Malformed(f"the request's URL and headers are too large (the limit is {limits})", Reason.TOO_LARGE)


def locate(problem: Malformed, head: http.Request, tunnel: Origin | None) -> None:
    """Add to the problem as much of the request's method, origin and path as is valid."""
    data, path = head.data, head.data.path.partition(b"?")[0]
    problem.method = data.method.decode() if _METHOD.fullmatch(data.method) else None
    problem.path = path[:_LONGEST_PATH_SHOWN].decode() if _TARGET.fullmatch(path) else None
    problem.origin = tunnel
    if tunnel is None and data.scheme in (b"http", b"https"):
        with suppress(Malformed):
            problem.origin = origin_of(data.scheme.decode(), data.authority.decode("latin-1"))


def read_request(head: http.Request, tunnel: Origin | None, *, has_body: bool) -> HttpRequest:
    """Check a request's head, and return it with no body yet. Raises Malformed.

    `tunnel` is the origin that the connection was opened for; without one, the request's URL names it.
    """
    data = head.data
    if head_size(head) > MAX_HEAD or len(data.headers.fields) > MAX_HEADERS:
        raise head_too_large()
    if not _is_well_framed(head):
        raise Malformed("the request's header names or framing are invalid")
    if not _METHOD.fullmatch(data.method) or data.method in (b"CONNECT", b"TRACE"):
        raise Malformed("the request's method is not one that the gate passes")
    if not _TARGET.fullmatch(data.path):
        raise Malformed("the request's path must start with / and be percent-encoded")
    if _has_line_break(data.headers.fields):
        raise Malformed("a header's value holds a line break")

    scheme = data.scheme.decode("latin-1") or (tunnel.scheme if tunnel else "http")
    given = _text(data.headers.fields)
    names = [name for name in (data.authority.decode("latin-1"), *given.get_all("host")) if name]
    if scheme not in ("http", "https") or not names:
        raise Malformed("the request names no valid host")
    claimed = {origin_of(scheme, name) for name in names}
    if len(claimed | {tunnel} if tunnel else claimed) > 1:
        raise Malformed("the connection's target and the request's host differ", Reason.HOST_MISMATCH)

    is_websocket = (given.get("upgrade") or "").lower() == "websocket"
    if is_websocket and (has_body or data.method != b"GET"):
        # A site would read the body as messages, which nobody has judged.
        raise Malformed("a WebSocket's handshake must be a GET with no body")
    fields = [pair for pair in data.headers.fields if _is_sent(pair[0].lower(), is_websocket)]
    headers = _text([(_as_http1(name), value) for name, value in fields] if head.is_http2 else fields)
    if len(cookies := headers.get_all("cookie")) > 1:
        headers = headers.replacing("cookie", "; ".join(cookies))
    return HttpRequest(data.method.decode(), claimed.pop(), data.path.decode(), headers)


def head_size(head: http.Request) -> int:
    return len(head.data.path) + sum([len(name) + len(value) for name, value in head.headers.fields])


def _is_well_framed(head: http.Request) -> bool:
    try:
        validate_headers(head)
    except ValueError:
        return False
    return all(_TOKEN.fullmatch(name) for name, _ in head.headers.fields)


def _has_line_break(fields: Iterable[tuple[bytes, bytes]]) -> bool:
    return bool(_LINE_BREAK.search(b"".join([value for _, value in fields])))


def _is_sent(name: bytes, is_websocket: bool) -> bool:
    if is_websocket and name in (b"upgrade", b"sec-websocket-extensions"):
        # Without extensions there is no compression, so the gate can read and bound each message.
        return name == b"upgrade"
    return name.replace(b"_", b"-") not in _NOT_SENT and name not in _LOOK_ALIKES


def write_request(request: HttpRequest, *, http2: bool, proxy: CompanyProxy | None) -> http.Request:
    """The request's head. The fields that the gate writes itself come first, which is where a browser has them."""
    origin, site = request.origin, request.origin.site.encode()
    fields = _raw(request.headers.without("content-length"))
    if _has_line_break(fields):
        raise ValueError("a header's value holds a line break")
    if request.body or request.method in ("POST", "PUT", "PATCH"):
        fields.insert(0, (b"Content-Length", b"%d" % request.body_size))
    if http2:
        fields = [(name.lower(), value) for name, value in fields]
    else:
        # A server that ignores a body would read it as a further request, which nobody has judged.
        connection = b"close" if request.body else b"Upgrade" if request.headers.get("upgrade") else b"keep-alive"
        fields = [(b"Host", site), (b"Connection", connection), *(pair for pair in fields if pair[0] != _PRIORITY)]
        if proxy and proxy.authorization:
            fields.append((b"Proxy-Authorization", proxy.authorization.encode()))
    return http.Request(
        host=origin.host,
        port=origin.port,
        method=request.method.encode(),
        scheme=origin.scheme.encode(),
        authority=site if http2 or proxy else b"",
        path=request.target.encode(),
        http_version=b"HTTP/2.0" if http2 else b"HTTP/1.1",
        headers=http.Headers(fields),
        content=None,
        trailers=None,
        timestamp_start=0,
        timestamp_end=0,
    )


def parse_response(lines: list[bytes]) -> http.Response:
    """An HTTP/1 head, read as leniently as Chromium reads it. Raises ExplainedFailure."""
    if not (status := _STATUS_LINE.fullmatch(lines[0])):
        raise ExplainedFailure("its answer was not valid HTTP")
    unfolded = re.sub(rb"\n[ \t]+", b" ", b"\n".join(lines[1:])).split(b"\n")
    pairs = (line.partition(b":") for line in unfolded)
    headers = http.Headers([(name.strip(), value.strip()) for name, colon, value in pairs if colon])
    version = b"HTTP/1.1" if (status[1] or b"") >= b"1.1" else b"HTTP/1.0"
    return http.Response(version, int(status[2] or HTTPStatus.OK), b"", headers, None, None, 0, 0)


def settle_framing(response: http.Response) -> None:
    """Leave one plain statement of where a response's body ends, or none. Raises ExplainedFailure."""
    headers = response.headers
    codings = {name.strip().lower() for name in headers.pop("transfer-encoding", "").split(",")}
    lengths = {length.strip() for length in headers.pop("content-length", "").split(",")}
    if codings & _COMPRESSIONS:
        raise ExplainedFailure("its answer is compressed by Transfer-Encoding, which could hide a secret")
    if "chunked" in codings and not response.is_http10:
        headers["Transfer-Encoding"] = "chunked"
    elif len(lengths) > 1:
        raise ExplainedFailure("its answer has two different Content-Lengths")
    elif re.fullmatch(r"[0-9]{1,18}", length := lengths.pop()):
        headers["Content-Length"] = str(int(length))


def read_response_headers(head: http.Response) -> Headers:
    """Browsers pass over a field with an invalid name."""
    return _text(
        (name, _LINE_BREAK.sub(b" ", value).strip())
        for name, value in head.headers.fields
        if _TOKEN.fullmatch(name) and name.lower() not in _HOP_BY_HOP
    )


def write_response(status: int, headers: Headers, *, http2: bool, has_body: bool) -> http.Response:
    fields = _raw(headers)
    if http2:
        fields = [(name.lower(), value) for name, value in fields]
    elif status == HTTPStatus.SWITCHING_PROTOCOLS:
        fields += _UPGRADE
    elif has_body and headers.get("content-length") is None:
        fields.append((b"Transfer-Encoding", b"chunked"))
    version = b"HTTP/2.0" if http2 else b"HTTP/1.1"
    return http.Response(version, status, _PHRASES.get(status, b""), http.Headers(fields), None, None, 0, 0)


def _as_http1(name: bytes) -> bytes:
    """The spelling that a browser uses on HTTP/1, which some servers and bot defences expect."""
    return name if name.startswith(b"sec-ch-") or name == _PRIORITY else name.title()


def _text(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    return Headers([(name.decode("latin-1"), value.decode("latin-1")) for name, value in fields])


def _raw(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
