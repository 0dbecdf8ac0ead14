"""The store: a connection to the database with its tables up to date, and its keys."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from browser_runner.errors import InputError
from browser_runner.settings import Settings
from browser_runner.store.cache_files import remove_caches
from browser_runner.store.clock import confirmed_time
from browser_runner.store.connection import Connection
from browser_runner.store.driver import Driver, StoreError
from browser_runner.store.schema import migrate
from browser_runner.store.sqlite import SqliteDriver

if TYPE_CHECKING:
    from browser_runner.store.keys import Keys


class Store(Connection):
    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Connect, create or migrate the tables, and delete the sessions that have expired."""
        store = cls(settings, _driver(settings))
        try:
            migrate(store)
            store._driver.fill_reserve()
            with suppress(StoreError):  # Such as on a full disk. They are refused all the same.
                store.delete_expired_sessions()
        except BaseException:
            store.__exit__()
            raise
        return store

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._driver.fill_reserve()  # A login that was stored meanwhile takes room to revoke.
        super().__exit__()

    @cached_property
    def keys(self) -> "Keys":
        """Found on first use, so that listing, stopping and revoking work without the key."""
        from browser_runner.store.key_sources import find_keys

        return find_keys(self)

    def erase_deleted(self) -> None:
        super().erase_deleted()
        self.remove_orphaned_caches()

    def remove_orphaned_caches(self) -> None:
        remove_caches(self.settings.home, keep=[epoch for (epoch,) in self.execute("SELECT epoch FROM sessions")])

    def delete_expired_sessions(self) -> None:
        now = confirmed_time(self)
        if self.execute("SELECT 1 FROM sessions WHERE expires_at <= ? LIMIT 1", now):
            self.execute("DELETE FROM sessions WHERE expires_at <= ?", now)
            self.erase_deleted()


def _driver(settings: Settings) -> Driver[Any]:
    if not settings.database_url:
        return SqliteDriver(settings.home)
    try:
        from browser_runner.store.postgres import PostgresDriver
    except ImportError:
        raise InputError(
            "RUNNER_DATABASE_URL is set, but the PostgreSQL driver is missing: pip install 'browser-runner[postgres]'"
        ) from None
    return PostgresDriver(settings.database_url)
