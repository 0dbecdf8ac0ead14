"""A copy of a live cookie database that holds only the granted sites' rows.

The person's own files are read as bytes and never opened by SQLite, which would take locks that their browser needs.
"""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.sessions.importers.fields import CHROMIUM_EPOCH, unix_time

MAX_BYTES = 256 * 2**20
_SUFFIXES = ("", "-journal", "-wal")
_ATTEMPTS = 20


@dataclass(frozen=True, slots=True)
class CookieRow:
    domain: str
    name: str
    path: str


def copy_cookies(source: Path, target: Path, wanted: Callable[[str], bool]) -> dict[CookieRow, bool]:
    """Write the rows whose domain is `wanted` to `target`. Says of each live one whether it is a session cookie."""
    whole = target.with_name("unfiltered")
    for suffix, data in _snapshot(source).items():
        file = Path(f"{whole}{suffix}")
        file.touch(mode=0o600)
        file.write_bytes(data)
    try:
        _filter(whole, target, wanted)
        return _check(target, wanted)
    except sqlite3.Error as error:
        raise InputError(
            f"{source}: cannot remove the other sites' cookies from a copy ({error}), so no browser was started.\n"
            "Use `runner session login` instead."
        ) from None
    finally:
        for file in whole.parent.glob(f"{whole.name}*"):
            file.unlink()


def _snapshot(source: Path) -> dict[str, bytes]:
    """The database and its journals at one moment: two readings in a row that agree."""
    last = _read(source)
    for attempt in range(_ATTEMPTS):
        time.sleep(0.01 * attempt)
        if (now := _read(source)) == last:
            return now
        last = now
    raise InputError(f"{source} keeps changing. Try again, or close the browser first.")


def _read(source: Path) -> dict[str, bytes]:
    files = {}
    for suffix in _SUFFIXES:
        file = Path(f"{source}{suffix}")
        try:
            if file.stat().st_size > MAX_BYTES:
                raise InputError(f"{file} is over {MAX_BYTES // 2**20} MB, far more than a cookie database holds.")
            files[suffix] = file.read_bytes()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"{file} is locked: {error.strerror}. Close the browser and try again.") from None
    return files


def _filter(whole: Path, target: Path, wanted: Callable[[str], bool]) -> None:
    with closing(sqlite3.connect(whole, autocommit=True)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if tables != {"cookies", "meta"}:
            raise sqlite3.DatabaseError(f"its tables are {sorted(tables)}, not cookies and meta")
        database.create_function("wanted", 1, lambda domain: isinstance(domain, str) and wanted(domain))
        database.execute("DELETE FROM cookies WHERE NOT wanted(host_key)")
        # Deleted rows linger in free pages, so the browser gets a file that is built afresh.
        target.touch(mode=0o600)
        database.execute("VACUUM INTO ?", (str(target),))


def _check(target: Path, wanted: Callable[[str], bool]) -> dict[CookieRow, bool]:
    with closing(sqlite3.connect(target, autocommit=True)) as database:
        rows = database.execute("SELECT host_key, name, path, has_expires * expires_utc FROM cookies").fetchall()
        if not all(isinstance(domain, str) and wanted(domain) for domain, *_ in rows):
            raise sqlite3.DatabaseError("rows of other sites remain")
        # A browser deletes session cookies as it starts, so in the copy they last another hour.
        database.execute(
            "UPDATE cookies SET has_expires = 1, is_persistent = 1, expires_utc = ? WHERE NOT has_expires",
            (int((time.time() + 3600 + CHROMIUM_EPOCH) * 1e6),),
        )
    return {
        CookieRow(domain, name, path): not end
        for domain, name, path, end in rows
        if not end or unix_time(end) > time.time()
    }
