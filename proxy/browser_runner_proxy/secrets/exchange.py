"""One request and its response, on their way past the secrets."""

import re
from collections.abc import Iterator
from dataclasses import replace

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.secrets.api_keys import USUAL_HEADERS
from browser_runner_proxy.secrets.oauth.broker import Broker
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.scrubbing.charsets import charsets_of
from browser_runner_proxy.secrets.scrubbing.codings import Decoder, Withheld, content_codings, decoded
from browser_runner_proxy.secrets.scrubbing.ranges import Window
from browser_runner_proxy.secrets.scrubbing.scrubber import Scrubber, Watchlist

_TEXT = re.compile(r"text/|json|xml|javascript|urlencoded", re.I)


class Exchange:
    """Send `request`, unless `reply` is set. Then call `whole` if `needs_whole`, or else `head`, `body` and `end`.

    This class adds no secret and takes none in. It serves for an assets site, and for a reply that is ready.
    """

    def __init__(self, request: HttpRequest, reply: HttpResponse | None = None) -> None:
        self.request = replace(request, headers=request.headers.without("cookie", *USUAL_HEADERS))
        self.reply = reply

    def needs_whole(self, status: int, headers: Headers) -> bool:
        return False

    async def whole(self, response: HttpResponse) -> HttpResponse:
        return replace(response, headers=self.head(response.status, response.headers))

    def head(self, status: int, headers: Headers) -> Headers:
        return headers.without("set-cookie")

    def body(self, chunk: bytes) -> Iterator[bytes]:
        if chunk:
            yield chunk

    def end(self) -> bytes:
        return b""

    def scrub(self, data: bytes) -> bytes:
        return data


class ShieldedExchange(Exchange):
    def __init__(self, request: HttpRequest, secrets: RunSecrets, broker: Broker, upstream: Upstream) -> None:
        self._asked, self._secrets, self._broker, self._upstream = request, secrets, broker, upstream
        with secrets.store:
            self._sent = secrets.swap(request)
            self._watchlist = secrets.watchlist(request.origin)
        self.request, self.reply = self._sent.request, None
        self._stream: tuple[Decoder, Scrubber] | None = None
        self._window: Window | None = None

    def needs_whole(self, status: int, headers: Headers) -> bool:
        if status == 206:
            return self._sent.range is not None and self._sent.range.window(headers).is_past_the_end
        return self._may_resend(status) or self._may_hold_tokens(status)

    def _may_resend(self, status: int) -> bool:
        return status == 401 and self._sent.bearer is not None and self._asked.method in ("GET", "HEAD")

    def _may_hold_tokens(self, status: int) -> bool:
        return status in (200, 201) and self._broker.issues_tokens(self._asked)

    async def whole(self, response: HttpResponse) -> HttpResponse:
        if self._may_resend(response.status):
            response = await self._resend_if_outdated(response)
        if response.status == 206 and self.needs_whole(206, response.headers):
            size = (response.headers.get("content-range") or "").rpartition("/")[2]
            return HttpResponse(416, Headers([("content-range", f"bytes */{size}"), ("content-length", "0")]))
        if response.status != 206 and self._has_body(response.status):
            response = decoded(response)
        body = response.body
        if self._may_hold_tokens(response.status):
            body = self._broker.capture(self._asked, body)
        headers = self.head(response.status, response.headers)
        body = b"".join(self.body(body)) + self.end()
        if self._has_body(response.status):
            headers = headers.replacing("content-length", str(len(body)))
        return HttpResponse(response.status, headers, body)

    async def _resend_if_outdated(self, response: HttpResponse) -> HttpResponse:
        """A read that lost a race with a refresh is sent once more."""
        bearer = self._sent.bearer
        assert bearer
        await self._broker.settle(bearer)
        if bearer.token_jar.value(bearer.slot) == bearer.value:
            return response
        self._sent = self._secrets.swap(self._asked)
        return await self._upstream.fetch(self._sent.request, "resend")

    def _has_body(self, status: int) -> bool:
        return self._asked.method != "HEAD" and status >= 200 and status not in (204, 304)

    def head(self, status: int, headers: Headers) -> Headers:
        if status == 401 and self._sent.bearer:
            self._broker.note_rejected(self._sent.bearer)
        with self._secrets.store:
            headers = self._secrets.receive(self._sent, headers)
        # With no Range of ours on it, a part is safe only if the origin had no secret when the request left.
        if not self._watchlist or (status == 206 and self.request.headers.get("range") and not self._sent.range):
            return headers
        is_coded = bool(content_codings(headers))
        keep_length = status == 206 or (not is_coded and _is_download(headers))
        watchlist = self._watchlist.in_charsets(charsets_of(headers))
        if self._has_body(status):
            self._stream = Decoder(headers), Scrubber(watchlist, keep_length=keep_length)
        if status == 206:
            if self._sent.range is None:
                raise Withheld("the site sent a part of a file that was not asked for")
            if watchlist is not self._watchlist and watchlist.reach > self._sent.range.margin:
                raise Withheld("the site sent a part of a file in a charset that needs a wider margin")
            self._window = self._sent.range.window(headers)
            return self._window.describe(headers)
        if keep_length or headers.get("content-length") == "0" or not (is_coded or self._has_body(status)):
            return headers.without("content-encoding")
        return headers.without("content-encoding", "content-length")

    def body(self, chunk: bytes) -> Iterator[bytes]:
        if self._stream is None:
            yield from super().body(chunk)
            return
        decoder, scrubber = self._stream
        for piece in decoder.feed(chunk):
            if output := self._cut(scrubber.feed(piece)):
                yield output

    def end(self) -> bytes:
        return self._cut(self._stream[1].feed(b"", last=True)) if self._stream else b""

    def _cut(self, data: bytes) -> bytes:
        return self._window.cut(data) if self._window else data

    def scrub(self, data: bytes) -> bytes:
        return self._watchlist.scrub(data)


def answered(request: HttpRequest, reply: HttpResponse, watchlist: Watchlist) -> Exchange:
    body = watchlist.in_charsets(charsets_of(reply.headers)).scrub(reply.body)
    return Exchange(
        request, HttpResponse(reply.status, reply.headers.replacing("content-length", str(len(body))), body)
    )


def _is_download(headers: Headers) -> bool:
    """A download keeps its length, which shows its progress and lets it resume. A page gets exact stand-ins."""
    if headers.get("content-length") is None:
        return False
    is_attachment = (headers.get("content-disposition") or "").lower().startswith("attachment")
    is_static = headers.get("accept-ranges") == "bytes"
    return is_attachment or is_static or not _TEXT.search(headers.get("content-type") or "text/")
