"""The storageState that goes into the container, and what is believed of the one that comes back."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from browser_runner_proxy.secrets.custody import Custody
from browser_runner_proxy.secrets.grants import REFRESH
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.purse import Slot
from browser_runner_proxy.secrets.scrubber import Watchlist
from browser_runner_proxy.secrets.shielding import is_scrubbed
from browser_runner_proxy.secrets.store import Snapshot, Version
from browser_runner_proxy.secrets.tokens import Token, map_storage, map_strings, stored_tokens
from browser_runner_proxy.web import Origin


class BrowserStorage:
    def __init__(self, custody: Custody) -> None:
        self._custody = custody
        self._given: dict[Origin, OriginStorage] = {}
        self._version: Version = custody.store.read().version

    def state(self) -> dict[str, Any]:
        jar, now = self._custody.jar, time.time()
        jar.sync()
        snapshot = self._custody.store.read()
        login, self._version = snapshot.login, snapshot.version
        live = [cookie for cookie in login.cookies if not cookie.expired(now)]
        copies = {c.value: jar.shown(c).value for c in live if jar.shields(c) and is_scrubbed(c)}
        cookies = tuple(replace(c, value=copies.get(c.value, c.value)) for c in map(jar.give, live))
        self._given = {storage.origin: self._shown(storage, snapshot) for storage in login.origins}
        return Login((), cookies, tuple(self._given.values())).to_storage_state()

    def _shown(self, storage: OriginStorage, snapshot: Snapshot) -> OriginStorage:
        """Each token is replaced, and then any copy of a token or a cookie, whatever it is stored under."""
        watchlist, purse, jar = Watchlist(), self._custody.purse, self._custody.jar
        slots: dict[str, Slot] = {}
        for name, grant in (*snapshot.grants.items(), *purse.stored(snapshot).items()):
            purse.watch(name, grant, watchlist)
            for role, value in grant.tokens.items():
                slots.setdefault(value, Slot(name, role))
        storage = map_storage(storage, lambda token: purse.stand_ins.issue(slots[token.value], token.value))
        for cookie in snapshot.login.cookies:
            if cookie.matches_host(storage.origin.host):
                jar.watch(cookie, watchlist)
        return map_strings(storage, watchlist.scrub_text)

    def save(self, state: Mapping[str, Any]) -> None:
        """Store each origin's localStorage and IndexedDB, unless another run has since. Cookies are never taken."""
        try:
            claimed = [_checked(OriginStorage.from_playwright(entry)) for entry in state["origins"]]
            for storage in claimed:
                stored_tokens(storage)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise ValueError(
                "the browser's storage came back in a form that cannot be read, and was not saved"
            ) from None
        for storage in claimed:
            if self._custody.takes_login(storage.origin) and storage != self._given.get(storage.origin):
                self._custody.store.update(partial(self._saved, storage))

    def _saved(self, claimed: OriginStorage, snapshot: Snapshot) -> Snapshot:
        key = f"storage of {claimed.origin}"
        if not snapshot.unchanged_since(key, self._version):
            return snapshot
        origins = {storage.origin: storage for storage in snapshot.login.origins}
        stored = origins.get(claimed.origin, OriginStorage(claimed.origin))
        tokens = stored_tokens(stored)
        restored = map_storage(claimed, lambda token: self._real(token, tokens, snapshot))
        given = self._given.get(claimed.origin, stored).local_storage
        untouched = {n: v for n, v in stored.local_storage.items() if claimed.local_storage.get(n, 0) == given.get(n)}
        restored = replace(restored, local_storage={**restored.local_storage, **untouched})
        # A page that has dropped its tokens has signed out. Its storage must not replace a good login.
        if not self._keeps_tokens(tokens, stored_tokens(restored)):
            return snapshot
        origins[claimed.origin] = restored
        saved = snapshot.advanced(replace(snapshot.login, origins=tuple(origins.values())), key)
        return replace(saved, grants={n: g for n, g in saved.grants.items() if not self._is_replaced(n, saved)})

    def _real(self, token: Token, stored: list[Token], snapshot: Snapshot) -> str:
        """Only a place that held a token gets a real value, and the next run shields it there again.

        It keeps its own token, whatever is claimed for it, unless the login's endpoint gave this run a new grant.
        """
        old = next((old for old in stored if (old.place, old.role) == (token.place, token.role)), None)
        if old is None:
            return token.value
        purse = self._custody.own_purse
        slot = purse.stand_ins.slot_of(token.value)
        if slot and (slot.role == REFRESH) == (token.role == REFRESH):
            grant = purse.grant(slot.grant)
            if grant.endpoint == snapshot.login.token_endpoint:
                return grant.tokens[slot.role]
        return old.value

    @staticmethod
    def _keeps_tokens(before: list[Token], after: list[Token]) -> bool:
        return {(token.place, token.role) for token in before} <= {(token.place, token.role) for token in after}

    def _is_replaced(self, name: str, snapshot: Snapshot) -> bool:
        stored = self._custody.purse.stored(snapshot).get(name)
        return stored is not None and stored.tokens.get(REFRESH) != snapshot.grants[name].tokens.get(REFRESH)


def _checked(storage: OriginStorage) -> OriginStorage:
    if not all(isinstance(text, str) for item in storage.local_storage.items() for text in item):
        raise TypeError
    return storage
