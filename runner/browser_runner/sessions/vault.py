"""The vault: named logins, sealed, each with an owner and an expiry. Listing and revoking need no key."""

import builtins
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.sessions import vault_rows as rows
from browser_runner.sessions.script import SignInScript
from browser_runner.sessions.vault_info import SessionInfo, check_name
from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id

if TYPE_CHECKING:
    from browser_runner.sessions.vault_lease import LeasedLogin
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.login import Login
    from browser_runner_proxy.secrets.store import Snapshot


class Vault:
    def __init__(self, store: Store) -> None:
        self._store = store

    def save(
        self,
        name: str,
        login: "Login",
        *,
        ttl: float,
        shared: bool = False,
        exclusive: bool = False,
        granted: bool = False,
        unattended: bool = False,
        account: str | None = None,
        actor: str | None = None,
        script: SignInScript | None = None,
    ) -> SessionInfo:
        """Store a new sign-in. It beats every older value, keeps the owner, and open runs go on with it."""
        from browser_runner_proxy.secrets.store import Snapshot

        check_name(name)
        _ = self._store.keys  # A keyring may wait for a person: not while the database is locked.
        snapshot = Snapshot.first(login)
        with self._store.transaction(rows.subject(name)):
            old, epoch = self._previous(name)
            now = self._store.now()
            info = SessionInfo(
                name=name,
                sites=tuple(map(str, login.sites)),
                owner=None if shared else actor or (old.owner if old else None),
                account=account,
                shared=shared,
                exclusive=exclusive,
                granted=granted,
                unattended=unattended,
                saved_at=now,
                expires_at=now + ttl,
                signed_in=snapshot.version.sign_in,
                script="ready" if script else None,
                script_files=script.files if script else (),
            )
            if old is None or _is_stricter(info, old):
                epoch = new_id()
            rows.write(self._store, rows.SessionRow(info, snapshot, epoch, script))
        self._store.erase_deleted()
        return info

    def change(self, name: str, change: Callable[[rows.SessionRow], rows.SessionRow]) -> rows.SessionRow:
        """Apply `change` to the stored session, as one step for all processes. Stricter terms end its open runs."""
        _ = self._store.keys
        with self._store.transaction(rows.subject(name)):
            old = rows.load(self._store, name)
            new = change(old)
            new = rows.write(self._store, replace(new, epoch=new_id()) if _is_stricter(new.info, old.info) else new)
        self._store.erase_deleted()
        return new

    def script(self, name: str) -> SignInScript | None:
        return rows.load(self._store, name).script

    def script_files(self) -> builtins.list[str]:
        """The files that any session's credentials command names."""
        files: builtins.list[str] = []
        for row in self._store.execute("SELECT name, facts, revoked_sites FROM sessions"):
            with suppress(SignInNeeded):  # A damaged session runs no script.
                files += rows.parse_info(*row).script_files
        return files

    def list(self) -> list[SessionInfo]:
        self._store.delete_expired_sessions()
        found = self._store.execute("SELECT name, facts, revoked_sites FROM sessions ORDER BY name")
        return [rows.parse_info(*row) for row in found]

    def info(self, name: str) -> SessionInfo:
        return rows.load_info(self._store, name)

    def sites(self, name: str) -> tuple["Site", ...]:
        from browser_runner_proxy.policy.sites import Site

        return tuple(map(Site.parse, self.info(name).sites))

    def snapshot(self, name: str) -> "Snapshot":
        return rows.load(self._store, name).snapshot

    def export(self, name: str) -> "Login":
        return self.snapshot(name).login

    def lease(
        self, name: str, actor: str | None, run_id: str, on_wait: Callable[[str], None] | None = None
    ) -> AbstractAsyncContextManager["LeasedLogin"]:
        """The login for one run. With no `actor` the run is the operator's, who does not become its owner.

        `on_wait` is given the id of each run that has an exclusive session first.
        """
        from browser_runner.sessions.vault_lease import lease

        return lease(self._store, name, actor, run_id, on_wait)

    def revoke(self, name: str, sites: Sequence["Site"] = ()) -> None:
        """Delete the session, or those of its sites that overlap `sites`. Either way its open runs end."""
        with self._store.transaction(rows.subject(check_name(name))):
            if not self._store.execute("SELECT 1 FROM sessions WHERE name = ?", name):
                if not sites and taught_rules.forget_all(self._store, name):  # They outlive an expiry.
                    return
                raise InputError(f"There is no session {name!r}. `runner session list` shows those that exist.")
            some_remain = bool(sites) and self._mark_revoked(name, sites)
            if not some_remain:
                self._store.execute("DELETE FROM sessions WHERE name = ?", name)
                taught_rules.forget_all(self._store, name)
        if some_remain:
            # Without the key the mark stands: nothing reads past it, and the next use deletes the values.
            with suppress(RunnerError):
                _ = self._store.keys
                with self._store.transaction(rows.subject(name)):
                    rows.write(self._store, rows.load(self._store, name))
        self._store.erase_deleted()

    def revoke_all(self) -> builtins.list[str]:
        names = [name for (name,) in self._store.execute("SELECT name FROM sessions ORDER BY name")]
        for name in names:
            # In its transaction, or a write under way could bring the session back.
            with self._store.transaction(rows.subject(name)):
                self._store.execute("DELETE FROM sessions WHERE name = ?", name)
        self._store.execute("DELETE FROM taught_rules")
        self._store.erase_deleted()
        return names

    def _previous(self, name: str) -> tuple[SessionInfo | None, str]:
        with suppress(SignInNeeded):
            info = self.info(name)
            for (epoch,) in self._store.execute("SELECT epoch FROM sessions WHERE name = ?", name):
                return info, epoch
        return None, ""

    def _mark_revoked(self, name: str, sites: Sequence["Site"]) -> bool:
        """Returns whether the session has any site left."""
        held = self.sites(name)
        for site in sites:
            if not any(map(site.overlaps, held)):
                raise InputError(f"The session {name!r} has no site {site}. It has: {', '.join(map(str, held))}.")
        revoked = [own for own in held if any(map(own.overlaps, sites))]
        self._store.execute(
            "UPDATE sessions SET revoked_sites = revoked_sites || ?, epoch = ?, revision = ? WHERE name = ?",
            *("".join(f" {site}" for site in revoked), new_id(), new_id(), name),
        )
        return len(revoked) < len(held)


def _is_stricter(new: SessionInfo, old: SessionInfo) -> bool:
    """Whether runs that were admitted on the old terms must not go on with the new login."""
    return (
        (new.granted and not old.granted)
        or (new.granted and old.unattended and not new.unattended)
        or (new.exclusive and not old.exclusive)
        or (old.shared and not new.shared and new.signed_in == old.signed_in)
        or (new.owner is not None and new.owner != old.owner)
    )
