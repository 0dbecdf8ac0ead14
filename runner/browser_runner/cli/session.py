"""`runner session`, with `list`, `set`, `export` and `revoke`."""

import json
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.session_check import check
from browser_runner.cli.session_login import login
from browser_runner.cli.session_new import grant, import_, show_login
from browser_runner.cli.session_options import open_sessions, session_options, site_option
from browser_runner.cli.session_teach import rules, teach
from browser_runner.errors import InputError
from browser_runner.sessions.manage import UNSETTABLE
from browser_runner.sessions.options import SessionOptions
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import SessionInfo
from browser_runner.settings import load_store_settings
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.terminal import print_table, say

if TYPE_CHECKING:
    from browser_runner_proxy.policy.sites import Site


@click.group(commands=[login, import_, grant, check, teach, rules])
def session() -> None:
    """Store, list and revoke logins."""


@session.command("list")
@click.option("--json", "as_json", is_flag=True, help="A JSON list.")
def list_(as_json: bool) -> None:
    """List the stored sessions. No value is shown."""
    with Store.open(load_store_settings()) as store:
        found, now = Vault(store).list(), store.now()
    if as_json:
        print(json.dumps([info.as_json() for info in found], indent=2))
    elif found:
        print_table(
            ["NAME", "SITES", "ACCOUNT", "OWNER", "EXPIRES", "TERMS", "STATE"], [_row(info, now) for info in found]
        )
    else:
        print("No session is stored. Make one with `runner session login NAME URL`.")


@session.command("set")
@click.argument("name")
@session_options(ttl=None)
@click.option("--unset", multiple=True, type=click.Choice(list(UNSETTABLE)), help="Empty this option; repeatable.")
def set_(name: str, unset: Sequence[str], **given: Any) -> None:
    """Change a session's options without signing in again."""
    from browser_runner.sessions.report import LoginReport

    options = SessionOptions(**given)
    if options == SessionOptions() and not unset:
        raise click.UsageError("Give an option to change, such as --shield NAME.")
    with open_sessions(for_a_run=False) as (store, sessions):
        row = sessions.set_options(name, options, unset)
        print(f"Changed session {name}. It expires in {rough_span(row.info.expires_at - store.now())}.")
    show_login(row.snapshot.login, LoginReport())
    print(f"To find out whether it works: runner session check {name}")


@session.command()
@click.argument("name")
def export(name: str) -> None:
    """Write the real storageState to a pipe or a file."""
    if sys.stdout.isatty():
        raise InputError("An export holds the real login, so it is not shown on a terminal. Pipe it, or redirect it.")
    with open_sessions(for_a_run=False) as (_, sessions):
        state = sessions.export(name)
    # The shell has made the file already, with whatever mode the umask gave.
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), 0o600)
    print(json.dumps(state, indent=2))


@session.command()
@click.argument("name", required=False)
@site_option("Revoke only this site of the session; repeatable.")
@click.option("--all", "everything", is_flag=True, help="Revoke every session.")
def revoke(name: str | None, sites: Sequence["Site"], everything: bool) -> None:
    """Delete a session, and end its runs. This does not sign you out at the site."""
    if everything == (name is not None) or (everything and sites):
        raise click.UsageError("Give a session, with or without --site, or else --all alone.")
    with open_sessions(for_a_run=False) as (_, sessions):
        if name is None:
            revoked, is_logged = sessions.revoke_all()
        else:
            is_logged = sessions.revoke(name, sites)
            revoked = [f"{site} of {name}" for site in sites] or [name]
    if revoked:
        print(f"Revoked {', '.join(revoked)}. To end the login at the site too, sign out there.")
    else:
        print("No session is stored.")
    if not is_logged:
        say("Warning: without the vault's key, this could not be written to the audit log.")


def _row(info: SessionInfo, now: float) -> list[str]:
    terms = [term for term in ("shared", "exclusive", "granted", "unattended", "script") if getattr(info, term)]
    expires = f"in {rough_span(info.expires_at - now)}"
    return [
        info.name,
        ",".join(info.sites),
        info.account or "-",
        info.owner or "-",
        expires,
        ",".join(terms) or "-",
        info.trouble(now) or "-",
    ]
