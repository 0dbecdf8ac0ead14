"""A RunSpec, read and checked. Whatever is wrong with a run's input is found here, before anything starts."""

import ipaddress
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from browser_runner.approvals.prompt import has_terminal
from browser_runner.approvals.queue import local_user
from browser_runner.errors import InputError, reading
from browser_runner.policy_tools.load import PolicyDraft, read_policy
from browser_runner.run.login import PlannedLogin, find_sessions, plan_own_login, plan_session
from browser_runner.run.own_files import secret_files
from browser_runner.run.spec import Approvals, RunSpec
from browser_runner.sandbox.destinations import check_outputs
from browser_runner.sandbox.emulation import Emulation
from browser_runner.sandbox.host_files import Input, collect_inputs, collect_modules
from browser_runner.sessions.vault import Vault
from browser_runner.store.database import Store
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.schema import policy_digest
from browser_runner_proxy.policy.sites import Site, canonical_host
from browser_runner_proxy.secrets.api_keys import ApiKey
from browser_runner_proxy.transport.client_certificate import PASSWORD_VARIABLE, ClientCertificate

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_VARIABLE = 100_000
_MAX_CA_FILE = 4 * 1024 * 1024


class Caller(Enum):
    """Who starts a run. That decides who is asked, unless an option or a setting does."""

    COMMAND = auto()
    WATCHED_COMMAND = auto()
    MCP_CLIENT = auto()
    PROGRAM = auto()
    # A program with an approver of its own, or one that a person attends through the service's console.
    ATTENDED_PROGRAM = auto()


@dataclass(frozen=True, slots=True)
class Plan:
    spec: RunSpec
    policy: Policy
    actor: str
    task: str | None
    # At least one, which may be empty. Only sessions come several together.
    logins: tuple[PlannedLogin, ...]
    api_keys: Sequence[ApiKey]
    inputs: Sequence[Input]
    emulation: Emulation
    pins: dict[str, ipaddress.IPv4Address | ipaddress.IPv6Address]
    extra_ca: str | None = field(repr=False)
    approvals: Approvals
    timeout: float
    approval_timeout: float
    client_certificates: Sequence[ClientCertificate] = ()
    # Its agent may have a shell, so `runner approve` answers its questions only at a terminal.
    needs_terminal: bool = False
    # Shared by the runs of one plan, such as an MCP server's.
    history: History = field(default_factory=History)
    # Only in a person's sign-in, which has no job: the sites at which nothing is a question.
    signs_in_at: tuple[Site, ...] = ()

    @property
    def login(self) -> PlannedLogin:
        """The first login. A run that has no session, or that no agent drives, has no other."""
        return self.logins[0]

    @property
    def sessions(self) -> tuple[str, ...]:
        return tuple(login.session for login in self.logins if login.session)

    @property
    def account(self) -> str | None:
        """All the logins, as a person is told of them."""
        return ", ".join(login.account for login in self.logins if login.account) or None

    @property
    def granted(self) -> bool:
        """Whether any login was lent from a person's own browser."""
        return any(login.granted for login in self.logins)

    def login_at(self, origin: Origin) -> PlannedLogin:
        """The login whose site this is, or else the first."""
        return self.login if len(self.logins) == 1 else self.login_with(Site.of(origin))

    def login_with(self, site: Site) -> PlannedLogin:
        """The login that has a part of this site, or else the first."""
        return next((each for each in self.logins if any(map(site.overlaps, each.sites))), self.login)

    @property
    def job_name(self) -> str | None:
        """The job's file or its program, with no argument, which could be a secret."""
        job = self.spec.job
        return Path(job.name or job.args[0]).name if job else None

    @property
    def facts(self) -> dict[str, object]:
        """What the run's first audit event says about it."""
        policy = self.policy
        sites = {"allow": policy.allow, "assets": policy.assets, "private": policy.private, "tunnel": policy.tunnel}
        listed = {key: list(map(str, value)) for key, value in sites.items() if value}
        return {"job": self.job_name, "approvals": self.approvals, **listed, "policy_digest": policy_digest(policy)}


def make_plan(
    spec: RunSpec, store: Store, *, caller: Caller = Caller.PROGRAM, draft: PolicyDraft | None = None
) -> Plan:
    """Raises InputError, or SignInNeeded for a session that is gone. It may block, so keep it off an event loop.

    `draft` is the spec's policy, where that has been read already.
    """
    settings = store.settings
    approvals = _approvals_mode(spec.approvals or settings.approvals, caller)
    api_keys = read_api_keys(spec)
    _check_environment(spec, api_keys)
    emulation = spec.emulation()
    check_outputs(spec.out, spec.audit, spec.result)
    inputs = collect_inputs(spec.inputs, secret_files(spec, store))
    if spec.job and spec.job.folder:
        inputs += collect_modules(spec.job.folder, secret_files(spec, store))
    pins = dict(map(_parse_pin, spec.resolve))
    extra_ca = _read_ca(path) if (path := spec.ca_file or settings.ca_file) else None
    with reading("--client-cert"):
        certificates = [ClientCertificate.read(text, os.environ.get(PASSWORD_VARIABLE)) for text in spec.client_cert]
    draft = draft or read_policy(
        spec.policy, allow=spec.allow, assets=spec.assets, private=spec.private, read=spec.read, write=spec.write
    )
    actor = spec.actor or settings.actor or draft.policy.actor or local_user()
    with reading("--grant"):
        granted_sites = [Site.parse(text) for text in spec.grant]
    attended = approvals != "deny"
    sessions = tuple(plan_session(info, attended=attended) for info in find_sessions(spec, draft.policy, store))
    policy = draft.finish(
        session_sites=[site for session in sessions for site in session.sites],
        extra_sites=[*granted_sites, *(each.site for each in api_keys), *(each.site for each in certificates)],
        has_login=spec.state is not None,
    )
    if len(sessions) > 1:
        from browser_runner.run.several_logins import check_apart

        check_apart(sessions, policy, Vault(store))
    return Plan(
        spec=spec,
        policy=policy,
        actor=actor,
        task=spec.task or policy.task,
        logins=sessions or (plan_own_login(spec, policy, granted_sites, attended=attended),),
        api_keys=api_keys,
        inputs=inputs,
        emulation=emulation,
        pins=pins,
        extra_ca=extra_ca,
        client_certificates=certificates,
        approvals=approvals,
        needs_terminal=caller is Caller.MCP_CLIENT and approvals != "queue",
        timeout=spec.timeout or settings.timeout,
        approval_timeout=spec.approval_timeout or settings.approval_timeout,
    )


def _approvals_mode(chosen: Approvals | None, caller: Caller) -> Approvals:
    if caller is Caller.MCP_CLIENT:
        return chosen or "ask"
    if chosen == "ask" and not has_terminal():
        raise InputError("--approvals ask needs a terminal, and there is none. Choose queue or deny.")
    if chosen:
        return chosen
    if caller in (Caller.COMMAND, Caller.WATCHED_COMMAND) and has_terminal():
        return "ask"
    return "queue" if caller in (Caller.WATCHED_COMMAND, Caller.ATTENDED_PROGRAM) else "deny"


def read_api_keys(spec: RunSpec) -> list[ApiKey]:
    with reading("--secret"):
        return [ApiKey.parse(text, os.environ) for text in spec.secret]


def _check_environment(spec: RunSpec, api_keys: Sequence[ApiKey]) -> None:
    for name, value in spec.env.items():
        if not _VARIABLE.fullmatch(name):
            raise InputError("--env: a name may have only letters, digits and _. Write it as KEY=VALUE.")
        if "\0" in value or len(os.fsencode(value)) > _MAX_VARIABLE:
            raise InputError(f"--env {name}: a value is text of up to {_MAX_VARIABLE:,} bytes. Pass data with --in.")
        if any(name == key.variable for key in api_keys):
            raise InputError(f"--env {name}: --secret already sets it, to a stand-in. Remove the --env.")


def _parse_pin(text: str) -> tuple[str, ipaddress.IPv4Address | ipaddress.IPv6Address]:
    name, _, address = text.partition("=")
    with suppress(ValueError):
        return canonical_host(name.strip()), ipaddress.ip_address(address.strip().strip("[]"))
    raise InputError(f"--resolve {text}: give a name and an IP address, with no port, such as app.test=127.0.0.1.")


def _read_ca(path: Path) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        with path.open("rb") as file:
            text = file.read(_MAX_CA_FILE + 1)
        if len(text) > _MAX_CA_FILE:
            raise InputError(f"--ca-file {path}: it is over {_MAX_CA_FILE >> 20} MiB. Give only the CA's certificate.")
        certificates = x509.load_pem_x509_certificates(text)
    except OSError as error:
        raise InputError(f"--ca-file {path}: {error.strerror}.") from None
    except ValueError:
        convert = "openssl x509 -inform der -in FILE -out ca.pem"
        raise InputError(f"--ca-file {path}: it holds no PEM certificate. Convert a DER file: {convert}") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)
