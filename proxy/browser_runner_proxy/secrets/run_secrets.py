"""All the secrets of one run: where each may go, and the one place where they are put into a request."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from browser_runner_proxy.http import Headers, HttpRequest, Origin
from browser_runner_proxy.interfaces import ReportProblem
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.api_keys import ApiKey, HeldKey, with_keys
from browser_runner_proxy.secrets.budget import MAX_BYTES, Budget, size_of
from browser_runner_proxy.secrets.cookies.cookie import Cookie, is_secure
from browser_runner_proxy.secrets.cookies.headers import format_cookies, own_partition, parse_cookies
from browser_runner_proxy.secrets.cookies.jar import Jar
from browser_runner_proxy.secrets.cookies.rewritten import rewritten_cookies
from browser_runner_proxy.secrets.cookies.swap import CookieSwap
from browser_runner_proxy.secrets.libraries import ANY_ACCESS_TOKEN, library_places
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.notices import Notices
from browser_runner_proxy.secrets.oauth.grants import FOUND_GRANT, REFRESH, Grant
from browser_runner_proxy.secrets.oauth.token_jar import Token, TokenJar
from browser_runner_proxy.secrets.places import Spot, field_spots, fields_of, header_spots
from browser_runner_proxy.secrets.scrubbing.charsets import without_charset_wishes
from browser_runner_proxy.secrets.scrubbing.codings import accept_encoding
from browser_runner_proxy.secrets.scrubbing.log_mask import LogMask
from browser_runner_proxy.secrets.scrubbing.ranges import Range
from browser_runner_proxy.secrets.scrubbing.scrubber import OnHit, Watchlist
from browser_runner_proxy.secrets.stand_ins import StandInIndex
from browser_runner_proxy.secrets.store import LoginStore, MemoryLoginStore, PinningStore, Version
from browser_runner_proxy.secrets.values.classify import values_of
from browser_runner_proxy.secrets.values.guesses import is_credential_name, role_of

# Of one request's query and body, at most this many fields are swapped.
_MAX_FIELDS = 4


@dataclass(frozen=True, slots=True)
class Sent:
    """A request with the real values in place, and what is needed to read its response."""

    request: HttpRequest
    cookies: CookieSwap
    tokens: list[tuple[Spot, Token]]
    range: Range | None
    sign_in: str


class RunSecrets:
    """`jar` and `token_jar` are the login's, and other runs share them. The `own_` ones hold all else that is set."""

    def __init__(
        self, store: LoginStore | None, api_keys: Sequence[ApiKey], policy: Policy, report: ReportProblem
    ) -> None:
        self.store = PinningStore(store or MemoryLoginStore(Login(())))
        self.policy, self.notices = policy, Notices(report, self.may_be_login)
        self.log_mask = LogMask()
        self.index = StandInIndex(self.log_mask)
        self.budget = Budget(MAX_BYTES)
        login = self.login
        guarded = (*login.sites, *(key.site for key in api_keys))
        own = MemoryLoginStore(Login(guarded, readable=login.readable, shield=login.shield, learned=login.learned))
        self.token_jar, self.own_token_jar = TokenJar(self.store, self.index), TokenJar(own, self.index)
        self.jar = Jar(self.token_jar, self.index, self.budget)
        self.own_jar = Jar(self.own_token_jar, self.index, self.budget)
        self.keys = [HeldKey(key, self.index) for key in api_keys]
        for held in self.keys:
            for part in (held.key.value, held.key.value.rpartition(":")[2], *held.stand_in.split(":")):
                self.log_mask.add(part)
        # One list for each origin: a site that cannot be sent a secret must not be able to test guesses at it.
        self._watchlists: dict[Origin, Watchlist] = {}
        self._watched: dict[Origin, tuple[Version, Version]] = {}

    @property
    def login(self) -> Login:
        """As of the last read of the store, which each request makes as it arrives, is sent and is answered."""
        return self.store.latest.login

    def takes_login(self, origin: Origin) -> bool:
        return self.login.covers(origin) and self._may_carry_secrets(origin)

    def withholds_in_clear(self, origin: Origin) -> bool:
        """Whether the origin would be sent the login, were it not for plain HTTP."""
        return self.login.covers(origin) and self.policy.allows(origin) and not self._may_carry_secrets(origin)

    def _may_carry_secrets(self, origin: Origin) -> bool:
        in_clear = (site.scheme == "http" and site.matches(origin) for site in (*self.login.sites, *self.policy.allow))
        return self.policy.allows(origin) and (is_secure(origin) or any(in_clear))

    def keys_for(self, origin: Origin) -> list[HeldKey]:
        return [held for held in self.keys if held.key.site.matches(origin)]

    def _takes_token(self, origin: Origin, token_jar: TokenJar, grant: Grant) -> bool:
        if token_jar is self.token_jar:
            return self.takes_login(origin)
        if grant.endpoint is None:  # A script's cookie, from a site of the login or of a key.
            return token_jar.store.read().login.covers(origin) and self._may_carry_secrets(origin)
        issuer = parse_url(grant.endpoint)[0]
        if origin == issuer:
            return True
        if self.login.covers(issuer) or any(grant.endpoint == known.url for known in self.store.read().token_endpoints):
            return self.takes_login(origin)
        return own_partition(origin) == own_partition(issuer) and (is_secure(origin) or self._may_carry_secrets(origin))

    def keep_own(self, issuer: str, tokens: Mapping[str, str], prefix: str = "") -> str:
        """Keep new tokens for this run alone, and return their grant's name."""
        # The same tokens get the same stand-ins, or a page that polls would take each answer for a new sign-in.
        name, jar = prefix + hashlib.sha256(repr((issuer, tokens)).encode()).hexdigest(), self.own_token_jar
        if name not in jar.grants():
            self.budget.take(size_of(issuer, *tokens.values()))
            jar.change(name, jar.store.read().version.sign_in, lambda _: Grant(tokens, issuer))
            jar.grants()
        return name

    def may_be_login(self, name: str) -> bool:
        """Whether the named value is a credential, or is unexplained in a login that has none."""
        values = values_of(self.login)
        credentials = {value.name for value in values if value.is_credential}
        is_named = name.startswith("cookie ") and is_credential_name(name.partition(" ")[2])
        return is_named or name in (credentials or {value.name for value in values if value.scrubbed})

    def can_renew(self) -> bool:
        """Whether the login seems able to get a new access token."""
        has_endpoint = any(endpoint.refreshes for endpoint in self.store.read().token_endpoints)
        has_token = any(REFRESH in grant.tokens for grant in self.token_jar.grants().values())
        has_cookie = any(role_of(cookie.name) == REFRESH for cookie in self.login.cookies)
        return has_cookie or (has_endpoint and (has_token or bool(self.login.cookies)))

    def _has_tokens(self) -> bool:
        return bool(self.token_jar.grants() or self.own_token_jar.grants())

    def is_stand_in(self, text: str) -> bool:
        return bool(self.token_jar.slot_of(text) or self.own_token_jar.slot_of(text))

    def resolve(self, text: str, origin: Origin) -> Token | None:
        """The token that the text stands for, if the origin may be sent it."""
        for jar in (self.token_jar, self.own_token_jar):
            if slot := jar.slot_of(text):
                grant = jar.grant(slot.grant)
                if slot.role in grant.tokens and self._takes_token(origin, jar, grant):
                    return Token(jar, slot, grant.tokens[slot.role])
        return None

    def token_for(self, spot: Spot, origin: Origin) -> Token | None:
        """The token whose stand-in is in the spot, if that is one of its places. A refresh token has none."""
        token = self.resolve(spot.text, origin)
        if token is None or token.slot.role == REFRESH:
            return None
        if spot.is_usual or any(
            spot.place_for(name) in self.login.learned.places for name in token.jar.names(token.slot)
        ):
            return token
        is_library_place = spot.place_for(ANY_ACCESS_TOKEN) in library_places(self.store.latest.issuers)
        return token if is_library_place and token.slot.role.startswith(("access", "id")) else None

    def is_library_call(self, request: HttpRequest) -> bool:
        """Whether the request is a library's call that asks who is signed in, with the token as its only field."""
        if not any(request.url.startswith(p.origin + p.path) for p in library_places(self.store.latest.issuers)):
            return False
        places = [spot.place_for(ANY_ACCESS_TOKEN) for spot, _ in self.with_tokens(request)[1]]
        others = [name for name, _ in fields_of(request) or () if name != "key"]
        return len(others) == 1 and not set(places).isdisjoint(library_places(self.store.latest.issuers))

    def with_tokens(
        self, request: HttpRequest, text_for: Callable[[Token], str] = lambda token: token.value
    ) -> tuple[HttpRequest, list[tuple[Spot, Token]]]:
        """The request with a token for each stand-in that is in one of its places, and those spots."""
        if not self._has_tokens():
            return request, []
        origin, placed = request.origin, []
        for spot in list(header_spots(request, self.is_stand_in)):
            if token := self.token_for(spot, origin):
                request = spot.filled(request, text_for(token))
                placed.append((spot, token))
        places = (*self.login.learned.places, *library_places(self.store.latest.issuers))
        for _ in range(_MAX_FIELDS if any(place.path == request.path for place in places) else 0):
            spots = field_spots(request, self.is_stand_in)
            if not (found := next(((s, t) for s in spots if (t := self.token_for(s, origin))), None)):
                break
            request = found[0].filled(request, text_for(found[1]))
            placed.append(found)
        return request, placed

    def name_of(self, stand_in: str) -> str:
        return next(iter(self.index.names_in(stand_in.encode())), "a secret")

    def reporter(self, request: HttpRequest) -> OnHit:
        """Reports each secret that is replaced in the answer to a request, once."""
        said: set[str] = set()

        def on_hit(stand_in: str) -> None:
            if stand_in not in said:
                said.add(stand_in)
                self.notices.replaced(request, self.name_of(stand_in))

        return on_hit

    def watch(self, token: Token, spot: Spot, origin: Origin) -> None:
        grant = Grant({token.slot.role: token.value})
        token.jar.watch(token.slot.grant, grant, self.watchlist(origin), as_credential=spot.is_for_credentials)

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
                if name.startswith(FOUND_GRANT):
                    continue
                endpoint = grant.endpoint or self.login.token_endpoint
                is_issuer = endpoint is not None and parse_url(endpoint)[0] == origin
                if is_issuer or self._takes_token(origin, token_jar, grant):
                    token_jar.watch(name, grant, watchlist)
        for held in self.keys:
            if held.may_go_to(origin):
                held.watch(watchlist)

    def _fitting(self, request: HttpRequest) -> list[Cookie]:
        self.jar.sync()
        cookies = self.jar.for_host(request.origin.host).values() if self.takes_login(request.origin) else ()
        return [cookie for cookie in cookies if cookie.fits(request.origin, request.path, time.time())]

    def cookie_header(self, request: HttpRequest) -> str:
        """The Cookie header, with stand-ins, of a browser that holds the whole login."""
        cookies = sorted((c for c in self._fitting(request) if c.partition is None), key=lambda c: -len(c.path))
        return format_cookies((c.name, self.jar.present(c, self.watchlist(request.origin)).value) for c in cookies)

    def swap_cookies(self, request: HttpRequest, *, has_token: bool = False) -> CookieSwap:
        origin, rewritten = request.origin, {}
        if self._has_tokens():
            pairs, stored = parse_cookies(request.headers), self._fitting(request)
            rewritten = rewritten_cookies(
                pairs, stored, self.jar, self.own_jar, lambda text: self.resolve(text, origin)
            )
        signed_in, has_key = self.takes_login(origin), bool(self.keys_for(origin))
        return CookieSwap(
            request, self.jar, self.own_jar, rewritten, signed_in=signed_in, known_only=has_key, has_token=has_token
        )

    def swap(self, asked: HttpRequest) -> Sent:
        self.budget.check()
        sign_in = self.store.read().version.sign_in
        request, tokens = self.with_tokens(asked)
        cookies = self.swap_cookies(asked, has_token=any(token.jar is self.token_jar for _, token in tokens))
        watchlist = self.watchlist(asked.origin)
        # Another process may rotate a value between any two reads of the store: watch exactly what is sent.
        cookies.watch(watchlist)
        for spot, token in tokens:
            self.watch(token, spot, asked.origin)
        if keys := self.keys_for(asked.origin):
            swapped = [spot.place.field.partition(" ")[0] for spot, _ in tokens if spot.place.kind == "header"]
            request = with_keys(request, keys, swapped)
        headers = _with(request.headers, "cookie", format_cookies(cookies.pairs))
        part = None
        if watchlist:
            part = Range.parse(headers.get("range"), watchlist.reach) if request.method == "GET" else None
            headers = without_charset_wishes(headers).without("request-range")
            headers = _with(headers, "range", part.widened() if part else "")
        headers = _with(headers, "accept-encoding", "identity" if part else accept_encoding(headers))
        return Sent(replace(request, headers=headers), cookies, tokens, part, sign_in)

    def receive(self, sent: Sent, headers: Headers, on_hit: OnHit, *, renews: bool = False) -> Headers:
        """Capture a response's cookies, and scrub its headers."""
        lines = sent.cookies.receive(headers, self._watchlists[sent.request.origin], renews=renews)
        return self.scrub_headers(sent.request.origin, headers.replacing("set-cookie", *lines), on_hit)

    def scrub_headers(self, origin: Origin, headers: Headers, on_hit: OnHit) -> Headers:
        watchlist = self.watchlist(origin)
        block = "\0".join(text for field in headers for text in field).encode("latin-1")
        if watchlist.scrub(block, on_hit) == block:
            return headers

        def scrub(text: str) -> str:
            return watchlist.scrub(text.encode("latin-1")).decode("latin-1")

        return Headers((scrub(name), scrub(value)) for name, value in headers)


def _with(headers: Headers, name: str, value: str) -> Headers:
    """An empty value removes the header."""
    return headers.replacing(name, value) if value else headers.without(name)
