"""One run's view of the cookies in a store."""

from collections import defaultdict
from dataclasses import replace

from browser_runner_proxy.secrets.budget import Budget, size_of
from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey, domain_matches, domains_of, path_matches
from browser_runner_proxy.secrets.cookies.shielding import is_scrubbed, is_shielded
from browser_runner_proxy.secrets.login import reaches
from browser_runner_proxy.secrets.scrubbing.log_mask import LogMask
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.stand_ins import StandIns
from browser_runner_proxy.secrets.store import LoginStore, Version


class Jar:
    def __init__(self, store: LoginStore, log_mask: LogMask, budget: Budget) -> None:
        self.store = store
        self._budget = budget
        self.stand_ins = StandIns[CookieKey](log_mask)
        # By domain: each cookie as this run's browser was last given it.
        self._given: defaultdict[str, dict[CookieKey, Cookie]] = defaultdict(dict)
        # By name and value in the browser: the readable cookies in which a copy of a secret was replaced.
        self._altered: dict[tuple[str, str], CookieKey] = {}
        self._snapshot = store.read()
        self._by_domain: dict[str, list[Cookie]] | None = None

    def sync(self) -> Version:
        """Catch up with the store. The other methods answer as of the last call."""
        snapshot = self.store.read()
        if snapshot.login.cookies is not self._snapshot.login.cookies:
            self._by_domain = None
        self._snapshot = snapshot
        return snapshot.version

    def for_host(self, host: str) -> dict[CookieKey, Cookie]:
        if self._by_domain is None:
            self._by_domain = {}
            for cookie in self._snapshot.login.cookies:
                self._by_domain.setdefault(cookie.domain, []).append(cookie)
        cookies = (cookie for domain in domains_of(host) for cookie in self._by_domain.get(domain, ()))
        return {cookie.key: cookie for cookie in cookies if cookie.matches_host(host)}

    def has_secure_rival(self, new: Cookie, now: float) -> bool:
        """Whether the cookie would replace or shadow a Secure one, which a response in clear text may not do."""
        return any(
            old.secure
            and old.name == new.name
            and not old.expired(now)
            and (domain_matches(old.domain, new.domain) or domain_matches(new.domain, old.domain))
            and path_matches(new.path, old.path)
            for old in self._snapshot.login.cookies
        )

    def shields(self, cookie: Cookie) -> bool:
        """What a site leaves to its scripts is kept from them only where it may stem from a login or a key."""
        login = self._snapshot.login
        if not is_shielded(cookie, login.readable):
            return False
        return cookie.http_only is not False or any(reaches(cookie, site) for site in login.sites)

    def shown(self, cookie: Cookie) -> Cookie:
        """The cookie as the container may see it."""
        if not cookie.value or not self.shields(cookie):
            return cookie
        return replace(cookie, value=self.stand_ins.issue(cookie.key, cookie.value))

    def watch(self, cookie: Cookie, watchlist: Watchlist) -> None:
        if self.shields(cookie) and is_scrubbed(cookie):
            watchlist.add(cookie.value, self.stand_ins.issue(cookie.key, cookie.value))

    def give(self, cookie: Cookie, copies: Watchlist) -> Cookie:
        """Note that the browser is being given the cookie, and return what it gets."""
        if cookie.key not in self._given[cookie.domain]:
            self._budget.take(size_of(cookie.name, cookie.value, cookie.path))
        self._given[cookie.domain][cookie.key] = cookie
        shown = self.shown(cookie)
        if (value := copies.scrub_text(shown.value)) != shown.value:
            if (cookie.name, value) not in self._altered:
                self._budget.take(size_of(value))
            self._altered[cookie.name, value] = cookie.key
        return replace(shown, value=value)

    def key_of(self, name: str, value: str) -> CookieKey | None:
        """The cookie that a pair from the browser stands for. A stand-in counts only under its own name."""
        key = self.stand_ins.slot_of(value)
        return key if key and key.name == name else self._altered.get((name, value))

    def take_back(self, cookie: Cookie) -> Cookie:
        """Note that the browser is being told to delete the cookie, and return the deletion."""
        self._given[cookie.domain].pop(cookie.key, None)
        return replace(cookie, value="" if cookie.name else "deleted", expires=0)

    def news(self, host: str) -> tuple[list[Cookie], list[Cookie]]:
        """The host's cookies that were set, and those that were deleted, unknown to this run's browser."""
        current = self.for_host(host)
        given = {key: cookie for domain in domains_of(host) for key, cookie in self._given.get(domain, {}).items()}
        changed = [
            cookie
            for key, cookie in current.items()
            if key not in given or (given[key] != cookie and self.shown(given[key]) != self.shown(cookie))
        ]
        return changed, [cookie for key, cookie in given.items() if key not in current and cookie.matches_host(host)]
