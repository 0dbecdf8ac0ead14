"""Sealed JSON that a run leaves for later, such as how to reverse its writes. Kept as long as the run's entry."""

import json
from typing import Any

from browser_runner.store.database import Store

_PURPOSE = "run"


def add(store: Store, run_id: str, kind: str, value: object) -> int:
    """Append a record to a registered run, and return its number."""
    keys = store.keys
    with store.transaction(f"run {run_id}"):
        [(last,)] = store.execute("SELECT MAX(number) FROM run_records WHERE run_id = ?", run_id)
        number: int = (last or 0) + 1
        sealed = keys.seal(_PURPOSE, (run_id, kind, str(number)), json.dumps(value).encode())
        store.execute("INSERT INTO run_records VALUES (?, ?, ?, ?)", run_id, number, kind, sealed)
    return number


def replace(store: Store, run_id: str, kind: str, number: int, value: object) -> None:
    sealed = store.keys.seal(_PURPOSE, (run_id, kind, str(number)), json.dumps(value).encode())
    store.execute(
        "UPDATE run_records SET sealed = ? WHERE run_id = ? AND number = ? AND kind = ?", sealed, run_id, number, kind
    )


def read(store: Store, run_id: str, kind: str) -> list[tuple[int, Any]]:
    """Numbers and values, oldest first."""
    rows = store.execute(
        "SELECT number, sealed FROM run_records WHERE run_id = ? AND kind = ? ORDER BY number", run_id, kind
    )
    return [
        (number, json.loads(store.keys.unseal(_PURPOSE, (run_id, kind, str(number)), sealed)))
        for number, sealed in rows
    ]
