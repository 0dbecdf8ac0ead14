"""One connection to the database, safe to share between threads, to carry across a fork, and to suspend.

The drivers are used directly: each SQL toolkit that was tried took longer to import than `runner ps` may take in all.
"""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Self
from weakref import WeakSet

from browser_runner.settings import Settings
from browser_runner.store import sqlite
from browser_runner.store.driver import Driver, Params, Row


class Connection:
    def __init__(self, settings: Settings, driver: Driver[Any]) -> None:
        self.settings = settings
        self.location = driver.location
        self._driver = driver
        self._lock = _Lock()
        with _registry_lock:
            _connections.add(self)
        _swap_ctrl_z_handler(signal.SIG_DFL, _on_ctrl_z)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        with _registry_lock:
            _connections.discard(self)
        if not _connections:
            _swap_ctrl_z_handler(_on_ctrl_z, signal.SIG_DFL)

    def close(self) -> None:
        """Hang up. The next call connects again."""
        with self._lock:
            self._driver.close()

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

    def using_reserve(self) -> AbstractContextManager[None]:
        """Let the block write to the disk space that is kept for revoking and stopping."""
        return self._driver.using_reserve()

    def has_table(self, name: str) -> bool:
        with self._lock:
            return self._driver.has_table(name)

    def erase_deleted(self) -> None:
        with self._lock:
            self._driver.erase_deleted()

    def meta(self, name: str) -> str | None:
        rows = self.execute("SELECT value FROM meta WHERE name = ?", name)
        return rows[0][0] if rows else None

    def set_meta(self, name: str, value: str) -> None:
        sql = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self.execute(sql, name, value)


class _ThreadState(threading.local):
    locks_held = 0
    must_suspend = False


class _Lock:
    """A reentrant lock, around which Ctrl-Z is put off."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _thread.locks_held += 1
        try:
            self._lock.acquire()
        except BaseException:
            _thread.locks_held -= 1
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        _thread.locks_held -= 1
        if _thread.must_suspend:
            _on_ctrl_z()


_thread = _ThreadState()
_connections: WeakSet[Connection] = WeakSet()
_registry_lock = _Lock()


def _lock_all() -> ExitStack:
    """Wait until no thread is using the database, and keep them all out."""
    with ExitStack() as locks:
        locks.enter_context(_registry_lock)
        for connection in list(_connections):
            locks.enter_context(connection._lock)
        return locks.pop_all()


def _on_ctrl_z(*_: object) -> None:
    """Suspend the process, but not in the middle of a write: its lock would keep out every other runner."""
    _thread.must_suspend = _thread.locks_held > 0
    if not _thread.must_suspend:
        with _lock_all():
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            _thread.must_suspend = False
            signal.signal(signal.SIGTSTP, _on_ctrl_z)


def _swap_ctrl_z_handler(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    """A program's own handler is left alone. Only the main thread can set one."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTSTP) is old:
        signal.signal(signal.SIGTSTP, new)


# A connection that crosses a fork corrupts SQLite's locks and PostgreSQL's stream.
# So every one hangs up first, and each side connects anew when it next needs to.
_held_across_fork: list[ExitStack] = []


def _before_fork() -> None:
    locks = _lock_all()
    for connection in _connections:
        connection.close()
    locks.enter_context(sqlite.creating)
    _held_across_fork.append(locks)


def _after_fork() -> None:
    _held_across_fork.pop().close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
