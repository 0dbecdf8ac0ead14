"""The storageState that goes into the container, and what is believed of the one that comes back."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from browser_runner_proxy.http import Origin
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.oauth.find_tokens import Token, map_storage, map_strings, stored_tokens
from browser_runner_proxy.secrets.oauth.token_jar import Slot
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.store import Snapshot, Version

MAX_DEPTH = 100
MAX_TOKENS = 1000
MAX_TOKEN_TEXT = 512 * 1024
# What reading a state of the wrong shape raises.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class BrowserStorage:
    def __init__(self, secrets: RunSecrets) -> None:
        self._secrets = secrets
        self._given: dict[Origin, OriginStorage] = {}
        self._version: Version = secrets.store.read().version

    def state(self) -> dict[str, Any]:
        """Each secret is replaced in its place, and then any copy of one, whatever that is stored under."""
        jar, token_jar, now = self._secrets.jar, self._secrets.token_jar, time.time()
        jar.sync()
        snapshot = self._secrets.store.read()
        login, self._version = snapshot.login, snapshot.version
        copies, slots = Watchlist(self._secrets.log_mask.add), dict[str, Slot]()
        for name, grant in (*snapshot.grants.items(), *token_jar.stored(snapshot).items()):
            token_jar.watch(name, grant, copies)
            for role, value in grant.tokens.items():
                slots.setdefault(value, Slot(name, role))
        for cookie in login.cookies:
            jar.watch(cookie, copies)

        def stand_in(token: Token) -> str:
            return token_jar.stand_ins.issue(slots[token.value], token.value)

        cookies = tuple(jar.give(cookie, copies) for cookie in login.cookies if not cookie.expired(now))
        self._given = {s.origin: map_strings(map_storage(s, stand_in), copies.scrub_text) for s in login.origins}
        return Login((), cookies, tuple(self._given.values())).to_storage_state()

    def save(self, state: Mapping[str, Any]) -> None:
        """Store each origin's localStorage and IndexedDB, unless another run has since. Cookies are never taken."""
        try:
            claimed = [_checked(OriginStorage.from_playwright(entry)) for entry in state["origins"]]
            tokens = [token.value for storage in claimed for token in stored_tokens(storage)]
        except _MALFORMED:
            raise ValueError(
                "the browser's storage came back in a form that cannot be read, and was not saved"
            ) from None
        # Each later run would have to watch them all.
        if len(tokens) > MAX_TOKENS or sum(map(len, tokens)) > MAX_TOKEN_TEXT:
            raise ValueError("the browser's storage holds too many tokens, and was not saved")
        for storage in claimed:
            if self._secrets.takes_login(storage.origin) and storage != self._given.get(storage.origin):
                self._secrets.store.update(partial(self._saved, storage))

    def _saved(self, claimed: OriginStorage, snapshot: Snapshot) -> Snapshot:
        key = f"storage of {claimed.origin}"
        if not snapshot.unchanged_since(key, self._version):
            return snapshot
        origins = {storage.origin: storage for storage in snapshot.login.origins}
        stored = origins.get(claimed.origin, OriginStorage(claimed.origin))
        tokens = {(token.place, token.role): token.value for token in stored_tokens(stored)}
        # A place that held a token keeps it, whatever is claimed for it, and no other place gets one.
        restored = map_storage(claimed, lambda token: tokens.get((token.place, token.role), token.value))
        given = self._given.get(claimed.origin, stored).local_storage
        untouched = {n: v for n, v in stored.local_storage.items() if claimed.local_storage.get(n, 0) == given.get(n)}
        restored = replace(restored, local_storage={**restored.local_storage, **untouched})
        # A page that has dropped its tokens has signed out. Its storage must not replace a good login.
        if tokens.keys() - {(token.place, token.role) for token in stored_tokens(restored)}:
            return snapshot
        origins[claimed.origin] = restored
        return snapshot.advanced(replace(snapshot.login, origins=tuple(origins.values())), key)

    def revealed(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The state with the real value for each stand-in, wherever pages have put it. Raises ValueError."""
        values = self._values_by_stand_in()
        pattern = re.compile("|".join(map(re.escape, values)) or "(?!)")

        def real(text: str) -> str:
            return pattern.sub(lambda found: values[found[0]], text)

        try:
            cookies = [Cookie.from_playwright(entry) for entry in state["cookies"]]
            origins = [map_strings(OriginStorage.from_playwright(entry), real) for entry in state["origins"]]
            return Login((), tuple(replace(c, value=real(c.value)) for c in cookies), tuple(origins)).to_storage_state()
        except _MALFORMED:
            raise ValueError("the browser's storage came back in a form that cannot be read") from None

    def _values_by_stand_in(self) -> dict[str, str]:
        values = {}
        for jar in (self._secrets.jar, self._secrets.own_jar):
            jar.sync()
            for cookie in jar.store.read().login.cookies:
                if (shown := jar.shown(cookie).value) != cookie.value:
                    values[shown] = cookie.value
        for token_jar in (self._secrets.token_jar, self._secrets.own_token_jar):
            for name, grant in token_jar.grants().items():
                for role, value in grant.tokens.items():
                    values[token_jar.stand_ins.issue(Slot(name, role), value)] = value
        return values


def _checked(storage: OriginStorage) -> OriginStorage:
    """What is saved must not be able to break the runs that read it later."""
    if not all(isinstance(text, str) for item in storage.local_storage.items() for text in item):
        raise TypeError
    _check_depth(storage.to_playwright(), MAX_DEPTH)
    return storage


def _check_depth(node: object, room: int) -> None:
    if room < 0:
        raise RecursionError
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _check_depth(child, room - 1)
    elif isinstance(node, str) and node.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            _check_depth(json.loads(node), room - 1)
