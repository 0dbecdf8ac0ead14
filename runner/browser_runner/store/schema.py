"""The tables, as a list of migrations. A released migration never changes: a change is a new one at the end."""

from browser_runner.store.connection import Connection
from browser_runner.store.driver import StoreError

MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE runs (
            run_id TEXT PRIMARY KEY, actor TEXT NOT NULL, session TEXT, task TEXT,
            host TEXT NOT NULL, pid_space TEXT NOT NULL, pid INTEGER NOT NULL,
            started_at DOUBLE PRECISION NOT NULL, seen_at DOUBLE PRECISION NOT NULL, ended_at DOUBLE PRECISION,
            outcome TEXT, stop_requested INTEGER NOT NULL DEFAULT 0, retention DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX runs_unfinished ON runs (started_at) WHERE ended_at IS NULL",
        """CREATE TABLE run_records (
            run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE, number INTEGER NOT NULL,
            kind TEXT NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (run_id, number))""",
        """CREATE TABLE questions (
            id TEXT PRIMARY KEY, run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE, state TEXT NOT NULL,
            asked_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION NOT NULL, sealed BLOB)""",
        "CREATE INDEX questions_by_run ON questions (run_id)",
        "CREATE INDEX questions_open ON questions (asked_at) WHERE state = 'open'",
        """CREATE TABLE logs (
            run_id TEXT PRIMARY KEY, is_run INTEGER NOT NULL,
            started_at DOUBLE PRECISION NOT NULL, retention DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE events (
            run_id TEXT NOT NULL, seq INTEGER NOT NULL, line TEXT NOT NULL, PRIMARY KEY (run_id, seq))""",
        """CREATE TABLE sessions (
            name TEXT PRIMARY KEY, epoch TEXT NOT NULL, revision TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
            facts TEXT NOT NULL, revoked_sites TEXT NOT NULL, sealed BLOB NOT NULL)""",
        """CREATE TABLE leases (
            name TEXT PRIMARY KEY, holder TEXT NOT NULL, pid_space TEXT NOT NULL, pid INTEGER NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL)""",
    ),
    (
        # With no foreign key: a session's rules outlive its expiry.
        "CREATE TABLE taught_rules (session TEXT PRIMARY KEY, sealed BLOB NOT NULL)",
        "ALTER TABLE runs ADD COLUMN job TEXT",
    ),
]


def stored_version(store: Connection) -> int:
    if not store.has_table("meta"):
        return 0
    version = store.meta("schema") or ""
    if not version.isdecimal():
        raise StoreError(f"The database {store.location} has a table `meta` that is not ours. Use an empty database.")
    if int(version) > len(MIGRATIONS):
        raise StoreError(
            f"The database {store.location} has format {version}, and this runner knows up to {len(MIGRATIONS)}. "
            "Upgrade browser-runner; nothing was changed."
        )
    return int(version)


def migrate(store: Connection) -> None:
    """Bring the tables up to date, wholly or not at all."""
    if stored_version(store) == len(MIGRATIONS):
        return
    with store.transaction("schema"):
        for migration in MIGRATIONS[stored_version(store) :]:
            for statement in migration:
                store.execute(statement)
        store.set_meta("schema", str(len(MIGRATIONS)))
