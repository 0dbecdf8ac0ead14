"""One run's view of the cookies in a store."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from browser_runner_proxy.secrets.budget import Budget, size_of
from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey, domain_matches, domains_of, path_matches
from browser_runner_proxy.secrets.oauth.token_jar import TokenJar
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.stand_ins import StandInIndex, StandIns
from browser_runner_proxy.secrets.store import Version
from browser_runner_proxy.secrets.values.classify import Value


class _Index(NamedTuple):
    by_domain: dict[str, list[Cookie]]
    by_name: dict[str, list[Cookie]]


class Jar:
    """An HttpOnly cookie has one stand-in, which is kept here. The secrets in any other are those of `tokens`."""

    def __init__(self, tokens: TokenJar, index: StandInIndex, budget: Budget) -> None:
        self.store, self.tokens = tokens.store, tokens
        self._budget = budget
        self._stand_ins = StandIns[CookieKey](index)
        # By domain: each cookie as it was stored, and as it was shown, when this run's browser was last given it.
        self._given: defaultdict[str, dict[CookieKey, tuple[Cookie, Cookie]]] = defaultdict(dict)
        # By name and value in the browser: the cookies with stand-ins inside them.
        self._altered: dict[tuple[str, str], CookieKey] = {}
        self._snapshot = self.store.read()
        self._index: _Index | None = None

    def sync(self) -> Version:
        """Catch up with the store. The other methods answer as of the last call."""
        snapshot = self.store.read()
        if snapshot.login.cookies is not self._snapshot.login.cookies:
            self._index = None
        self._snapshot = snapshot
        return snapshot.version

    def _indexed(self) -> _Index:
        if self._index is None:
            self._index = _Index({}, {})
            for cookie in self._snapshot.login.cookies:
                self._index.by_domain.setdefault(cookie.domain, []).append(cookie)
                self._index.by_name.setdefault(cookie.name, []).append(cookie)
        return self._index

    def for_host(self, host: str) -> dict[CookieKey, Cookie]:
        cookies = (cookie for domain in domains_of(host) for cookie in self._indexed().by_domain.get(domain, ()))
        return {cookie.key: cookie for cookie in cookies if cookie.matches_host(host)}

    def has_secure_rival(self, new: Cookie, now: float) -> bool:
        """Whether the cookie would replace or shadow a Secure one, which a response in clear text may not do."""
        return any(
            old.secure
            and not old.expired(now)
            and (domain_matches(old.domain, new.domain) or domain_matches(new.domain, old.domain))
            and path_matches(new.path, old.path)
            for old in self._indexed().by_name.get(new.name, ())
        )

    def _whole(self, cookie: Cookie) -> Value | None:
        self.tokens.stored(self._snapshot)
        return self.tokens.classifier.whole_cookie(cookie)

    def values_in(self, cookie: Cookie) -> list[Value]:
        """The tokens in a stored cookie that scripts can read, or in the value that it is a chunk of."""
        by_item, scope = self.tokens.stored(self._snapshot).by_cookie, cookie.key.domain + cookie.path
        whole, _, number = cookie.name.rpartition(".")
        return by_item.get((scope, cookie.name)) or (by_item.get((scope, whole), []) if number.isdigit() else [])

    def shields(self, cookie: Cookie) -> bool:
        """Whether a stored cookie is, or holds, a secret that may be a part of the login."""
        whole = self._whole(cookie)
        return whole.shielded if whole else any(value.is_credential for value in self.values_in(cookie))

    def shown(self, cookie: Cookie) -> Cookie:
        """A stored cookie as the container may see it."""
        if (whole := self._whole(cookie)) is None:
            return self.tokens.shown_cookies(self._snapshot).get(cookie.key, cookie)
        if not (cookie.value and whole.shielded):
            return cookie
        return replace(cookie, value=self._stand_ins.issue(cookie.key, cookie.value, whole.name))

    def watch(self, cookie: Cookie, watchlist: Watchlist) -> None:
        if whole := self._whole(cookie):
            if whole.scrubbed:
                watchlist.add(cookie.value, self.shown(cookie).value)
            return
        is_stored = cookie in self._indexed().by_name.get(cookie.name, ())
        for value in self.values_in(cookie) if is_stored else self.tokens.classifier.of_cookies([cookie]):
            self.tokens.watch_value(value, watchlist)

    def present(self, cookie: Cookie, copies: Watchlist) -> Cookie:
        """A stored cookie with a stand-in for each secret, and for each copy of one."""
        shown = self.shown(cookie)
        value = copies.scrub_text(shown.value)
        if value != cookie.value and self.key_of(cookie.name, value) != cookie.key:
            self._budget.take(size_of(value))
            self._altered[cookie.name, value] = cookie.key
        return replace(shown, value=value)

    def give(self, cookie: Cookie, copies: Watchlist) -> Cookie:
        """Note that the browser is being given the cookie, and return what it gets."""
        if cookie.key not in self._given[cookie.domain]:
            self._budget.take(size_of(cookie.name, cookie.value, cookie.path))
        self._given[cookie.domain][cookie.key] = cookie, self.shown(cookie)
        return self.present(cookie, copies)

    def key_of(self, name: str, value: str) -> CookieKey | None:
        """The cookie that a pair from the browser stands for. A stand-in counts only under its own name."""
        key = self._stand_ins.slot_of(value)
        return key if key and key.name == name else self._altered.get((name, value))

    def take_back(self, cookie: Cookie) -> Cookie:
        """Note that the browser is being told to delete the cookie, and return the deletion."""
        self._given[cookie.domain].pop(cookie.key, None)
        return replace(cookie, value="" if cookie.name else "deleted", expires=0)

    def news(self, host: str) -> tuple[list[Cookie], list[Cookie]]:
        """The host's cookies that were set, and those that were deleted, unknown to this run's browser."""
        current = self.for_host(host)
        given = {key: pair for domain in domains_of(host) for key, pair in self._given.get(domain, {}).items()}
        changed = [
            cookie
            for key, cookie in current.items()
            if key not in given or (given[key][0] != cookie and given[key][1] != self.shown(cookie))
        ]
        return changed, [old for key, (old, _) in given.items() if key not in current and old.matches_host(host)]
