"""The stored pictures of `--record`, by the `seq` of their audit events. They go when the run's entry does."""

from browser_runner.store import records
from browser_runner.store.database import Store

# Each picture is a kind of record by itself, so that reading one, or listing them, unseals no other.
_INDEX = "picture"


def add_picture(store: Store, run_id: str, seq: int, jpeg: str) -> None:
    """`jpeg` is that of a checked `Frame`, in base64."""
    records.add(store, run_id, f"{_INDEX} {seq}", jpeg)
    records.add(store, run_id, _INDEX, seq)


def events_with_pictures(store: Store, run_id: str) -> list[int]:
    return [seq for _, seq in records.read(store, run_id, _INDEX)]


def find_picture(store: Store, run_id: str, seq: int) -> str | None:
    return next((jpeg for _, jpeg in records.read(store, run_id, f"{_INDEX} {seq}")), None)
