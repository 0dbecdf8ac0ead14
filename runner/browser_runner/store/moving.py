"""Whole-database operations: copying the state into PostgreSQL, and starting afresh after a lost key."""

from collections.abc import Iterator

from browser_runner.errors import InputError
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.store.driver import Row

# Parents first. Leases belong to live processes, and are not carried over.
_TABLES = ("sessions", "taught_rules", "runs", "run_records", "questions", "logs", "events")
_PAGE = 500


def copy_state(source: Store, target: Store) -> dict[str, int]:
    """Copy every row as it is, still sealed, wholly or not at all. `source` is SQLite. Returns rows by table."""
    counts = dict.fromkeys(_TABLES, 0)
    with source.transaction("everything"), target.transaction("everything"):
        _refuse_live_runs(source)
        if any(target.execute(f"SELECT 1 FROM {table} LIMIT 1") for table in _TABLES):
            raise InputError(f"{target.location} already holds sessions or runs. Copy into an empty database.")
        if key := source.meta("key"):
            target.execute("INSERT INTO meta VALUES ('key', ?) ON CONFLICT DO NOTHING", key)
            if (target.meta("key") or "").split()[0] != key.split()[0]:
                raise InputError(f"{target.location} was set up with another key. Copy into an empty database.")
        # Among these is the salt of the service's tokens. Without it, tokens that were replaced would work again.
        for name, value in source.execute("SELECT name, value FROM meta WHERE name NOT IN ('schema', 'key', 'clock')"):
            target.set_meta(name, value)
        for table in _TABLES:
            for page in _pages(source, table):
                target.execute_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(page[0]))})", page)
                counts[table] += len(page)
    return counts


def forget_key(store: Store) -> None:
    """Delete all that the key sealed or signed, so that the database accepts another."""
    with store.transaction("everything"):
        _refuse_live_runs(store)
        for table in reversed(_TABLES):
            store.execute(f"DELETE FROM {table}")
        store.execute("DELETE FROM meta WHERE name = 'key'")
    store.erase_deleted()


def _refuse_live_runs(store: Store) -> None:
    if runs.live(store):
        raise InputError(f"Runs are live in {store.location}. Let them end, or `runner stop --all`, and try again.")


def _pages(store: Store, table: str) -> Iterator[list[Row]]:
    last = 0
    while rows := store.execute(f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?", last, _PAGE):
        yield [row[1:] for row in rows]
        last = rows[-1][0]
