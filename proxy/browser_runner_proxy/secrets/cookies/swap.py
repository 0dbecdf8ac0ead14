"""The cookies of one request and its response.

The browser chooses which cookies a request carries, so SameSite, partitions and `credentials: "omit"` work as ever.
Here it is checked that each may go there. A response changes the shared login only if its request carried that login,
and no rival to it: the job may have an account of its own at the site.
"""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey, is_secure
from browser_runner_proxy.secrets.cookies.headers import (
    format_cookies,
    format_set_cookie,
    parse_cookies,
    parse_set_cookies,
)
from browser_runner_proxy.secrets.cookies.jar import Jar
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.values.guesses import is_anti_csrf

_STRICTNESS = {"None": 0, "Lax": 1, None: 1, "Strict": 2}
_NAME = re.compile(r"(?:^|(?<=[\s,]))([^\s,=]++)\s*+=")


def is_navigation(request: HttpRequest) -> bool:
    """Whether a tab is loading a page. Chromium sends Sec-Fetch headers to secure origins only."""
    if destination := request.headers.get("sec-fetch-dest"):
        return destination == "document"
    return request.headers.get("upgrade-insecure-requests") == "1"


class Rewritten(NamedTuple):
    """A cookie that a script wrote with stand-ins in it. `keys` are the login's cookies that it stands for."""

    value: str
    keys: tuple[CookieKey, ...]


class CookieSwap:
    """`login` is the shared jar, and `own` has what sites have set for this run alone.

    Unless `signed_in`, the origin is not one that the login may go to. With `known_only`, a cookie that is in
    neither jar is left out, and named in `unknown`. `has_token` says that the request carries the login's access
    token. `rewritten` has the real values of cookies that scripts wrote, by the pair that the browser sent.
    """

    def __init__(
        self,
        request: HttpRequest,
        login: Jar,
        own: Jar,
        rewritten: Mapping[tuple[str, str], Rewritten],
        *,
        signed_in: bool,
        known_only: bool,
        has_token: bool,
    ) -> None:
        self._has_token, self._rewritten = has_token, rewritten
        # The login's own cookies, as a script has changed them.
        self._changed: set[tuple[str, str]] = set()
        self._request, self._login, self._own, self._signed_in = request, login, own, signed_in
        self._seen = {jar: jar.sync() for jar in (login, own)}
        self._fitting = {login: self._fitting_in(login) if signed_in else {}, own: self._fitting_in(own)}
        self._carried: dict[Jar, dict[CookieKey, Cookie]] = {login: {}, own: {}}
        self._presented = parse_cookies(request.headers)
        self.pairs = [real for pair in self._presented if (real := self._swap(*pair))]
        self._reach = self._browser_reach()
        if signed_in:
            self._add_news()
        self.unknown: list[str] = []
        if known_only:
            known = _pairs(cookie for cookies in self._fitting.values() for cookie in cookies.values())
            known |= self._changed
            self.unknown = [name for name, value in self.pairs if (name, value) not in known]
            self.pairs = [pair for pair in self.pairs if pair in known]
        self._secrets = {key: c for key, c in self._fitting[login].items() if c.value and login.shields(c)}
        self.dropped_rivals = self._drop_rivals()
        # Some servers read an open quote on through the cookies after it, and would take them for its value.
        swapped = _pairs(cookie for cookies in self._carried.values() for cookie in cookies.values())
        swapped |= {(name, cookie.value) for (name, _), cookie in rewritten.items()}
        self.pairs.sort(key=lambda pair: bool(swapped) and pair not in swapped and '"' in "".join(pair))

    @property
    def speaks_for_login(self) -> bool:
        """Whether the request carries secrets of the login, and no other value in the place of one."""
        return bool(self._carried[self._login]) and not self._rivals(self._secrets.values())

    @property
    def carries_login(self) -> bool:
        return self._has_token or not self._secrets.keys().isdisjoint(self._carried[self._login])

    @property
    def lacks_login(self) -> bool:
        """Whether the login has cookies for this request, and the browser sent it without them."""
        return not self._signed_in or (bool(self._secrets) and not self.carries_login)

    @property
    def carried(self) -> list[CookieKey]:
        return list(self._carried[self._login])

    def _rivals(self, secrets: Iterable[Cookie]) -> set[tuple[str, str]]:
        """The pairs that a server could take for one of these cookies, but that are not the login's."""
        names = {_as_read(cookie.name) for cookie in secrets}
        others = set(self.pairs) - _pairs(self._fitting[self._login].values()) - self._changed if names else set()
        return {pair for pair in others if names & {_as_read(pair[0]), *map(_as_read, _names_in(pair))}}

    def _drop_rivals(self) -> list[str]:
        """Beside a secret, its name takes no other value. Nor does an HttpOnly one's, unless the site set that.

        Returns the names of the cookies that were dropped.
        """
        rivals = self._rivals(self._carried[self._login].values())
        made_up = self._rivals(c for c in self._secrets.values() if c.http_only)
        rivals |= made_up - _pairs(self._carried[self._own].values())
        self.pairs = [pair for pair in self.pairs if pair not in rivals]
        return sorted(name for name, _ in rivals)

    def watch(self, watchlist: Watchlist) -> None:
        for jar, cookies in self._carried.items():
            for cookie in cookies.values():
                jar.watch(cookie, watchlist)

    def _fitting_in(self, jar: Jar) -> dict[CookieKey, Cookie]:
        request, now = self._request, time.time()
        cookies = jar.for_host(request.origin.host)
        return {key: cookie for key, cookie in cookies.items() if cookie.fits(request.origin, request.path, now)}

    def _swap(self, name: str, value: str) -> tuple[str, str] | None:
        if (written := self._rewritten.get((name, value))) and not _hides_another(name, written.value):
            fitting = self._fitting[self._login]
            self._carried[self._login] |= {key: fitting[key] for key in written.keys if key in fitting}
            self._changed |= {(name, written.value)} if written.keys else set()
            return name, written.value
        for jar, fitting in self._fitting.items():
            if key := jar.key_of(name, value):
                if key not in fitting:
                    return None
                self._carried[jar][key] = fitting[key]
                return name, fitting[key].value
        return name, value

    def _browser_reach(self) -> int:
        """The strictest SameSite that the browser has shown it would send here, or -1 if it may be sending none."""
        site, navigates = self._request.headers.get("sec-fetch-site"), is_navigation(self._request)
        if site in ("same-origin", "same-site", "none") and not self._is_cross_site and (navigates or self._presented):
            return _STRICTNESS["Strict"]
        shown = [_STRICTNESS[c.same_site] for cookies in self._carried.values() for c in cookies.values()]
        return max([*shown, _STRICTNESS["Lax"] if navigates and self._request.method == "GET" else -1])

    def _may_pass_on(self, cookie: Cookie) -> bool:
        # A page's forms hold the anti-CSRF token that it was loaded with, so that changes only between pages.
        if is_anti_csrf(cookie.name) and not (is_navigation(self._request) and self._request.method == "GET"):
            return False
        reachable = is_secure(self._request.origin) or not cookie.secure
        return reachable and cookie.partition is None and _STRICTNESS[cookie.same_site] <= self._reach

    def _add_news(self) -> None:
        """Send what the browser would have sent, had it been the one to hear from the site."""
        changed, gone = self._login.news(self._request.origin.host)
        fitting, carried = self._fitting[self._login], self._carried[self._login]
        added = [c for c in changed if c.key in fitting and c.key not in carried and self._may_pass_on(c)]
        names = {cookie.name for cookie in added}
        stale = _pairs(cookie for cookie in gone if self._may_pass_on(cookie))
        kept = self._changed | _pairs(carried.values()) | (_pairs(fitting.values()) - _pairs(added))
        self.pairs = [pair for pair in self.pairs if pair in kept or (pair[0] not in names and pair not in stale)]
        self.pairs += [(cookie.name, cookie.value) for cookie in added]
        if added:
            # Of two cookies with one name, servers take the first, and browsers send the longer path first.
            lengths = {(c.name, c.value): len(c.path) for jar in self._fitting.values() for c in jar.values()}
            self.pairs.sort(key=lambda pair: -lengths.get(pair, 1))
        carried |= {cookie.key: cookie for cookie in added if self._login.shields(cookie)}

    def capture(self, headers: Headers, watchlist: Watchlist, *, renews: bool = False) -> list[tuple[Jar, Cookie]]:
        """Store a response's cookies, and return each with its jar.

        With `renews`, the request is the way back from the login's single sign-on.
        """
        now = time.time()
        cookies = [self._in_its_partition(cookie) for cookie in parse_set_cookies(headers, self._request, now)]
        jars = [self._login if renews and self._signed_in else self._jar_for(cookie) for cookie in cookies]
        stored = []
        for jar in (self._login, self._own):
            received = [cookie for cookie, its in zip(cookies, jars, strict=True) if its is jar]
            stored += [(jar, cookie) for cookie in self._store(jar, received, watchlist, now)]
        return stored

    def receive(self, headers: Headers, watchlist: Watchlist, *, renews: bool = False) -> list[str]:
        """Store a response's cookies, and return the Set-Cookie lines for the browser."""
        request, now = self._request, time.time()
        captured = self.capture(headers, watchlist, renews=renews)
        # The browser hears what the jar holds now, which is not what this response said if a newer one came first.
        held = {jar: jar.for_host(request.origin.host) for jar in {jar for jar, _ in captured}}
        told = {
            c.key: jar.give(held[jar][c.key], watchlist) if c.key in held[jar] else jar.take_back(c)
            for jar, c in captured
        }
        if self._signed_in:
            (changed, gone), give = self._login.news(request.origin.host), self._login.give
            told |= {c.key: give(c, watchlist) for c in changed if c.key not in told and self._may_pass_on(c)}
            told |= {c.key: self._login.take_back(c) for c in gone if c.key not in told and self._may_pass_on(c)}
        return [format_set_cookie(cookie, now) for cookie in told.values()]

    def _in_its_partition(self, cookie: Cookie) -> Cookie:
        if cookie.partition is not None:
            for key in (key for carried in self._carried.values() for key in carried):
                if key.partition is not None and key[:3] == cookie.key[:3]:
                    return replace(cookie, partition=key.partition, cross_site=key.cross_site)
        return cookie

    def _jar_for(self, cookie: Cookie) -> Jar:
        """A site answers a request that lacks the login with a visitor's cookie, which must not replace the login."""
        carried = self._carried[self._login]
        if self._is_third_party() and cookie.same_site != "None":
            return self._own  # A browser would ignore it, so other runs must not be given it.
        if cookie.key in carried:
            return self._login
        left_out = [c for key, c in self._secrets.items() if key not in carried]
        if not self._signed_in or cookie.key in self._carried[self._own] or cookie.key in self._secrets:
            return self._own
        if carried or self._has_token:
            # Scripts overwrite and delete their own cookies, and a partition's are not sent from another.
            is_whole = all(c.http_only is False or c.partition for c in left_out)
            return self._login if is_whole else self._own
        held = self._login.for_host(self._request.origin.host).values()
        displaces = any(c.name == cookie.name and c.value and self._login.shields(c) for c in held)
        return self._own if left_out or displaces else self._login

    @property
    def _is_cross_site(self) -> bool:
        """A frame's request to its own site also is, below another site's page (RFC 6265bis, section 5.2.1).

        Sec-Fetch-Site does not show that. Chromium sends Sec-Fetch-Storage-Access only with such requests.
        """
        headers = self._request.headers
        return headers.get("sec-fetch-site") == "cross-site" or headers.get("sec-fetch-storage-access") is not None

    def _is_third_party(self) -> bool:
        """Whether a page on another site made the request, and the browser has kept SameSite cookies out of it."""
        return self._is_cross_site and not is_navigation(self._request) and self._reach < _STRICTNESS["Lax"]

    def _store(self, jar: Jar, cookies: list[Cookie], watchlist: Watchlist, now: float) -> list[Cookie]:
        jar.sync()
        if not cookies:
            return []
        before = jar.for_host(self._request.origin.host)
        cookies = [_still_whole(jar, cookie, before.get(cookie.key)) for cookie in cookies]
        kept = [c for c in cookies if is_secure(self._request.origin) or not jar.has_secure_rival(c, now)]
        jar.store.update(lambda snapshot: snapshot.with_cookies(kept, self._seen[jar], now))
        jar.sync()
        # Only now, so that a rotation is stored even if there is no room left to watch it.
        for cookie in cookies:
            jar.watch(cookie, watchlist)
        return kept


def _pairs(cookies: Iterable[Cookie]) -> set[tuple[str, str]]:
    return {(cookie.name, cookie.value) for cookie in cookies}


def _names_in(pair: tuple[str, str]) -> list[str]:
    """Some servers also end a cookie at a comma or a space."""
    return _NAME.findall(format_cookies([pair]))


def _hides_another(name: str, value: str) -> bool:
    """Whether some server would read a part of the value, and so a secret in it, as another cookie."""
    return ";" in value or len(_names_in((name, value))) > 1


def _as_read(name: str) -> str:
    """Some servers decode a cookie's name, ignore its case, or turn its dots and spaces into underscores."""
    return re.sub(r"[. \[]", "_", unquote(name).strip().lower())


def _still_whole(jar: Jar, cookie: Cookie, before: Cookie | None) -> Cookie:
    """A secret does not become readable because one Set-Cookie leaves out HttpOnly."""
    if before and before.http_only is not False and jar.shields(before) and not cookie.http_only:
        return replace(cookie, http_only=before.http_only)
    return cookie
