"""Named locks that hold across processes and machines, and come free when their holder dies or falls silent."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from browser_runner.store.database import Store
from browser_runner.store.driver import StoreError
from browser_runner.store.processes import is_gone, pid_space

LIFETIME = 15.0
_RENEW_INTERVAL = 2.0
_TRIES = 1000  # Each is lost only to a holder that came and went in between.


class Lease:
    def __init__(self, store: Store, name: str, holder: str) -> None:
        self._store = store
        self._name = name
        self._holder = holder
        self._expires_at = 0.0

    def take(self) -> str | None:
        """Take the lease if it is free. Otherwise return who has it."""
        for _ in range(_TRIES):
            now = self._store.now()
            rows = self._store.execute(
                "SELECT holder, pid_space, pid, expires_at FROM leases WHERE name = ?", self._name
            )
            for holder, space, pid, expires_at in rows:
                if expires_at > now and not is_gone(space, pid):
                    return str(holder)
                self._store.execute(
                    "DELETE FROM leases WHERE name = ? AND holder = ? AND expires_at = ?",
                    *(self._name, holder, expires_at),
                )
            if self._store.execute(
                "INSERT INTO leases VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1",
                *(self._name, self._holder, pid_space(), os.getpid(), now + LIFETIME),
            ):
                self._expires_at = now + LIFETIME
                return None
        raise StoreError(f"The database {self._store.location} neither has nor grants a lease. Is it writable?")

    def is_held(self) -> bool:
        """Renews when that is due. False once the lease has lapsed and someone else has taken it."""
        now = self._store.now()
        if self._expires_at - now > LIFETIME - _RENEW_INTERVAL:
            return True
        if not self._store.execute(
            "UPDATE leases SET expires_at = ? WHERE name = ? AND holder = ? RETURNING 1",
            *(now + LIFETIME, self._name, self._holder),
        ):
            return False
        self._expires_at = now + LIFETIME
        return True

    def release(self) -> None:
        with suppress(StoreError):  # Then it expires.
            self._store.execute("DELETE FROM leases WHERE name = ? AND holder = ?", self._name, self._holder)

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_INTERVAL)
            with suppress(StoreError):
                self.is_held()


@asynccontextmanager
async def hold(
    store: Store, name: str, holder: str, *, poll: float, on_wait: Callable[[str], None] | None = None
) -> AsyncIterator[Lease]:
    """Wait for the lease, and keep it for the block. `holder` is unique; `on_wait` hears of each other one."""
    lease = Lease(store, name, holder)
    reported = None
    while other := lease.take():
        if on_wait and other != reported:
            on_wait(reported := other)
        await asyncio.sleep(poll)
    keeping = asyncio.create_task(lease.keep())
    try:
        yield lease
    finally:
        keeping.cancel()
        lease.release()
