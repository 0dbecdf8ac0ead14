"""One request and its response, on their way past the secrets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.secrets.api_keys import USUAL_HEADERS
from browser_runner_proxy.secrets.cookies.swap import is_navigation
from browser_runner_proxy.secrets.misplaced import Misplaced
from browser_runner_proxy.secrets.oauth.broker import Broker
from browser_runner_proxy.secrets.oauth.new_tokens import TokenFinder
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.scrubbing.charsets import charsets_of
from browser_runner_proxy.secrets.scrubbing.codings import Decoder, Withheld, content_codings, decoded
from browser_runner_proxy.secrets.scrubbing.ranges import Window
from browser_runner_proxy.secrets.scrubbing.scrubber import Scrubber
from browser_runner_proxy.secrets.signed_out import Visits

_TEXT = re.compile(
    r"text/.*|.*\+xml|application/(?!connect|grpc)([\w.+-]*[+-])?(json|xml|(ecma|java)script|ndjson|yaml|urlencoded)"
    r"(-.*)?"
)
# In these, a message that a page waits for never ends in the middle of a word.
_DELIMITED = re.compile(r"text/(html|event-stream)|(?!.*(connect|grpc)).*(json|xml|script)")
_STATIC = ("image", "script", "style", "font", "video", "audio", "manifest")


class Exchange:
    """Send `request`, unless `reply` is set. Then call `whole` if `needs_whole`, or else `head`, `body` and `end`.

    This class changes nothing. It serves where there is no agent to keep secrets from, and for a reply that is ready.
    """

    def __init__(self, request: HttpRequest, reply: HttpResponse | None = None) -> None:
        self.asked = self.request = request
        self.reply = reply
        # Whether the response could set a cookie of the login anew, and whether the site is known to do that.
        self.may_rotate = self.has_rotated = False
        # Whether the response is a page that would show if the login had ended.
        self.opens_page = False
        # The request at the start of the redirects that led to this one.
        self.first = request

    def answers_challenge(self, status: int, headers: Headers) -> bool:
        """Whether `request` now has the credentials that the response asks for, and is to be sent again."""
        return False

    def needs_whole(self, status: int, headers: Headers) -> bool:
        return False

    async def whole(self, response: HttpResponse) -> HttpResponse:
        return replace(response, headers=self.head(response.status, response.headers))

    def head(self, status: int, headers: Headers) -> Headers:
        return headers

    def body(self, chunk: bytes) -> Iterator[bytes]:
        if chunk:
            yield chunk

    @property
    def holds_back(self) -> bool:
        """Whether bytes of an open-ended body are waiting for more. If none come for a while, call `pause`."""
        return False

    def pause(self) -> bytes:
        return b""

    def end(self) -> bytes:
        return b""

    def scrub_message(self, data: bytes) -> bytes:
        return data

    def swap_message(self, data: bytes, *, is_read: bool) -> bytes | None:
        return data


class AnonymousExchange(Exchange):
    """For an assets site, which gets no credential and sets no cookie."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(replace(request, headers=request.headers.without("cookie", *USUAL_HEADERS)))

    def head(self, status: int, headers: Headers) -> Headers:
        return headers.without("set-cookie")


class ShieldedExchange(Exchange):
    def __init__(
        self,
        request: HttpRequest,
        secrets: RunSecrets,
        broker: Broker,
        misplaced: Misplaced,
        visits: Visits,
        upstream: Upstream,
    ) -> None:
        super().__init__(request)
        self._secrets, self._broker, self._misplaced, self._upstream = secrets, broker, misplaced, upstream
        with secrets.store:
            self.sent = secrets.swap(request)
            self._watchlist = secrets.watchlist(request.origin)
            cookies, takes_login = self.sent.cookies, secrets.takes_login(request.origin)
            self.has_rotated = any(key in secrets.store.read().changed for key in cookies.carried)
        self.request = self.sent.request
        misplaced.report_sent(request, self.sent)
        self.visit = visits.begin(
            request, takes_login=takes_login, carries_login=cookies.carries_login, lacks_login=cookies.lacks_login
        )
        self.first = self.visit.first
        self.may_rotate = bool(cookies.carried) and request.headers.get("sec-fetch-dest") not in _STATIC
        if request.wants_events:  # A buffering proxy holds its head back for good, from a plain browser too.
            self.may_rotate &= self.has_rotated
        self.opens_page = self.visit.had_login and is_navigation(request)
        self._on_text = secrets.reporter(request)
        self._stream: tuple[Decoder, Scrubber] | None = None
        self._finder = TokenFinder(secrets, request) if takes_login else None
        self._window: Window | None = None
        self._is_open_ended = self._is_delimited = False

    def answers_challenge(self, status: int, headers: Headers) -> bool:
        if status != HTTPStatus.UNAUTHORIZED or self.request.headers.get("authorization"):
            return False
        if not any(held.accept_challenge(self.asked.origin, headers) for held in self._secrets.keys):
            return False
        self.sent = self._secrets.swap(self.asked)
        self.request = self.sent.request
        return True

    def needs_whole(self, status: int, headers: Headers) -> bool:
        if status == 206:
            return self.sent.range is not None and self.sent.range.window(headers).is_past_the_end
        return self._may_resend(status) or self._may_hold_tokens(status, headers)

    def _may_resend(self, status: int) -> bool:
        return status == 401 and bool(self.sent.tokens) and self.asked.method in ("GET", "HEAD")

    def _may_hold_tokens(self, status: int, headers: Headers) -> bool:
        return status in (200, 201) and self._broker.issues_tokens(self.asked, headers)

    async def whole(self, response: HttpResponse) -> HttpResponse:
        if self._may_resend(response.status):
            response = await self._resend_if_outdated(response)
        if response.status == 206 and self.needs_whole(206, response.headers):
            size = (response.headers.get("content-range") or "").rpartition("/")[2]
            return HttpResponse(416, Headers([("content-range", f"bytes */{size}"), ("content-length", "0")]))
        if response.status != 206 and self._has_body(response.status):
            response = decoded(response)
        body = response.body
        if self._may_hold_tokens(response.status, response.headers):
            body = self._broker.capture(self.asked, body)
        headers = self.head(response.status, response.headers)
        body = b"".join(self.body(body)) + self.end()
        if self._has_body(response.status):
            headers = headers.replacing("content-length", str(len(body)))
        return HttpResponse(response.status, headers, body)

    async def _resend_if_outdated(self, response: HttpResponse) -> HttpResponse:
        """A read that lost a race with a refresh is sent once more."""
        tokens = [token for _, token in self.sent.tokens]
        for token in tokens:
            await self._broker.settle(token)
        if all(token.jar.value(token.slot) == token.value for token in tokens):
            return response
        self.sent = self._secrets.swap(self.asked)
        return await self._upstream.fetch(self.sent.request, "resend")

    def _has_body(self, status: int) -> bool:
        return self.asked.method != "HEAD" and status >= 200 and status not in (204, 304)

    def head(self, status: int, headers: Headers) -> Headers:
        for _, token in self.sent.tokens if status == 401 else ():
            self._broker.note_rejected(token)
        with self._secrets.store:
            headers = self._secrets.receive(self.sent, headers, self._on_text, renews=self.visit.renews)
        is_coded, is_text = bool(content_codings(headers)), _is_text(headers)
        # A file keeps its length, which shows its progress and lets it resume. A page gets exact stand-ins.
        has_length = headers.get("content-length") is not None
        is_file = has_length and (not is_text or headers.get("accept-ranges") == "bytes")
        keep_length = status == 206 or (is_file and not is_coded)
        if self._finder:
            headers = self._finder.in_redirect(headers)
            if status != HTTPStatus.SWITCHING_PROTOCOLS and (
                keep_length or not (is_text and self._finder.reads(headers))
            ):
                self._finder = None
        # With no Range of ours on it, a part is safe only if the origin had no secret when the request left.
        is_unwidened = status == 206 and self.request.headers.get("range") and not self.sent.range
        if is_unwidened or not (self._watchlist or self._finder):
            return headers
        watchlist = self._watchlist.in_charsets(charsets_of(headers))
        if self._has_body(status):
            on_hit = self._on_text if is_text else self._break_off
            self._stream = Decoder(headers), Scrubber(watchlist, on_hit, keep_length=keep_length)
            self._is_open_ended = not has_length and status != 206
            self._is_delimited = _DELIMITED.fullmatch(_media_type(headers)) is not None
        if status == 206:
            if self.sent.range is None:
                raise Withheld("the site sent a part of a file that was not asked for")
            if watchlist is not self._watchlist and watchlist.reach > self.sent.range.margin:
                raise Withheld("the site sent a part of a file in a charset that needs a wider margin")
            self._window = self.sent.range.window(headers)
            return self._window.describe(headers)
        if is_coded:
            headers = headers.without("content-encoding")
        if keep_length or headers.get("content-length") == "0" or not (is_coded or self._has_body(status)):
            return headers
        return headers.without("content-length")

    def _break_off(self, stand_in: str) -> None:
        raise Withheld(self._secrets.notices.withheld(self._secrets.name_of(stand_in)))

    def body(self, chunk: bytes) -> Iterator[bytes]:
        if self._stream is None:
            yield from super().body(chunk)
            return
        decoder, scrubber = self._stream
        for piece in decoder.feed(chunk):
            if output := self._shown(scrubber.feed(piece)):
                yield output

    @property
    def holds_back(self) -> bool:
        return self._is_open_ended and self._stream is not None and self._stream[1].holds_back

    def pause(self) -> bytes:
        return self._shown(self._stream[1].pause(is_delimited=self._is_delimited)) if self._stream else b""

    def end(self) -> bytes:
        return self._shown(self._stream[1].feed(b"", last=True), last=True) if self._stream else b""

    def _shown(self, data: bytes, *, last: bool = False) -> bytes:
        data = self._finder.feed(data, last=last) if self._finder else data
        return self._window.cut(data) if self._window else data

    def scrub_message(self, data: bytes) -> bytes:
        data = self._watchlist.scrub(data, self._on_text)
        return self._finder.in_message(data) if self._finder else data

    def swap_message(self, data: bytes, *, is_read: bool) -> bytes | None:
        return self._misplaced.swap_message(self.asked, data, is_read=is_read)


def _is_text(headers: Headers) -> bool:
    """Whether a stand-in can take a secret's place without damage. An attachment is never altered."""
    if (headers.get("content-disposition") or "").strip().lower().startswith("attachment"):
        return False
    return _TEXT.fullmatch(_media_type(headers)) is not None


def _media_type(headers: Headers) -> str:
    return (headers.get("content-type") or "text/").partition(";")[0].strip().lower()
