"""PostgreSQL, for state that several machines share. No call waits on a lost server for longer than TIMEOUT."""

import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from browser_runner.errors import InputError
from browser_runner.store.driver import TIMEOUT, Driver, Params, Row, StoreError

_REST_AFTER_LOSS = 2.0  # So that a run's clean-up does not wait out one time-out after another.
_BAD_URL = (
    "RUNNER_DATABASE_URL is not a PostgreSQL URL. Write it as postgresql://user:password@host:5432/database, "
    "with any of @ / % or a space in the password percent-encoded."
)


class _Connection(psycopg.Connection[Row]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        # The server's own time-outs are no help when it is the server that has frozen.
        return super().wait(gen, interval, timeout or TIMEOUT)


class PostgresDriver(Driver[_Connection]):
    _library_error = psycopg.Error

    def __init__(self, url: str) -> None:
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:
            raise InputError(_BAD_URL) from None  # libpq's message may quote the password.
        host, port, name = (str(parts.get(part) or "") for part in ("host", "port", "dbname"))
        # With a bare @ or / in the password, the rest of it lands in these parts, which messages show.
        if not url.startswith(("postgresql://", "postgres://")) or "@" in host + port + name:
            raise InputError(_BAD_URL)
        self.location = f"postgresql://{host}{port and ':'}{port}/{name}"
        self._url = url
        self._loss: tuple[float, str] = (0.0, "")

    def execute(self, sql: str, params: Params = ()) -> list[Row]:
        with self._cursor() as cursor:
            cursor.execute(_translate(sql), params)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        with self._cursor() as cursor:
            cursor.executemany(_translate(sql), rows)

    def begin(self, subject: str) -> None:
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        # For this transaction only, since behind a pooler the next may get another connection.
        # A frozen client must not hold its locks against the others.
        self.execute(
            "SELECT set_config('statement_timeout', ?, true), "
            "set_config('idle_in_transaction_session_timeout', '30s', true)",
            (f"{TIMEOUT}s",),
        )
        self.execute("SELECT pg_advisory_xact_lock(?)", (zlib.crc32(subject.encode()),))

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.execute(sql, (name,)))

    def erase_deleted(self) -> None:
        """Commits are durable already. Dead rows, still sealed, are left to the server's vacuum."""

    def fill_reserve(self) -> None:
        """The disk is the server's."""

    def using_reserve(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def _cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        if time.monotonic() < self._loss[0]:
            raise StoreError(self._loss[1])
        try:
            with (self._connection or self._connect()).cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error).partition("\n")[0] or "no answer in time"
            message = f"Cannot use the database {self.location}: {cause}. Check the server and RUNNER_DATABASE_URL."
            self.close()
            if isinstance(error, psycopg.OperationalError):
                self._loss = (time.monotonic() + _REST_AFTER_LOSS, message)
            raise StoreError(message) from None

    def _connect(self) -> _Connection:
        self._connection = connection = _Connection.connect(
            self._url,
            autocommit=True,
            prepare_threshold=None,  # A prepared statement stays with one of a pooler's connections.
            connect_timeout=TIMEOUT,
            client_encoding="utf8",
            fallback_application_name="browser-runner",
        )
        [(server_time,)] = connection.execute("SELECT extract(epoch FROM clock_timestamp())")
        self.clock_offset = float(server_time) - time.time()
        return connection


def _translate(sql: str) -> bytes:
    return sql.replace("?", "%s").replace(" BLOB", " BYTEA").encode()
