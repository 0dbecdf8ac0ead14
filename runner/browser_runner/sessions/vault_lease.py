"""A stored login as one run sees it. A vault that cannot be read counts as revoked."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace

from browser_runner.errors import InputError, RunnerError
from browser_runner.sessions import vault_rows as rows
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.store import leases
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner_proxy.secrets.store import LoginEnded, Snapshot

_TURN_POLL = 0.1
_REFRESH_POLL = 0.01


class LeasedLogin:
    """The `LoginStore` of a stored session. Once it has ended it stays ended."""

    def __init__(self, store: Store, row: rows.SessionRow, turn: leases.Lease | None) -> None:
        self._store = store
        self._row = row
        self._turn = turn
        self._ended: str | None = None

    @property
    def info(self) -> SessionInfo:
        """As of the last `read`."""
        return self._row.info

    def check(self) -> None:
        with self._failing_closed():
            self._stored_revision()

    def read(self) -> Snapshot:
        with self._failing_closed():
            return self._newest().snapshot

    def update(self, change: Callable[[Snapshot], Snapshot]) -> Snapshot:
        with self._failing_closed():
            with self._store.transaction(rows.subject(self.info.name)):
                row = self._newest()
                if (changed := change(row.snapshot)) is not row.snapshot:
                    row = rows.write(self._store, replace(row, snapshot=changed))
            self._row = row
            return row.snapshot

    @asynccontextmanager
    async def refresh_lock(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            with self._failing_closed():
                lock = leases.hold(self._store, f"refresh {self.info.name}", new_id(), poll=_REFRESH_POLL)
                await stack.enter_async_context(lock)
            yield

    def _newest(self) -> rows.SessionRow:
        if self._stored_revision() != self._row.revision:
            row = rows.load(self._store, self.info.name)
            if row.epoch != self._row.epoch:
                raise LoginEnded(f"The session {self.info.name!r} was revoked.")
            self._row = row
        return self._row

    def _stored_revision(self) -> str:
        name = self.info.name
        found = self._store.execute("SELECT epoch, revision, expires_at FROM sessions WHERE name = ?", name)
        epoch, revision, expires_at = found[0] if found else (None, "", self.info.expires_at)
        if expires_at <= self._store.now():
            raise LoginEnded(f"The session {name!r} has expired.")
        if epoch != self._row.epoch:
            raise LoginEnded(f"The session {name!r} was revoked.")
        if self._turn and not self._turn.is_held():
            raise LoginEnded(f"This run stood still for so long that another took over the session {name!r}.")
        return str(revision)

    @contextmanager
    def _failing_closed(self) -> Iterator[None]:
        if self._ended:
            raise LoginEnded(self._ended)
        try:
            yield
        except (LoginEnded, RunnerError) as error:
            self._ended = str(error)
            raise LoginEnded(self._ended) from None


@asynccontextmanager
async def lease(
    store: Store, name: str, actor: str, run_id: str, on_wait: Callable[[str], None] | None
) -> AsyncIterator[LeasedLogin]:
    async with AsyncExitStack() as stack:
        row, turn = _admit(store, name, actor), None
        if row.info.exclusive:
            waiting = leases.hold(store, f"turn {name}", run_id, poll=_TURN_POLL, on_wait=on_wait)
            turn = await stack.enter_async_context(waiting)
            row = _admit(store, name, actor)  # It may have changed or gone during the wait.
        yield LeasedLogin(store, row, turn)


def _admit(store: Store, name: str, actor: str) -> rows.SessionRow:
    """The row, if this actor may use it. A session with no owner becomes this actor's."""
    row = rows.load(store, name)
    if row.needs_purge or not (row.info.shared or row.info.owner):
        with store.transaction(rows.subject(name)):
            row = rows.load(store, name)
            owner = None if row.info.shared else row.info.owner or actor
            row = rows.write(store, replace(row, info=replace(row.info, owner=owner)))
    if not row.info.shared and row.info.owner != actor:
        raise InputError(
            f"The session {name!r} belongs to the actor {row.info.owner!r}, and this run's actor is {actor!r}.\n"
            "Give each actor a session of its own, or store this one again with --shared."
        )
    return row
