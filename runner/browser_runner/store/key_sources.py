"""Where the key comes from: RUNNER_KEY, RUNNER_KEY_FILE, the OS keyring, or a private file.

The database records the id of the first key that it meets and accepts no other. A key is made only for a
database that has none, and a stored key is never written over.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from browser_runner.errors import InputError
from browser_runner.settings import APP_NAME, Settings, own_key_file
from browser_runner.store.connection import Connection
from browser_runner.store.folders import create_key_file, locked, private_folder
from browser_runner.store.keys import Keys, KeyUnavailable, new_key
from browser_runner.terminal import say

_KEYRING = "the OS keyring"
_KEYRING_ENTRY = (APP_NAME, "vault key")


class _Found(NamedTuple):
    keys: Keys
    source: str


def find_keys(store: Connection) -> Keys:
    given = _given(store.settings)
    if store.meta("key") is None:
        first = given or _own_or_new()
        store.execute("INSERT INTO meta VALUES ('key', ?) ON CONFLICT DO NOTHING", f"{first.keys.id} {first.source}")
    key_id, _, source = (store.meta("key") or "").partition(" ")
    for found in [given] if given else _own():
        if found.keys.id == key_id:
            return found.keys
    problem = f"The key in {given.source} is the wrong one" if given else "Cannot find the key"
    raise KeyUnavailable(
        f"{problem} for {store.location}, which was sealed with a key from {source}. Nothing was changed.\n"
        f"{'Unlock the keyring, or give' if source == _KEYRING else 'Give'} that key in RUNNER_KEY or RUNNER_KEY_FILE. "
        "If it is lost, `runner key --forget` deletes what it sealed, so that you can start again."
    )


def _given(settings: Settings) -> _Found | None:
    if settings.key:
        return _parse(settings.key, "RUNNER_KEY")
    if settings.key_file:
        return _read(settings.key_file, f"RUNNER_KEY_FILE ({settings.key_file})")
    return None


def _own() -> Iterator[_Found]:
    """The user's keys. The file comes first: it exists only where the keyring failed, and spares its import."""
    if os.path.lexists(path := own_key_file()):
        yield _read(path, str(path))
    if text := _keyring_key():
        yield _parse(text, _KEYRING)


def _own_or_new() -> _Found:
    path = own_key_file()
    if os.path.lexists(path):
        return _read(path, str(path))
    try:
        with locked(private_folder(path.parent)):
            if os.path.lexists(path):
                return _read(path, str(path))
            if text := _keyring_key():
                return _parse(text, _KEYRING)
            if text := _keyring_key(create=True):
                _say_new_key(f"{_KEYRING}, under {APP_NAME}")
                return _parse(text, _KEYRING)
            create_key_file(path, new_key())
            _say_new_key(str(path))
    except OSError as error:
        raise KeyUnavailable(f"Cannot keep a new key in {path}: {error.strerror}. Set RUNNER_KEY instead.") from None
    return _read(path, str(path))


def _say_new_key(place: str) -> None:
    say(f"runner: made a new key, and put it in {place}. Stored logins cannot be opened without it.")


def _keyring_key(*, create: bool = False) -> str | None:
    import keyring

    try:
        if create and keyring.get_password(*_KEYRING_ENTRY) is None:
            keyring.set_password(*_KEYRING_ENTRY, new_key())
        return keyring.get_password(*_KEYRING_ENTRY)  # Read back: some backends store nothing, silently.
    except Exception:  # An absent or locked keyring raises whatever its backend does.
        return None


def _read(path: Path, source: str) -> _Found:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _parse(file.read(1024), source)
    except OSError as error:
        raise InputError(f"Cannot read the key in {source}: {error.strerror}.") from None


def _parse(text: str, source: str) -> _Found:
    try:
        return _Found(Keys.parse(text), source)
    except ValueError:
        raise InputError(
            f"{source} does not hold a key. A key is 32 random bytes as one line of base64 or hex, in UTF-8; "
            "`runner key` prints a new one."
        ) from None
