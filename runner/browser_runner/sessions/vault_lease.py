"""A stored login as one run sees it. A vault that cannot be read counts as revoked."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Literal

from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.sessions import vault_rows as rows
from browser_runner.sessions.options import carried_over
from browser_runner.sessions.script import MIN_INTERVAL, SignInScript
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.store import leases
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner_proxy.secrets.login import Login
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
        def with_snapshot(row: rows.SessionRow) -> rows.SessionRow:
            return row if (changed := change(row.snapshot)) is row.snapshot else replace(row, snapshot=changed)

        return self._change(with_snapshot).snapshot

    def mark(self, sign_in: str, *, signed_out: bool) -> bool:
        """Set or clear the signed-out mark, unless a later sign-in has come. Returns whether this call changed it."""
        is_due = False

        def marked(row: rows.SessionRow) -> rows.SessionRow:
            nonlocal is_due
            is_due = row.info.signed_in == sign_in and (row.info.signed_out_at is not None) != signed_out
            at = self._store.now() if signed_out else None
            return replace(row, info=replace(row.info, signed_out_at=at)) if is_due else row

        self._change(marked)
        return is_due

    def sign_in_lock(self, holder: str) -> AbstractAsyncContextManager[object]:
        """Held by the one process that may run the sign-in script."""
        return leases.hold(self._store, f"sign-in {self.info.name}", holder, poll=_TURN_POLL)

    def begin_script(self) -> SignInScript:
        """Record an automatic sign-in before it starts, so that a crash cannot lead to a second attempt.

        The caller holds `sign_in_lock`. Raises SignInNeeded if the script may not run now.
        """
        self.read()
        script, ran_at, now = self._row.script, self.info.script_ran_at, self._store.now()
        if not script or self.info.script != "ready":
            raise SignInNeeded("it failed the last time, and only a person can try again")
        if ran_at is not None and now < ran_at + MIN_INTERVAL:
            raise SignInNeeded(
                f"it runs at most once an hour, and not again for {rough_span(ran_at + MIN_INTERVAL - now)}"
            )
        self._change(lambda row: replace(row, info=replace(row.info, script="running", script_ran_at=now)))
        return script

    def end_script(self, outcome: Login | Literal["failed", "ready"]) -> None:
        """Store the script's login, or else its new state. The expiry stays, and a person's sign-in meanwhile wins."""

        def ended(row: rows.SessionRow) -> rows.SessionRow:
            if row.info.script is None or row.info.script_ran_at is None:
                return row
            if isinstance(outcome, str):
                return replace(row, info=replace(row.info, script=outcome))
            snapshot = Snapshot.first(carried_over(row.snapshot.login, outcome))
            info = replace(row.info, script="ready", signed_out_at=None, signed_in=snapshot.version.sign_in)
            return replace(row, info=info, snapshot=snapshot)

        self._change(ended)

    @asynccontextmanager
    async def refresh_lock(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            with self._failing_closed():
                lock = leases.hold(self._store, f"refresh {self.info.name}", new_id(), poll=_REFRESH_POLL)
                await stack.enter_async_context(lock)
            yield

    def _change(self, change: Callable[[rows.SessionRow], rows.SessionRow]) -> rows.SessionRow:
        with self._failing_closed():
            with self._store.transaction(rows.subject(self.info.name)):
                row = self._newest()
                if (changed := change(row)) is not row:
                    row = rows.write(self._store, changed)
            self._row = row
            return row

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
    store: Store, name: str, actor: str | None, run_id: str, on_wait: Callable[[str], None] | None
) -> AsyncIterator[LeasedLogin]:
    async with AsyncExitStack() as stack:
        row, turn = _admit(store, name, actor), None
        if row.info.exclusive:
            waiting = leases.hold(store, f"turn {name}", run_id, poll=_TURN_POLL, on_wait=on_wait)
            turn = await stack.enter_async_context(waiting)
            row = _admit(store, name, actor)  # It may have changed or gone during the wait.
        yield LeasedLogin(store, row, turn)


def _admit(store: Store, name: str, actor: str | None) -> rows.SessionRow:
    """The row, if this actor may use it. A session with no owner becomes this actor's."""
    row = rows.load(store, name)
    if row.needs_purge or not (row.info.shared or row.info.owner or actor is None):
        with store.transaction(rows.subject(name)):
            row = rows.load(store, name)
            owner = None if row.info.shared else row.info.owner or actor
            row = rows.write(store, replace(row, info=replace(row.info, owner=owner)))
    if actor is not None and not row.info.shared and row.info.owner != actor:
        raise InputError(
            f"The session {name!r} belongs to the actor {row.info.owner!r}, and this run's actor is {actor!r}.\n"
            f"Give each actor a session of its own, or run `runner session set {name} --shared`."
        )
    return row
