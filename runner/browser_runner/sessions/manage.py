"""What a person does with sessions: store, change, export and revoke. Each leaves an audit event."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from browser_runner.audit.log import record
from browser_runner.errors import RunnerError
from browser_runner.sessions.options import DEFAULT_TTL, SessionOptions, carried_over, with_learned
from browser_runner.sessions.script import SignInScript
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.sessions.vault_rows import SessionRow
from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner.store.keys import KeyUnavailable
from browser_runner_proxy.interfaces import Event

if TYPE_CHECKING:
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.login import Learned, Login, Probe

type Source = Literal["login", "import", "grant"]


# What `session set --unset` takes, and what it empties in the login.
UNSETTABLE: dict[str, dict[str, Any]] = {
    "shield": {"shield": frozenset()},
    "readable": {"readable": frozenset()},
    "signed-out": {"signed_out_patterns": ()},
    "start-url": {"start_url": None},
    "token-endpoint": {"token_endpoint": None},
    "account": {},
    "script": {},
    "places": {},
}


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

    def find_login(self, name: str) -> "Login | None":
        try:
            return self._vault.export(name)
        except RunnerError:
            return None

    def keep(
        self, name: str, login: "Login", options: SessionOptions, source: Source, script: SignInScript | None = None
    ) -> tuple[SessionInfo, "Login"]:
        """Store a new login in place of any other of that name, and return it as it was stored."""
        if old := self.find_login(name):
            # Forgetting to repeat --shield must not hand a secret to jobs, and confirmed places still hold.
            login = replace(login, shield=login.shield | old.shield)
            login = with_learned(login, old.learned) if login.sites == old.sites else login
        login = options.applied_to(login)
        info = self._vault.save(
            name,
            login,
            ttl=options.ttl or DEFAULT_TTL,
            shared=bool(options.shared),
            exclusive=bool(options.exclusive),
            granted=source == "grant",
            unattended=options.unattended,
            account=options.account,
            script=script,
        )
        self._record_terms(source, info)
        return info, login

    def set_options(self, name: str, options: SessionOptions, unset: Sequence[str] = ()) -> SessionRow:
        """Empty the options that `unset` names, and then apply those that were given. `ttl` counts from now."""

        def changed(row: SessionRow) -> SessionRow:
            login, info = row.snapshot.login, row.info
            options.check_against(login.sites)
            for option in unset:
                login = replace(login, **UNSETTABLE[option])
            if "places" in unset:
                login = replace(login, learned=replace(login.learned, places=(), token_endpoints=()))
            if "script" in unset:
                row, info = replace(row, script=None), replace(info, script=None, script_files=())
            shared = info.shared if options.shared is None else options.shared
            info = replace(
                info,
                shared=shared,
                owner=None if shared else info.owner,
                exclusive=info.exclusive if options.exclusive is None else options.exclusive,
                account=options.account or (None if "account" in unset else info.account),
                expires_at=self._store.now() + options.ttl if options.ttl else info.expires_at,
            )
            return replace(row, info=info, snapshot=row.snapshot.advanced(options.applied_to(login)))

        row = self._vault.change(name, changed)
        self._record_terms("set", row.info, shield=len(options.shield), readable=len(options.readable))
        return row

    def sign_in_again(self, name: str, login: "Login", ttl: float) -> None:
        """Store a sign-in from the console. A session that exists keeps its options, so that its runs can go on."""
        options, script = SessionOptions(ttl), None
        if (earlier := self.find(name)) and (old := self.find_login(name)):
            options = SessionOptions(ttl, earlier.shared, earlier.exclusive, account=earlier.account)
            login = carried_over(old, login)
            script = self._vault.script(name) if login.sites == old.sites else None
        self.keep(name, login, options, "login", script)

    def learn(
        self, name: str, sign_in: str, found: "Learned", probe: "Probe | None", *, signed_in: bool | None
    ) -> None:
        """Store what `session check` has found about the given sign-in, and set or clear the signed-out mark."""

        def changed(row: SessionRow) -> SessionRow:
            if row.info.signed_in != sign_in:
                raise RunnerError(f"The session {name!r} was signed in again during the check. Check it once more.")
            login, info = with_learned(row.snapshot.login, found), row.info
            if signed_in is not None:
                info = replace(info, signed_out_at=None if signed_in else info.signed_out_at or self._store.now())
            return replace(row, info=info, snapshot=row.snapshot.advanced(replace(login, probe=probe or login.probe)))

        sites = self._vault.change(name, changed).info.sites
        self._record("check", name, sites, signed_in=signed_in, new_places=len(found.places + found.token_endpoints))

    def record_signed_out(self, name: str, run_id: str) -> None:
        self._record("signed_out", name, self._vault.info(name).sites, found_by=run_id)

    def record_sign_in(self, name: str) -> None:
        self._record_terms("login", self._vault.info(name))

    def teach(self, name: str, tables: Sequence[Mapping[str, Any]]) -> None:
        rules = taught_rules.add(self._store, name, tables, self._by)
        self._record("teach", name, self._vault.info(name).sites, rules=[rule.number for rule in rules])

    def forget(self, name: str, number: int) -> None:
        taught_rules.forget(self._store, name, number)
        self._record("forget", name, self._sites().get(name, ()), rules=[number])

    def export(self, name: str) -> dict[str, Any]:
        """The real storageState. It is not handed over unless the export is on record."""
        from browser_runner_proxy.secrets.values.classify import Classifier

        login = self._vault.export(name)
        self._record("export", name, list(map(str, login.sites)))
        # A storageState cannot say "unknown", and a plain false would unshield the cookie when it is imported again.
        classify = Classifier(login).whole_cookie
        cookies = tuple(
            replace(cookie, http_only=value.shielded)
            if cookie.http_only is None and (value := classify(cookie))
            else cookie
            for cookie in login.cookies
        )
        # An import would have to guess again at what the operator has said, or the sign-in has shown, to be secret.
        shield = sorted({*login.shield, *(name.partition(" ")[2] for name in login.learned.sent)} - login.readable)
        return replace(login, cookies=cookies).to_storage_state() | ({"shield": shield} if shield else {})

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

    def _record_terms(self, action: str, info: SessionInfo, **details: object) -> None:
        facts = info.as_json()
        terms = {key: facts[key] for key in ("expires_at", "shared", "exclusive", "unattended")}
        self._record(action, info.name, info.sites, **terms, script=info.script is not None, **details)

    def _record(self, action: str, name: str, sites: Sequence[str], **details: object) -> None:
        record(self._store, self._by, Event(",".join(sites), f"session.{action}", "", details=details), name)
