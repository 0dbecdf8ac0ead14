"""What a person does with sessions: store, export and revoke. Each leaves an audit event."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from browser_runner.audit.log import record
from browser_runner.errors import RunnerError
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.store.database import Store
from browser_runner.store.keys import KeyUnavailable
from browser_runner_proxy.interfaces import Event

if TYPE_CHECKING:
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.login import Login

type Source = Literal["login", "import", "grant"]


@dataclass(frozen=True, slots=True)
class Terms:
    """What the person says about a new session. `signed_out` and `token_endpoint` beat what was observed."""

    ttl: float
    shared: bool = False
    exclusive: bool = False
    unattended: bool = False
    account: str | None = None
    readable: tuple[str, ...] = ()
    signed_out: str | None = None
    token_endpoint: str | None = None

    def applied_to(self, login: "Login") -> "Login":
        return replace(
            login,
            readable=frozenset(self.readable),
            signed_out=self.signed_out or login.signed_out,
            token_endpoint=self.token_endpoint or login.token_endpoint,
        )


class Sessions:
    """`by` is the person, as the audit log names them."""

    def __init__(self, store: Store, by: str) -> None:
        self._store = store
        self._vault = Vault(store)
        self._by = by

    def find(self, name: str) -> SessionInfo | None:
        """None also for a damaged record, which a new login may replace."""
        try:
            return self._vault.info(name)
        except RunnerError:
            return None

    def keep(self, name: str, login: "Login", terms: Terms, source: Source) -> SessionInfo:
        info = self._vault.save(
            name,
            terms.applied_to(login),
            ttl=terms.ttl,
            shared=terms.shared,
            exclusive=terms.exclusive,
            granted=source == "grant",
            unattended=terms.unattended,
            account=terms.account,
        )
        facts = info.as_json()
        details = {key: facts[key] for key in ("expires_at", "shared", "exclusive", "unattended")}
        self._record(source, name, info.sites, **details)
        return info

    def export(self, name: str) -> dict[str, Any]:
        """The real storageState. It is not handed over unless the export is on record."""
        from browser_runner_proxy.secrets.cookies.shielding import is_shielded

        login = self._vault.export(name)
        self._record("export", name, list(map(str, login.sites)))
        # A storageState cannot say "unknown", and a plain false would unshield the cookie when it is imported again.
        cookies = tuple(
            replace(cookie, http_only=is_shielded(cookie, login.readable)) if cookie.http_only is None else cookie
            for cookie in login.cookies
        )
        return replace(login, cookies=cookies).to_storage_state()

    def revoke(self, name: str, sites: Sequence["Site"] = ()) -> bool:
        """Returns whether the revocation is on record: it needs no key, but the log does."""
        held = self._sites()
        with self._store.using_reserve():
            self._vault.revoke(name, sites)
            return self._record_revoked([name], held)

    def revoke_all(self) -> tuple[list[str], bool]:
        held = self._sites()
        with self._store.using_reserve():
            names = self._vault.revoke_all()
            return names, self._record_revoked(names, held)

    def _sites(self) -> dict[str, tuple[str, ...]]:
        try:
            return {info.name: info.sites for info in self._vault.list()}
        except RunnerError:  # A damaged record must not stand in the way of revoking it.
            return {}

    def _record_revoked(self, names: Sequence[str], held: dict[str, tuple[str, ...]]) -> bool:
        left = self._sites()
        try:
            for name in names:
                self._record("revoke", name, [site for site in held.get(name, ()) if site not in left.get(name, ())])
        except KeyUnavailable:
            return False
        return True

    def _record(self, action: str, name: str, sites: Sequence[str], **details: object) -> None:
        record(self._store, self._by, Event(",".join(sites), f"session.{action}", "", details=details), name)
