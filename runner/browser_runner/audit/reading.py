"""Reading stored events a page at a time, so that memory stays flat however long a log is."""

import json
from collections.abc import Iterator
from typing import Any

from browser_runner.errors import InputError
from browser_runner.store.database import Store
from browser_runner.store.driver import StoreError
from browser_runner.store.ids import like_prefix, only_match
from browser_runner.store.scope import visible

_PAGE = 1000


def find_log(store: Store, prefix: str | None) -> str:
    """The id of the one log that begins with `prefix`, or with None that of the latest run."""
    if prefix is None:
        rows = store.execute(f"SELECT run_id FROM {visible('logs')} ORDER BY is_run DESC, started_at DESC LIMIT 1")
        if not rows:
            raise InputError(f"There is no audit log in {store.location} yet. Each `runner run` leaves one.")
    else:
        rows = store.execute(
            f"SELECT run_id FROM {visible('logs')} WHERE run_id LIKE ? ESCAPE '!' LIMIT 2", like_prefix(prefix)
        )
    run_id: str = only_match(rows, prefix or "", "`runner ps --all` lists the latest runs.")[0]
    return run_id


def log_ids(store: Store) -> list[str]:
    """Of runs and of one-off events, oldest first."""
    return [run_id for (run_id,) in store.execute(f"SELECT run_id FROM {visible('logs')} ORDER BY started_at")]


def read_lines(store: Store, run_id: str, after: int = -1) -> Iterator[str]:
    sql = "SELECT seq, line FROM events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT ?"
    while rows := store.execute(sql, run_id, after, _PAGE):
        yield from (line for _, line in rows)
        after = rows[-1][0]


def read_events(store: Store, run_id: str, after: int = -1) -> Iterator[dict[str, Any]]:
    """The events whose `seq` is above `after`, in order. They are not verified."""
    for line in read_lines(store, run_id, after):
        try:
            yield dict(json.loads(line))
        except (ValueError, TypeError):
            raise StoreError(f"The audit log of run {run_id} is damaged. `runner audit verify` says where.") from None
