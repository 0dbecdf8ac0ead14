"""`runner service install`, `policy` and `uninstall`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.params import read_params
from browser_runner.errors import InputError, RunnerError
from browser_runner.installation import accounts, layout
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.installation.steps import Step


def _plan_options[Command: Callable[..., Any]](command: Command) -> Command:
    command = click.option("--yes", "-y", is_flag=True, help="Do not ask before starting.")(command)
    return click.option("--dry-run", is_flag=True, help="Only show the plan.")(command)


_SESSION = click.option(
    "--session",
    "sessions",
    multiple=True,
    metavar="NAME",
    help="Offer a policy that only names this login. Repeatable.",
)


@click.group()
def service() -> None:
    """Install the service under an account of its own, or remove it."""


@service.command()
@click.option("--policy", "files", multiple=True, type=Path, metavar="FILE", help="Offer a copy of it. Repeatable.")
@_SESSION
@click.option("--user", metavar="NAME", help="Whose commands to point at the service. [default: who ran sudo]")
@click.option("--port", type=click.IntRange(1024, 65535), metavar="N", help="Its port on 127.0.0.1. [default: 8420]")
@_plan_options
@click.argument("options", nargs=-1, metavar="[-- OPTIONS OF runner serve]")
def install(
    files: Sequence[Path],
    sessions: Sequence[str],
    user: str | None,
    port: int | None,
    dry_run: bool,
    yes: bool,
    options: Sequence[str],
) -> None:
    """Run the service under an account of its own, and make your commands its clients. Use sudo.

    An agent with your shell can then use the logins, within the policies, but cannot read them or approve for itself.
    Run it again to upgrade, to add a user, or to restart the service.

    \b
    Example:
      sudo "$(which runner)" service install --session work
    """
    from browser_runner.cli.serve import serve
    from browser_runner.installation import daemon, steps

    _require_root("install")
    person = _find_person(user)
    if read_params(serve, list(options))[0].keys() & {"policies", "listen"}:
        raise InputError("Give --policy and --port before the `--`: the service's policies and address are set here.")
    serve.make_context("runner serve", list(options))
    earlier = steps.Choices.earlier()
    choices = replace(earlier, port=port or earlier.port, options=options or earlier.options)
    policies = list(steps.policy_steps(files, sessions, [*accounts.people(), person]))
    if not _apply(steps.install_steps(person, choices, policies), dry_run=dry_run, yes=yes):
        return

    sudo = layout.sudo_runner()
    print(f"\nInstalled. The console is at {choices.url}/console/, and `{sudo} token --approver` prints its token.")
    if not daemon.has_manager():
        print(f"There is no systemd here, so it is not running. Have your init system run, as {layout.ACCOUNT}:")
        print(f"  {one_line(shlex.join(choices.command))}")
    if not any(layout.POLICIES.glob("*.toml")):
        print(f"It has no policy yet. Add one: {sudo} service policy FILE, or --session NAME")
    print(f"To sign in: {sudo} session login {sessions[0] if sessions else 'NAME'} URL", flush=True)
    for exposure in steps.exposures_of(person):
        say(f"Warning: the logins are not safe yet. {one_line(exposure.text)}\n  {one_line(exposure.fix)}")


@service.command()
@click.argument("files", nargs=-1, type=Path, metavar="[FILE]...")
@_SESSION
@_plan_options
def policy(files: Sequence[Path], sessions: Sequence[str], dry_run: bool, yes: bool) -> None:
    """Give the installed service a copy of each policy FILE, new or changed. It applies at once. Use sudo."""
    from browser_runner.installation import steps

    _require_root("policy")
    if not layout.CLIENTS.is_dir():
        raise InputError("No service is installed. Run `sudo runner service install` first.")
    if not (files or sessions):
        raise click.UsageError("Give a policy's file, or --session NAME.")
    _apply(steps.policy_steps(files, sessions, accounts.people()), dry_run=dry_run, yes=yes)


@service.command()
@click.option("--purge", is_flag=True, help="Also delete its key, logins, audit logs and policies.")
@_plan_options
def uninstall(purge: bool, dry_run: bool, yes: bool) -> None:
    """Stop and remove the installed service. Use sudo."""
    from browser_runner.installation import steps

    _require_root("uninstall")
    if plan := list(steps.uninstall_steps(purge=purge)):
        _apply(plan, dry_run=dry_run, yes=yes)
    else:
        print("No service is installed.")


def _require_root(name: str) -> None:
    if os.getuid() != 0:
        sudo = layout.sudo_runner() if layout.LAUNCHER.exists() else 'sudo "$(which runner)"'
        raise InputError(f"This is for the operator, who runs it as root: {sudo} service {name}")


def _find_person(user: str | None) -> accounts.Account:
    name = user or os.environ.get("SUDO_USER")
    person = accounts.find_account(name) if name else next(iter(accounts.people()), None)
    if person is None or person.pw_uid == 0 or person.pw_name == layout.ACCOUNT:
        raise InputError(
            "The service is installed for a person's ordinary account, the one that their agent uses.\n"
            "Run this with sudo from that account, or name it with --user NAME."
        )
    return person


def _apply(plan: Iterable["Step"], *, dry_run: bool, yes: bool) -> bool:
    """Show the plan, ask, and take its steps. False if it was only to be shown."""
    steps = list(plan)
    print("This will:")
    for number, step in enumerate(steps, 1):
        print(f"{number:>3}.", "\n     ".join(map(one_line, step.text.split("\n"))), flush=True)
    if dry_run:
        return False
    try:
        agreed = yes or click.confirm("Go ahead?", err=True)
    except click.Abort:
        raise InputError("Nothing was changed. With nobody to ask, add --yes.") from None
    if not agreed:
        say("Nothing was changed.")
        sys.exit(1)
    os.umask(0o022)
    for number, step in enumerate(steps, 1):
        try:
            step.take()
        except (OSError, RunnerError) as error:
            cause = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else error
            raise RunnerError(
                f"Step {number} failed: {cause}\nThe steps before it are done, and can be repeated."
            ) from None
    print("Done.")
    return True
