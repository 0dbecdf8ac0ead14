"""What differs between SQLite and PostgreSQL. All other SQL is written once, with `?` for parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from browser_runner.errors import RunnerError

type Row = tuple[Any, ...]
type Params = Sequence[object]

TIMEOUT = 5  # Seconds that any one call may wait for the database.


class StoreError(RunnerError):
    """The database is locked, full, damaged, too new or out of reach."""


class _DbApiConnection(Protocol):
    def rollback(self) -> None: ...

    def close(self) -> None: ...


class Driver[C: _DbApiConnection](ABC):
    """One connection, made on first use and again after `close`. Every failure is a StoreError."""

    location: str
    clock_offset = 0.0
    _connection: C | None = None
    _library_error: type[Exception]

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> list[Row]: ...

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Params]) -> None: ...

    @abstractmethod
    def begin(self, subject: str) -> None:
        """Start a transaction once no other transaction on `subject` is open."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def erase_deleted(self) -> None:
        """Make committed work durable, and leave no copy of deleted rows where the database allows that."""

    @abstractmethod
    def fill_reserve(self) -> None:
        """Set aside the disk space that revoking every session would take, as far as there is any. Never raises."""

    @abstractmethod
    def using_reserve(self) -> AbstractContextManager[None]:
        """Free that space for the block."""

    def rollback(self) -> None:
        """End the open transaction, if a failure has left one. Never raises."""
        if self._connection:
            try:
                self._connection.rollback()
            except self._library_error:
                self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
