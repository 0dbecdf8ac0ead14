"""Whose login a run has, where it is kept, and how much of it enters the sandbox."""

import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from browser_runner.check.items import Finding, Item, confirm, failed, passed
from browser_runner.run.plan import Plan
from browser_runner.sessions.report import listed
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.settings import Settings, own_key_file
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner_proxy.policy.tripwires.words import words_in
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import Login

LONG_LIFETIME = 30 * 86400

_PRIVILEGED = {"admin", "administrator", "root", "superuser", "owner"}
_ONE_TIME_CODES = re.compile(r"(?<![a-z])([th]?otp|2fa|mfa|two_?factor)(?![a-z])", re.IGNORECASE)
_SEED = re.compile(r"otpauth(-migration)?://.*|(?=.*[2-7])(?=.*[A-Z])([A-Z2-7]{4} ?){4,16}[A-Z2-7]*=*")
_CREDENTIALS = {"password", "passwd", "pass", "pwd", "secret", "token", "key", "apikey", "cookie", "credentials"}
_SIGN_IN = "runner session login NAME URL"


def login_items(plan: Plan, store: Store) -> Iterator[Item]:
    vault = Vault(store)
    sessions = [vault.info(name) for name in plan.sessions]
    logins = [
        vault.export(each.session) if each.session else each.own.read().login if each.own else None
        for each in plan.logins
    ]
    yield Item.of("account", "A dedicated, low-privilege account", _account(plan, sessions), "The run has no login.")
    yield Item.of("profile", "An isolated profile, not your daily browser", _profile(plan))
    yield Item.of("state", "State is private, and outside any repository", _state(plan, store.settings))
    expiry = _expiry(plan, sessions, store)
    yield Item.of("expiry", "The login expires and can be revoked", expiry, "The run has no login.")
    secrets = dict.fromkeys(finding for login in logins for finding in _secrets(plan, login))
    yield Item.of("secrets", "Secrets stay outside the sandbox", secrets, "The run has no login and no --secret.")
    yield Item.of(
        "environment", "No seed or credential is in --env", _environment(plan), "Nothing in --env looks like one."
    )


def _account(plan: Plan, sessions: Sequence[SessionInfo]) -> Iterator[Finding]:
    fix = f"Make an account for the agent, with only the rights that its task needs, and sign in as that: {_SIGN_IN}"
    privileged = [each.account for each in sessions if _PRIVILEGED & words_in((each.account or "").partition("@")[0])]
    for account in privileged:
        yield failed(f'The account is called "{account}", as an administrator is.', fix)
    if plan.account and not privileged:
        yield confirm(f"It uses {plan.account}. The job can read all that this account can.", fix)
    for session in sessions:
        if not session.shared and session.owner not in (None, plan.actor):
            problem = f"The session belongs to the actor {session.owner}, so a run as {plan.actor} would not start."
            yield failed(problem, "Give each actor a session of its own.")
    if plan.api_keys:
        variables = listed([key.variable for key in plan.api_keys])
        yield confirm(f"It uses the key in {variables}.", "Issue a key for this task alone, with a spending limit.")


def _profile(plan: Plan) -> Iterator[Finding]:
    if plan.granted:
        yield failed("The login is lent from your own browser.", f"Give the agent a login of its own: {_SIGN_IN}")
    yield passed("Each run gets a new browser, with no history, extensions or saved passwords.")


def _state(plan: Plan, settings: Settings) -> Iterator[Finding]:
    places = [(settings.home, "RUNNER_HOME")]
    if not settings.key and (key_file := settings.key_file or own_key_file()).is_file():
        places.append((key_file, "RUNNER_KEY_FILE"))
    if isinstance(plan.spec.state, Path) and plan.spec.state.is_file():
        places.append((plan.spec.state, "--state"))
    for path, option in places:
        yield from list(_exposure(path, option)) or [passed(f"Only you can read {path}.")]


def _exposure(path: Path, option: str) -> Iterator[Finding]:
    if not path.exists():
        return
    real = path.resolve()
    if real.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield failed(f"Other users have access to {path}.", f"chmod go= {path}")
    if repository := next((folder for folder in (real, *real.parents) if (folder / ".git").exists()), None):
        yield failed(f"{path} is in the repository {repository}.", f"Move it out, and name the new place in {option}.")


def _expiry(plan: Plan, sessions: Sequence[SessionInfo], store: Store) -> Iterator[Finding]:
    for session in sessions:
        left = session.expires_at - store.now()
        text = f"It expires in {rough_span(left)}. To end it sooner: runner session revoke {session.name}"
        shorter = f"runner session set {session.name} --ttl 7d"
        yield confirm(text, shorter) if left > LONG_LIFETIME else passed(text)
        if trouble := session.trouble(store.now()):
            yield failed(f"Runs may not be able to use it: {trouble}.", f"runner session check {session.name}")
    if plan.login.own and plan.login.granted:
        yield passed("It is lent for one run, and stored nowhere.")
    elif plan.login.own:
        yield confirm(
            "The runner can neither expire nor revoke a login that is given with --state.",
            "runner session import NAME FILE --site SITE --ttl 7d, then delete the file.",
        )


def _secrets(plan: Plan, login: Login | None) -> Iterator[Finding]:
    found = describe(login) if login else None
    if shielded := [*(found.shielded if found else ()), *(f"${key.variable}" for key in plan.api_keys)]:
        yield passed(f"Shielded, so the job gets stand-ins: {listed(shielded, most=200)}")
    if found and found.readable:
        yield confirm(
            f"These enter as they are: {listed(found.readable, most=200)}",
            "Anti-CSRF tokens and preferences may. If one of them is a login, remove it and import the rest again.",
        )
    elif found and not found.shielded:
        yield failed("The login holds nothing for the allowed sites.", f"Sign in again: {_SIGN_IN}")


def _environment(plan: Plan) -> Iterator[Finding]:
    for name, value in plan.spec.env.items():
        if _ONE_TIME_CODES.search(name) or _SEED.fullmatch(value):
            yield failed(
                f"{name} looks like a seed for one-time codes, with which a job can sign in from anywhere.",
                f"Remove it, and let a person sign in: {_SIGN_IN}",
            )
        elif _CREDENTIALS & words_in(name):
            yield failed(
                f"{name} looks like a credential, and --env hands it to the job as it is.",
                f"Use --secret {name}=SITE for a key, or a session for a password.",
            )
