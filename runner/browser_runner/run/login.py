"""Which logins a run gets: stored sessions, a state file, a grant, or none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from browser_runner.errors import InputError
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.options import SessionOptions
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.store.database import Store
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.store import MemoryLoginStore

if TYPE_CHECKING:
    from browser_runner.sessions.login.traffic import Traffic
    from browser_runner.sessions.report import LoginReport
    from browser_runner_proxy.secrets.login import Login
    from browser_runner_proxy.transport.interfaces import Network

_UNATTENDED = "a login that is lent from a person's own browser needs that person at hand, and nobody can be asked"


@dataclass(frozen=True, slots=True)
class PlannedLogin:
    """`session` is leased from the vault when the run starts. `own` is a login that is stored nowhere.

    The last three are only for runs that no agent drives. `for_operator` opens a session without owning it, with its
    storage as at the sign-in. Without `shields`, the sandbox gets real values. `traffic` records all that is sent.
    """

    session: str | None = None
    own: MemoryLoginStore | None = field(default=None, repr=False)
    account: str | None = None
    granted: bool = False
    warnings: Sequence[str] = ()
    # Those of a session, as the run began.
    sites: tuple[Site, ...] = ()
    for_operator: bool = False
    shields: bool = True
    traffic: "Traffic | None" = field(default=None, repr=False)

    def tapped(self, network: "Network") -> "Network":
        if self.traffic is None:
            return network
        from browser_runner.sessions.login.tap import TappedNetwork

        return TappedNetwork(network, self.traffic)


def find_sessions(spec: RunSpec, policy: Policy, store: Store) -> list[SessionInfo]:
    given = {"--session": spec.session or None, "--state": spec.state, "--grant": spec.grant or None}
    options = [option for option, value in given.items() if value is not None]
    if len(options) > 1:
        raise InputError(f"{' and '.join(options)} each give a login. Keep one: only sessions can be used together.")
    names = spec.session if options else store.settings.sessions or policy.session
    if spec.save_storage and not names:
        raise InputError("--save-storage saves to a stored session, and this run has none. Add --session NAME.")
    if (spec.readable or spec.shield) and spec.state is None and not spec.grant:
        # What a stored session shields is for whoever stored it to say.
        flag = "--readable" if spec.readable else "--shield"
        raise InputError(
            f"{flag} goes with --state or --grant. For a session, use `runner session set NAME {flag} ...`.\n"
            "With no login, pages and jobs can read every cookie that is not HttpOnly."
        )
    return [Vault(store).info(name) for name in dict.fromkeys(names)]


def plan_session(session: SessionInfo, *, attended: bool) -> PlannedLogin:
    if session.granted and not (attended or session.unattended):
        raise InputError(
            f"--session {session.name}: {_UNATTENDED}.\n"
            "Run it at a terminal or with --approvals queue, or grant it again with --unattended."
        )
    account = f"{session.account} (session {session.name})" if session.account else f"session {session.name}"
    sites = tuple(map(Site.parse, session.sites))
    return PlannedLogin(session.name, account=account, granted=session.granted, sites=sites)


def plan_own_login(spec: RunSpec, policy: Policy, granted_sites: Sequence[Site], *, attended: bool) -> PlannedLogin:
    """The login of a run that has no session."""
    if granted_sites:
        if not attended:
            raise InputError(f"--grant: {_UNATTENDED}.\nRun it at a terminal or with --approvals queue.")
        return _from_grant(granted_sites, spec)
    return PlannedLogin() if spec.state is None else _from_state(spec.state, policy, spec)


def _from_grant(sites: Sequence[Site], spec: RunSpec) -> PlannedLogin:
    import asyncio

    from browser_runner.sessions.grant.take import grant_login

    return replace(_own(*asyncio.run(grant_login(sites)), spec, "your own browser's login"), granted=True)


def _from_state(state: Path | bytes, policy: Policy, spec: RunSpec) -> PlannedLogin:
    from browser_runner.sessions.importers.read import read_login

    if not policy.allow:
        raise InputError("--state: a login is used only for the allowed sites, and there are none. Add --allow SITE.")
    is_file = isinstance(state, Path) and state != Path("-")
    login, report = read_login(state if is_file or isinstance(state, bytes) else "-", policy.allow)
    account = f"the login in {state!s}" if is_file else "the login that was given for this run"
    return _own(login, report, spec, account)


def _own(login: "Login", report: "LoginReport", spec: RunSpec, account: str) -> PlannedLogin:
    from browser_runner.sessions.report import warnings_about

    login = SessionOptions(shield=spec.shield, readable=spec.readable).applied_to(login)
    warnings = [*report.dropped_lines(), *report.warnings, *warnings_about(login)]
    return PlannedLogin(own=MemoryLoginStore(login), account=account, warnings=warnings)
