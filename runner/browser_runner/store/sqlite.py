"""The default database: one private file in RUNNER_HOME, shared by every process of the user."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from browser_runner.settings import DATABASE_FILE
from browser_runner.store.driver import TIMEOUT, Driver, Params, Row, StoreError
from browser_runner.store.folders import private_folder

_RESERVE_FILE = "reserve"
_LEAST_RESERVE = 512 * 1024
_NO_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_DAMAGED = "Restore it from a backup, or move it away to start afresh."
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another process is holding it, such as one in a debugger: `fuser -v` on the file finds it.",
    sqlite3.SQLITE_FULL: "Free some space on that disk.",
    sqlite3.SQLITE_IOERR: "Check that the disk has space and is a local one.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}

# Closing any descriptor of a file drops all of the process's locks on it, so no thread connects during `touch`.
creating = threading.Lock()


class SqliteDriver(Driver[sqlite3.Connection]):
    _library_error = sqlite3.Error

    def __init__(self, home: Path) -> None:
        self._path = private_folder(home).absolute() / DATABASE_FILE
        self._reserve = self._path.with_name(_RESERVE_FILE)
        self.location = str(self._path)
        try:
            # SQLite gives its -wal and -shm files this file's mode.
            with creating, suppress(FileExistsError):
                self._path.touch(0o600, exist_ok=False)
            self._inode = self._path.stat().st_ino
        except OSError as error:
            raise self._failure(error) from None

    def execute(self, sql: str, params: Params = ()) -> list[Row]:
        try:
            return self._connected().execute(sql, params).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        try:
            self._connected().executemany(sql, rows)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def begin(self, subject: str) -> None:
        self.execute("BEGIN IMMEDIATE")

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def erase_deleted(self) -> None:
        # secure_delete zeroes the rows in the newest pages; the write-ahead log still has the older ones.
        deadline = time.monotonic() + TIMEOUT
        while self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] and time.monotonic() < deadline:
            time.sleep(0.01)

    def fill_reserve(self) -> None:
        wanted = _LEAST_RESERVE
        if self._connection:
            with suppress(sqlite3.Error):
                # Revoking writes over a login, and revoking one site also writes the rest of it anew.
                wanted += 2 * int(self._connection.execute("SELECT TOTAL(LENGTH(sealed)) FROM sessions").fetchone()[0])
        with suppress(OSError), open(self._reserve, "ab", 0, opener=partial(os.open, mode=0o600)) as file:
            # Random, because some file systems store no zeros.
            while file.tell() < wanted and file.write(os.urandom(_LEAST_RESERVE // 4)):
                pass

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        with suppress(OSError):  # There is none, so the block has only what is free.
            self._reserve.unlink()
        try:
            yield
        finally:
            self.fill_reserve()

    def _connected(self) -> sqlite3.Connection:
        # A connection to a deleted file would work on, out of reach of `runner stop` and of revocation.
        if self._path.stat().st_ino != self._inode:
            raise OSError(0, "the file was replaced while in use")
        if not self._connection:
            try:
                self._connection = self._connect()
            except sqlite3.Error as error:
                if _code(error) not in _NO_SPACE:
                    raise
                with self.using_reserve():  # Even reading needs a file, for the log's index.
                    self._connection = self._connect()
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        with creating:
            connection = sqlite3.connect(self._path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False)
        _use_write_ahead_log(connection)
        connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON; PRAGMA foreign_keys=ON")
        return connection

    def _failure(self, error: sqlite3.Error | OSError) -> StoreError:
        advice = _ADVICE.get(_code(error), "Check RUNNER_HOME and its permissions.")
        cause = error.strerror if isinstance(error, OSError) else error
        return StoreError(f"Cannot use the database {self.location}: {cause}. {advice}")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """The first switch to WAL ignores the busy time-out, and several first starts may race for it."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.Error as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)
