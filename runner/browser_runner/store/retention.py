"""Deleting what is kept of past runs: entries, questions, records, audit logs and outputs.

Each row carries the retention under which it was written, and a process without RUNNER_RETENTION goes by that.
So a command typed in a bare shell never cuts short what a service was told to keep for a year.
"""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from browser_runner.settings import DEFAULT_RETENTION
from browser_runner.store.clock import confirmed_time
from browser_runner.store.database import Store
from browser_runner.store.folders import private_folder

_OUTPUTS = "run-outputs"
_BATCH = 2000
_SURELY_DEAD = 3600.0  # The silence after which a run that never ended counts as past.


def retention_of_new_rows(store: Store) -> float:
    return store.settings.retention or DEFAULT_RETENTION


def outputs_root(store: Store) -> Path:
    return private_folder(private_folder(store.settings.home) / _OUTPUTS)


def output_folder(store: Store, run_id: str) -> Path:
    """A private folder for a registered run's files, which goes when the run's entry does."""
    return private_folder(outputs_root(store) / run_id)


def sweep(store: Store, seconds: float = math.inf) -> None:
    """Delete what is past its retention, in short steps, for about `seconds` at most. The next sweep goes on."""
    deadline = time.monotonic() + seconds
    store.delete_expired_sessions()
    store.remove_orphaned_caches()  # Of sessions that another machine has deleted.
    deleted = False
    for _ in _steps(store):
        deleted = True
        if time.monotonic() > deadline:
            break
    if deleted:
        store.erase_deleted()


def _steps(store: Store) -> Iterator[None]:
    retention, now = store.settings.retention, confirmed_time(store)
    for (run_id,) in store.execute(
        "SELECT run_id FROM runs WHERE seen_at + COALESCE(?, retention) < ? AND (ended_at IS NOT NULL OR seen_at < ?)",
        *(retention, now, now - _SURELY_DEAD),
    ):
        if run_id.isalnum():  # A shared database must not be able to name a path.
            shutil.rmtree(store.settings.home / _OUTPUTS / run_id, ignore_errors=True)
        store.execute("DELETE FROM runs WHERE run_id = ?", run_id)
        yield
    for (run_id,) in store.execute(
        "SELECT run_id FROM logs WHERE started_at + COALESCE(?, retention) < ? "
        "AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.run_id = logs.run_id)",
        *(retention, now),
    ):
        yield from _delete_log(store, run_id)
    yield from _delete_orphaned_outputs(store, now)


def _delete_log(store: Store, run_id: str) -> Iterator[None]:
    """From the end backwards, so that a half-deleted log reads as unfinished, never as altered."""
    [(last,)] = store.execute("SELECT MAX(seq) FROM events WHERE run_id = ?", run_id)
    for first in range((last or 0) - _BATCH, 0, -_BATCH):
        store.execute("DELETE FROM events WHERE run_id = ? AND seq >= ?", run_id, first)
        yield
    with store.transaction(f"run {run_id}"):
        store.execute("DELETE FROM events WHERE run_id = ?", run_id)
        store.execute("DELETE FROM logs WHERE run_id = ?", run_id)
    yield


def _delete_orphaned_outputs(store: Store, now: float) -> Iterator[None]:
    """Those of runs whose entry another machine has deleted."""
    oldest = now - retention_of_new_rows(store)
    for folder in (store.settings.home / _OUTPUTS).glob("*"):
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < oldest and not store.execute(
                "SELECT 1 FROM runs WHERE run_id = ?", folder.name
            ):
                shutil.rmtree(folder, ignore_errors=True)
                yield
