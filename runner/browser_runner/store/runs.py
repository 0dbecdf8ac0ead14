"""The register of runs: which are live, and which have been asked to stop."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace

from browser_runner.store.clock import iso_time
from browser_runner.store.database import Store
from browser_runner.store.driver import StoreError
from browser_runner.store.ids import like_prefix, only_match
from browser_runner.store.processes import is_gone, pid_space
from browser_runner.store.retention import retention_of_new_rows, sweep
from browser_runner.store.scope import visible

POLL_INTERVAL = 0.2
HEARTBEAT_INTERVAL = 2.0
SILENCE_MEANS_DEAD = 15.0
_SWEEP_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class RunInfo:
    run_id: str
    actor: str
    session: str | None
    task: str | None
    host: str
    pid: int
    started_at: float
    ended_at: float | None
    outcome: str | None
    job: str | None = None
    live: bool = False

    def as_json(self) -> dict[str, object]:
        ended_at = iso_time(self.ended_at) if self.ended_at else None
        return asdict(self) | {"started_at": iso_time(self.started_at), "ended_at": ended_at}


class Registration:
    """A run's own handle on its entry."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store = store
        self._run_id = run_id
        self._seen_at = store.now()
        self.finished = False

    def stop_requested(self) -> bool:
        """Whether the run has been asked to stop. Also records the run's heartbeat.

        A run whose entry is gone could no longer be stopped, so it counts as asked.
        """
        if (now := self._store.now()) - self._seen_at >= HEARTBEAT_INTERVAL:
            self._store.execute("UPDATE runs SET seen_at = ? WHERE run_id = ?", now, self._run_id)
            self._seen_at = now
        return self._store.execute("SELECT stop_requested FROM runs WHERE run_id = ?", self._run_id) != [(0,)]

    async def wait_for_stop(self) -> None:
        import asyncio

        while not self.stop_requested():
            await asyncio.sleep(POLL_INTERVAL)

    def finish(self, outcome: str) -> None:
        self.finished = True
        now = self._store.now()
        with self._store.transaction(f"run {self._run_id}"):
            self._store.execute(
                "UPDATE runs SET seen_at = ?, ended_at = ?, outcome = ? WHERE run_id = ?",
                *(now, now, outcome, self._run_id),
            )
            withdraw_questions(self._store, self._run_id)


@contextmanager
def register(
    store: Store, run_id: str, actor: str, session: str | None, task: str | None = None, job: str | None = None
) -> Iterator[Registration]:
    now = store.now()
    store.execute(
        "INSERT INTO runs (run_id, actor, session, task, host, pid_space, pid, started_at, seen_at, retention, job) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(run_id, _storable(actor), session, task and _storable(task), os.uname().nodename, pid_space(), os.getpid()),
        *(now, now, retention_of_new_rows(store), job and _storable(job)),
    )
    registration = Registration(store, run_id)
    try:
        yield registration
    finally:
        # With the database lost, the run's own failure is the one to report, and its entry goes stale.
        with suppress(StoreError):
            if not registration.finished:
                registration.finish("failed")
            sweep(store, seconds=_SWEEP_SECONDS)


def withdraw_questions(store: Store, run_id: str) -> None:
    store.execute("UPDATE questions SET state = 'withdrawn', sealed = NULL WHERE run_id = ? AND state = 'open'", run_id)


def live(store: Store) -> list[RunInfo]:
    """Oldest first."""
    return [run for run in _select(store, "WHERE ended_at IS NULL ORDER BY started_at") if run.live]


def recent(store: Store, limit: int = 50) -> list[RunInfo]:
    """Newest first, live or not."""
    return _select(store, "ORDER BY started_at DESC LIMIT ?", limit)


def find(store: Store, prefix: str) -> RunInfo:
    matches = _select(store, "WHERE run_id = ?", _storable(prefix)) or _select(
        store, "WHERE run_id LIKE ? ESCAPE '!' LIMIT 2", like_prefix(prefix)
    )
    return only_match(matches, prefix, "`runner ps --all` lists the latest runs.")


def unended(store: Store) -> list[RunInfo]:
    """The live runs, and the silent ones whose process is still there to wake up."""
    local = store.execute("SELECT run_id, pid FROM runs WHERE ended_at IS NULL AND pid_space = ?", pid_space())
    present = {run_id for run_id, pid in local if not is_gone(pid_space(), pid)}
    return [run for run in _select(store, "WHERE ended_at IS NULL") if run.live or run.run_id in present]


def request_stop(store: Store, run_id: str | None) -> list[str]:
    """Ask one run to stop, or with None all, and return those of them that are `unended`."""
    asked = [run.run_id for run in unended(store) if run_id in (None, run.run_id)]
    wanted = f"SELECT run_id FROM {visible('runs')} WHERE ended_at IS NULL AND run_id = COALESCE(?, run_id)"
    with store.using_reserve():
        store.execute(f"UPDATE runs SET stop_requested = 1 WHERE run_id IN ({wanted})", run_id)
    return asked


def _select(store: Store, clauses: str, *params: object) -> list[RunInfo]:
    rows = store.execute(
        "SELECT seen_at, pid_space, run_id, actor, session, task, host, pid, started_at, ended_at, outcome, job "
        f"FROM {visible('runs')} {clauses}",
        *params,
    )
    found = []
    for seen_at, space, *columns in rows:
        run = RunInfo(*columns)
        is_live = run.ended_at is None and store.now() - seen_at < SILENCE_MEANS_DEAD and not is_gone(space, run.pid)
        found.append(replace(run, live=is_live))
    return found


def _storable(text: str) -> str:
    """Neither database takes a lone surrogate, and PostgreSQL takes no NUL."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
