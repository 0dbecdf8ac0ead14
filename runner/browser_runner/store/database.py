"""The store: one connection to the database, safe to share between threads and to carry across a fork.

The drivers are used directly: each SQL toolkit that was tried took longer to import than `runner ps` may take in all.
"""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

from browser_runner.errors import InputError
from browser_runner.settings import Settings
from browser_runner.store import sqlite
from browser_runner.store.cache_files import remove_caches
from browser_runner.store.driver import Driver, Params, Row
from browser_runner.store.schema import migrate

if TYPE_CHECKING:
    from browser_runner.store.keys import Keys


class Store:
    def __init__(self, settings: Settings, driver: Driver) -> None:
        self.settings = settings
        self.location = driver.location
        self._driver = driver
        self._lock = threading.RLock()
        with _registry_lock:
            _stores.add(self)

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Connect, create or migrate the tables, and delete the sessions that have expired."""
        store = cls(settings, _driver(settings))
        try:
            migrate(store)
            store.delete_expired_sessions()
        except BaseException:
            store.close()
            raise
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._driver.close()

    @cached_property
    def keys(self) -> "Keys":
        """Found on first use, so that listing, stopping and revoking work without the key."""
        from browser_runner.store.key_sources import find_keys

        return find_keys(self)

    def now(self) -> float:
        """The database's clock, so that machines whose own clocks differ agree on what has expired."""
        return time.time() + self._driver.clock_offset

    def execute(self, sql: str, *params: object) -> list[Row]:
        with self._lock:
            return self._driver.execute(sql, params)

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        with self._lock:
            self._driver.execute_many(sql, rows)

    @contextmanager
    def transaction(self, subject: str) -> Iterator[None]:
        """All or nothing, and alone among the transactions on `subject`. Never await or nest inside."""
        with self._lock:
            try:
                self._driver.begin(subject)
                yield
                self._driver.execute("COMMIT")
            except BaseException:
                self._driver.rollback()
                raise

    def has_table(self, name: str) -> bool:
        with self._lock:
            return self._driver.has_table(name)

    def erase_deleted(self) -> None:
        with self._lock:
            self._driver.erase_deleted()
        self.remove_orphaned_caches()

    def remove_orphaned_caches(self) -> None:
        remove_caches(self.settings.home, keep=[epoch for (epoch,) in self.execute("SELECT epoch FROM sessions")])

    def meta(self, name: str) -> str | None:
        rows = self.execute("SELECT value FROM meta WHERE name = ?", name)
        return rows[0][0] if rows else None

    def delete_expired_sessions(self) -> None:
        now = self.now()
        if self.execute("SELECT 1 FROM sessions WHERE expires_at <= ? LIMIT 1", now):
            self.execute("DELETE FROM sessions WHERE expires_at <= ?", now)
            self.erase_deleted()


def _driver(settings: Settings) -> Driver:
    if not settings.database_url:
        return sqlite.SqliteDriver(settings.home)
    try:
        from browser_runner.store.postgres import PostgresDriver
    except ImportError:
        raise InputError(
            "RUNNER_DATABASE_URL is set, but the PostgreSQL driver is missing: pip install 'browser-runner[postgres]'"
        ) from None
    return PostgresDriver(settings.database_url)


# A connection that crosses a fork corrupts SQLite's locks and PostgreSQL's stream.
# So every store hangs up first, and each side connects anew when it next needs to.
_stores: WeakSet[Store] = WeakSet()
_registry_lock = threading.Lock()
_paused: list[Store] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _paused.extend(_stores)
    for store in _paused:
        store._lock.acquire()
        store.close()
    sqlite.creating.acquire()


def _after_fork() -> None:
    sqlite.creating.release()
    while _paused:
        _paused.pop()._lock.release()
    _registry_lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
