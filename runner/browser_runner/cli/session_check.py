"""`runner session check`, which is also the last step of `runner session login`."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.session_options import open_sessions, reach_options
from browser_runner.errors import SignInNeeded
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.manage import Sessions
from browser_runner.store.database import Store
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.check.session import CheckResult, Discovery


@click.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="A JSON object.")
@click.option("--yes", is_flag=True, help="Accept each new place that is a header. Any other needs a terminal.")
@reach_options
def check(name: str, as_json: bool, yes: bool, **reach: Any) -> None:
    """Open a session with no agent, and say whether it works. It exits 4 if not."""
    with open_sessions() as (store, sessions):
        result = run_check(store, sessions, name, RunSpec(**reach), yes=yes)
    print(json.dumps(_as_json(name, result), indent=2) if as_json else as_text(name, result))
    sys.exit(0 if result.works else SignInNeeded.exit_code)


def run_check(store: Store, sessions: Sessions, name: str, reach: RunSpec, *, yes: bool) -> "CheckResult":
    import asyncio

    from browser_runner.check.session import check_session

    def confirm(found: "Discovery") -> bool:
        if yes and _kind(found) == "header":
            return True
        if not sys.stdin.isatty():
            return False
        say(f"New: {one_line(_describe(found))}.")
        if _kind(found) != "token endpoint":
            say("A job can have the real value sent there. Say no if the site would store it or show it.")
        return click.confirm("Allow that?", err=True)

    return asyncio.run(check_session(store, sessions, name, reach, confirm))


def as_text(name: str, result: "CheckResult") -> str:
    from browser_runner.audit.masking import mask_url
    from browser_runner.run.report import describe_problem
    from browser_runner.sessions.addresses import start_url
    from browser_runner.sessions.report import listed
    from browser_runner_proxy.secrets.describe import describe

    outside, page = listed(describe(result.login).shielded, most=200), mask_url(start_url(result.login))
    if result.signed_in is False:
        lines = [f"Session {name} is signed out at {page}. Sign in again: runner session login {name} URL"]
    elif not result.works:
        lines = [f"Session {name} does not work with stand-ins yet."]
    elif result.signed_in:
        lines = [f"Session {name} works, and these values stay outside the sandbox: {outside}"]
    else:
        lines = [
            f"Session {name} opens, and these values stay outside the sandbox: {outside}",
            f"Whether it is signed in is not known: {page} answers alike with and without the login.",
            f"  If another page needs the login, name it and check again: runner session set {name} --start-url URL",
        ]
    lines += [f"Allowed: {_describe(found)}" for found in result.accepted]
    lines += [f"Not confirmed: {_describe(found)}" for found in result.unconfirmed]
    if result.unconfirmed:
        how = "with --yes" if all(_kind(found) == "header" for found in result.unconfirmed) else "at a terminal"
        lines.append(f"  To confirm, run `runner session check {name}` {how}.")
    for label, problems in (("Problem", result.faults), ("Note", result.notes)):
        for problem in problems:
            lines += [f"{label}: {describe_problem(problem)}", *([f"  {problem.fix}"] if problem.fix else [])]
    if result.probe:
        lines.append(f"Probe, by which runs confirm a sign-out: GET {mask_url(result.probe.url)}")
    return "\n".join(map(one_line, lines))


def _as_json(name: str, result: "CheckResult") -> dict[str, object]:
    from browser_runner.audit.masking import mask_url
    from browser_runner_proxy.secrets.describe import describe

    values = describe(result.login)
    places = [*((each, True) for each in result.accepted), *((each, False) for each in result.unconfirmed)]
    return {
        "session": name,
        "works": result.works,
        "signed_in": result.signed_in,
        "probe": result.probe and mask_url(result.probe.url),
        "shielded": values.shielded,
        "readable": values.readable,
        "new_places": [{"kind": _kind(it), "place": _describe(it), "accepted": accepted} for it, accepted in places],
        "problems": list(map(asdict, result.faults)),
        "notes": list(map(asdict, result.notes)),
    }


def _kind(found: "Discovery") -> str:
    return getattr(found, "kind", "token endpoint")


def _describe(found: "Discovery") -> str:
    from browser_runner_proxy.secrets.login import Place

    if isinstance(found, Place):
        return f"the page sends {found}"
    return f"the page gets tokens from {found.url}" + ", and sends it the refresh token" * found.refreshes
