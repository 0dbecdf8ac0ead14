"""The files of the sessions' caches: a folder for each session, and in it a sealed file for each entry."""

import hashlib
import hmac
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from browser_runner.store.folders import private_folder
from browser_runner.store.keys import Damaged, Keys

MAX_CACHE = 512 * 1024 * 1024
_FOLDER = "cache"
# A change of format makes older entries misses.
_PURPOSE = "cache 1"
_BLOCK = 4096


class SessionCacheFiles:
    """`epoch` names the session. Runs share entries only if their `context` is the same."""

    def __init__(self, home: Path, keys: Keys, epoch: str, context: str) -> None:
        self._folder = private_folder(private_folder(home / _FOLDER) / _folder_name(epoch))
        self._keys = keys
        self._identity = (epoch, context)
        self._room = 0

    def read(self, key: str) -> bytes | None:
        try:
            path = self._path(key)
            data = self._keys.unseal(_PURPOSE, [*self._identity, key], path.read_bytes())
            path.touch(0o600)
        except (OSError, Damaged):
            return None
        return data

    def write(self, key: str, data: bytes) -> None:
        sealed = self._keys.seal(_PURPOSE, [*self._identity, key], data)
        # The folder is never made again here, so a revoked session's stays gone.
        with suppress(OSError):
            self._make_room(len(sealed) + _BLOCK)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete_on_close=False) as file:
                file.write(sealed)
                file.close()
                Path(file.name).replace(self._path(key))

    def delete(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def _path(self, key: str) -> Path:
        message = repr((*self._identity, key)).encode()
        return self._folder / hmac.digest(self._keys.derive("cache names"), message, "sha256").hex()

    def _make_room(self, size: int) -> None:
        """Delete the files that were used longest ago. Each listing frees a quarter of the cap, so few are needed."""
        if self._room < size:
            with os.scandir(self._folder) as found:
                files = sorted((entry.stat().st_mtime, entry.stat().st_size, entry.path) for entry in found)
            total = sum(length + _BLOCK for _, length, _ in files)
            for _, length, path in files:
                if total <= MAX_CACHE * 3 // 4:
                    break
                Path(path).unlink(missing_ok=True)
                total -= length + _BLOCK
            self._room = MAX_CACHE // 4
        self._room -= size


def remove_caches(home: Path, *, keep: Iterable[str] = ()) -> int:
    """Delete the cache of each session whose epoch is not in `keep`. Returns the bytes that this freed."""
    kept, freed = set(map(_folder_name, keep)), 0
    for folder in (home / _FOLDER).glob("*"):
        if folder.name not in kept:
            with suppress(OSError):
                freed += sum(file.stat().st_size for file in folder.iterdir())
            shutil.rmtree(folder, ignore_errors=True)
    return freed


def _folder_name(epoch: str) -> str:
    # A shared database must not be able to name a path.
    return hashlib.sha256(epoch.encode()).hexdigest()[:32]
