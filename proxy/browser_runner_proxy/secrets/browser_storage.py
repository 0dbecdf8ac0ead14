"""The storageState that goes into the container, and what is believed of the one that comes back."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from browser_runner_proxy.http import Origin
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.oauth.grants import REFRESH, role_in_grant
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.store import Snapshot, Version, storage_key
from browser_runner_proxy.secrets.values.classify import Value, replacing
from browser_runner_proxy.secrets.values.leaves import MAX_DEPTH, Leaf, Path, map_storage, map_strings

MAX_TOKENS = 1000
MAX_TOKEN_TEXT = 512 * 1024
# What reading a state of the wrong shape raises.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class BrowserStorage:
    def __init__(self, secrets: RunSecrets) -> None:
        self._secrets = secrets
        self._given: dict[Origin, OriginStorage] = {}
        self._version: Version = secrets.store.read().version

    def state(self, *, as_signed_in: bool) -> dict[str, Any]:
        """Each secret is replaced in its place, and then any copy of one, whatever that is stored under."""
        with self._secrets.store:
            jar, token_jar, now = self._secrets.jar, self._secrets.token_jar, time.time()
            self._version, login = jar.sync(), self._secrets.login
            copies = Watchlist(self._secrets.log_mask.add)
            for name, grant in token_jar.grants().items():
                token_jar.watch(name, grant, copies)
            for cookie in login.cookies:
                jar.watch(cookie, copies)
            cookies = tuple(jar.give(cookie, copies) for cookie in login.cookies if not cookie.expired(now))
            origins, tokens = login.origins, token_jar.stored().in_storage
            if as_signed_in and login.first_origins is not None:
                origins = login.first_origins
                tokens = [v for storage in origins for v in token_jar.classifier.of_storage(storage) if v.shielded]
            rewrite, items = replacing(tokens, token_jar.shown_value), {value.leaf.path[:3] for value in tokens}
            shown = (map_storage(storage, rewrite, items.__contains__) for storage in origins)
            self._given = {storage.origin: map_strings(storage, copies.scrub_text) for storage in shown}
        return Login((), cookies, tuple(self._given.values())).to_storage_state()

    def save(self, state: Mapping[str, Any]) -> None:
        """Store each origin's storage. Cookies are never taken. Raises ValueError if any of it is not saved."""
        classifier = self._secrets.token_jar.classifier
        try:
            claimed = [_checked(OriginStorage.from_playwright(entry)) for entry in state["origins"]]
            tokens = [v.leaf.text for storage in claimed for v in classifier.of_storage(storage) if v.is_credential]
        except _MALFORMED:
            raise ValueError("it came back in a form that cannot be read, and was not saved") from None
        # Each later run would have to watch them all.
        if len(tokens) > MAX_TOKENS or sum(map(len, tokens)) > MAX_TOKEN_TEXT:
            raise ValueError("it holds too many tokens, and was not saved")
        unsaved: dict[Origin, str] = {}
        for storage in claimed:
            given = self._given.get(storage.origin)
            if self._secrets.takes_login(storage.origin) and storage != given:
                self._secrets.store.update(partial(self._saved, storage, partial(unsaved.__setitem__, storage.origin)))
        if unsaved:
            raise ValueError("; ".join(f"at {origin}, {why}" for origin, why in unsaved.items()))

    def _saved(self, claimed: OriginStorage, refuse: Callable[[str], None], snapshot: Snapshot) -> Snapshot:
        key, login, jar = storage_key(claimed.origin), snapshot.login, self._secrets.token_jar
        if not snapshot.unchanged_since(key, self._version):
            refuse("another run has saved, or a person has signed in, since this run began")
            return snapshot
        origins = {storage.origin: storage for storage in login.origins}
        stored = origins.get(claimed.origin, OriginStorage(claimed.origin))
        tokens = jar.stored(snapshot)
        held = {value.leaf.path: value for value in tokens.in_storage if value.leaf.path[0] == str(claimed.origin)}
        opaque = {tokens.slots[value.leaf.text]: value for value in held.values() if not value.is_credential}
        placed: dict[Path, Value] = {}

        def real(leaf: Leaf) -> str:
            """A credential's leaf keeps it, whatever is claimed. Another value follows its stand-in within its item."""
            slot = jar.slot_of(leaf.text)
            value = held.get(leaf.path)
            if not (value and value.is_credential and leaf.text):
                value = opaque.get(slot) if slot else None
            if value is None or value.leaf.path[:3] != leaf.path[:3]:
                return leaf.text
            placed[leaf.path] = value
            return value.leaf.text

        restored = map_storage(claimed, real)
        after = {
            value.leaf.path: value
            for value in jar.classifier.of_storage(restored)
            if value.shielded or not value.leaf.is_divided
        }
        kept = {path for path, value in placed.items() if path in after and _is_as_safe(after[path], value)}
        given = self._given.get(claimed.origin, stored)
        # Only open tabs have sessionStorage, so a state without any says nothing of it.
        session = _merged(
            stored.session_storage, given.session_storage, claimed.session_storage, restored.session_storage
        )
        wanted = [
            path for path, value in held.items() if value.is_credential and (session or path[1] != "sessionStorage")
        ]
        # A page that has dropped its tokens has signed out. Its storage must not replace a good login.
        if not kept.issuperset([*placed, *wanted]):
            refuse("the page has dropped or renamed the login's tokens")
            return snapshot
        # If the site refused a refresh token of the job's, the next run would take the login for ended.
        if any(role_in_grant(value) == REFRESH and value.shielded for path, value in after.items() if path not in held):
            refuse("it holds a refresh token that is not the login's")
            return snapshot
        local = _merged(stored.local_storage, given.local_storage, claimed.local_storage, restored.local_storage)
        restored = replace(restored, local_storage=local, session_storage=session or stored.session_storage)
        self._note_dead(self._secrets.index.names_in(json.dumps(restored.to_playwright()).encode()))
        origins[claimed.origin] = restored
        first = login.origins if login.first_origins is None else login.first_origins
        return snapshot.advanced(replace(login, origins=tuple(origins.values()), first_origins=first), key)

    def _note_dead(self, names: Iterable[str]) -> None:
        for name in names:
            self._secrets.notices.dead_stand_in_saved(name)


def _is_as_safe(after: Value, before: Value) -> bool:
    """A job must not be able to change what stands around a secret so that the next run is shown it."""
    same_kind = not before.is_credential or after.leaf.label == before.leaf.label
    return after.shielded >= before.shielded and after.scrubbed >= before.scrubbed and same_kind


def _merged(
    stored: Mapping[str, str], given: Mapping[str, str], claimed: Mapping[str, str], restored: Mapping[str, str]
) -> dict[str, str]:
    """An item that the run has not changed stays as it is stored, with any copies of secrets in it."""
    return {
        name: stored.get(name, text) if claimed[name] == given.get(name) else text for name, text in restored.items()
    }


def _checked(storage: OriginStorage) -> OriginStorage:
    """What is saved must not be able to break the runs that read it later."""
    items = (*storage.local_storage.items(), *storage.session_storage.items())
    if not all(isinstance(text, str) for item in items for text in item):
        raise TypeError
    _check_depth(storage.to_playwright(), MAX_DEPTH)
    return storage


def _check_depth(node: object, room: int) -> None:
    if room < 0:
        raise RecursionError
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _check_depth(child, room - 1)
