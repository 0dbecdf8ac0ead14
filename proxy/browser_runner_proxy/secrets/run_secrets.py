"""All the secrets of one run: where each may go, and the one place where they are put into a request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from browser_runner_proxy.http import Headers, HttpRequest, Origin
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.api_keys import ApiKey, HeldKey, with_keys
from browser_runner_proxy.secrets.budget import MAX_BYTES, Budget
from browser_runner_proxy.secrets.cookies.cookie import is_secure
from browser_runner_proxy.secrets.cookies.headers import format_cookies, own_partition
from browser_runner_proxy.secrets.cookies.jar import Jar
from browser_runner_proxy.secrets.cookies.swap import CookieSwap
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.oauth.grants import REFRESH, Grant
from browser_runner_proxy.secrets.oauth.token_jar import Slot, TokenJar
from browser_runner_proxy.secrets.scrubbing.charsets import without_charset_wishes
from browser_runner_proxy.secrets.scrubbing.codings import accept_encoding
from browser_runner_proxy.secrets.scrubbing.log_mask import LogMask
from browser_runner_proxy.secrets.scrubbing.ranges import Range
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.store import LoginStore, MemoryLoginStore, PinningStore, Version

_AUTHORIZATION = re.compile(r"([\w-]+ +)?(\S+)")


@dataclass(frozen=True, slots=True)
class Bearer:
    """The access token that a request's Authorization header stands for."""

    token_jar: TokenJar
    slot: Slot
    value: str
    scheme: str

    def __repr__(self) -> str:
        return f"Bearer({self.slot})"


@dataclass(frozen=True, slots=True)
class Sent:
    """A request with the real values in place, and what is needed to read its response."""

    request: HttpRequest
    cookies: CookieSwap
    bearer: Bearer | None
    range: Range | None


class RunSecrets:
    """`jar` and `token_jar` are the login's, and other runs share them. The `own_` ones hold all else that is set."""

    def __init__(self, store: LoginStore | None, api_keys: Sequence[ApiKey], policy: Policy) -> None:
        self.store = PinningStore(store or MemoryLoginStore(Login(())))
        self.log_mask = LogMask()
        self.budget = Budget(MAX_BYTES)
        guarded = (*self.login.sites, *(key.site for key in api_keys))
        own = MemoryLoginStore(Login(guarded, readable=self.login.readable))
        self.jar, self.own_jar = Jar(self.store, self.log_mask, self.budget), Jar(own, self.log_mask, self.budget)
        self.token_jar, self.own_token_jar = TokenJar(self.store, self.log_mask), TokenJar(own, self.log_mask)
        self.keys = [HeldKey(key) for key in api_keys]
        for held in self.keys:
            for part in (held.key.value, held.key.value.rpartition(":")[2], *held.stand_in.split(":")):
                self.log_mask.add(part)
        self._policy = policy
        # One list for each origin: a site that cannot be sent a secret must not be able to test guesses at it.
        self._watchlists: dict[Origin, Watchlist] = {}
        self._watched: dict[Origin, tuple[Version, Version]] = {}

    @property
    def login(self) -> Login:
        return self.store.read().login

    def takes_login(self, origin: Origin) -> bool:
        return self.login.covers(origin) and self._may_carry_secrets(origin)

    def withholds_in_clear(self, origin: Origin) -> bool:
        """Whether the origin would be sent the login, were it not for plain HTTP."""
        return self.login.covers(origin) and self._policy.allows(origin) and not self._may_carry_secrets(origin)

    def _may_carry_secrets(self, origin: Origin) -> bool:
        in_clear = (site.scheme == "http" and site.matches(origin) for site in (*self.login.sites, *self._policy.allow))
        return self._policy.allows(origin) and (is_secure(origin) or any(in_clear))

    def endpoint_of(self, grant: Grant) -> str | None:
        return grant.endpoint or self.login.token_endpoint

    def _takes_access_token(self, origin: Origin, token_jar: TokenJar, grant: Grant) -> bool:
        if token_jar is self.token_jar or grant.endpoint is None:
            return self.takes_login(origin)
        issuer = parse_url(grant.endpoint)[0]
        if origin == issuer:
            return True
        if self.login.covers(issuer) or grant.endpoint == self.login.token_endpoint:
            return self.takes_login(origin)
        return own_partition(origin) == own_partition(issuer) and (is_secure(origin) or self._may_carry_secrets(origin))

    def bearer(self, request: HttpRequest) -> Bearer | None:
        if header := _AUTHORIZATION.fullmatch(request.headers.get("authorization") or ""):
            for token_jar in (self.token_jar, self.own_token_jar):
                slot = token_jar.stand_ins.slot_of(header[2])
                if slot is None or slot.role.startswith(REFRESH):
                    continue
                grant = token_jar.grant(slot.grant)
                if slot.role in grant.tokens and self._takes_access_token(request.origin, token_jar, grant):
                    return Bearer(token_jar, slot, grant.tokens[slot.role], header[1] or "")
        return None

    def watchlist(self, origin: Origin) -> Watchlist:
        """Every secret that the origin can be sent, with the earlier values that this run has seen."""
        watchlist, versions = self._watchlists.get(origin), (self.jar.sync(), self.own_jar.sync())
        if watchlist is None:
            watchlist = self._watchlists[origin] = Watchlist(self.log_mask.add, self.budget)
        if self._watched.get(origin) != versions:
            self._watch_all(origin, watchlist)
            self._watched[origin] = versions
        return watchlist

    def _watch_all(self, origin: Origin, watchlist: Watchlist) -> None:
        for jar in (self.jar, self.own_jar) if self.takes_login(origin) else (self.own_jar,):
            for cookie in jar.for_host(origin.host).values():
                jar.watch(cookie, watchlist)
        for token_jar in (self.token_jar, self.own_token_jar):
            for name, grant in token_jar.grants().items():
                endpoint = self.endpoint_of(grant)
                is_issuer = endpoint is not None and parse_url(endpoint)[0] == origin
                if is_issuer or self._takes_access_token(origin, token_jar, grant):
                    token_jar.watch(name, grant, watchlist)
        for held in self.keys:
            if held.may_go_to(origin):
                held.watch(watchlist)

    def swap_cookies(self, request: HttpRequest) -> CookieSwap:
        signed_in = self.takes_login(request.origin)
        has_key = any(held.key.site.matches(request.origin) for held in self.keys)
        has_token = (bearer := self.bearer(request)) is not None and bearer.token_jar is self.token_jar
        return CookieSwap(request, self.jar, self.own_jar, signed_in=signed_in, known_only=has_key, has_token=has_token)

    def swap(self, request: HttpRequest) -> Sent:
        self.budget.check()
        cookies, bearer = self.swap_cookies(request), self.bearer(request)
        watchlist = self.watchlist(request.origin)
        # Another process may rotate a value between any two reads of the store: watch exactly what is sent.
        cookies.watch(watchlist)
        if keys := [held for held in self.keys if held.key.site.matches(request.origin)]:
            request = with_keys(request, keys)
        headers = _with(request.headers, "cookie", format_cookies(cookies.pairs))
        if bearer:
            bearer.token_jar.watch(bearer.slot.grant, Grant({bearer.slot.role: bearer.value}), watchlist)
            headers = _with(headers, "authorization", bearer.scheme + bearer.value)
        part = None
        if watchlist:
            part = Range.parse(headers.get("range"), watchlist.reach) if request.method == "GET" else None
            headers = without_charset_wishes(headers).without("request-range")
            headers = _with(headers, "range", part.widened() if part else "")
        headers = _with(headers, "accept-encoding", "identity" if part else accept_encoding(headers))
        return Sent(replace(request, headers=headers), cookies, bearer, part)

    def receive(self, sent: Sent, headers: Headers) -> Headers:
        """Capture a response's cookies, and scrub its headers."""
        watchlist = self._watchlists[sent.request.origin]
        lines = sent.cookies.receive(headers, watchlist)
        return self.scrub_headers(sent.request.origin, headers.replacing("set-cookie", *lines))

    def scrub_headers(self, origin: Origin, headers: Headers) -> Headers:
        watchlist = self.watchlist(origin)
        block = "\0".join(text for field in headers for text in field).encode("latin-1")
        if watchlist.scrub(block) == block:
            return headers

        def scrub(text: str) -> str:
            return watchlist.scrub(text.encode("latin-1")).decode("latin-1")

        return Headers((scrub(name), scrub(value)) for name, value in headers)


def _with(headers: Headers, name: str, value: str) -> Headers:
    """Set a header where it stands, since sites tell browsers apart by the order. An empty value removes it."""
    if not value:
        return headers.without(name)
    fields = list(headers)
    at = next((at for at, (key, _) in enumerate(fields) if key.lower() == name), len(fields))
    own = (fields[at][0] if at < len(fields) else name, value)
    return Headers([*fields[:at], own, *Headers(fields[at:]).without(name)])
