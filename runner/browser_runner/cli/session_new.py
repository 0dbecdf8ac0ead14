"""`runner session import` and `grant`, and the one way in which a new login is stored and described."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.session_options import open_sessions, session_options, site_option
from browser_runner.sessions.manage import Sessions, Source
from browser_runner.sessions.options import SessionOptions
from browser_runner.sessions.script import SignInScript
from browser_runner.sessions.vault_info import SessionInfo, check_name
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.sessions.report import LoginReport
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.login import Login


@click.command("import")
@click.argument("name")
@click.argument("file")
@site_option("Keep this site's login; repeatable.", required=True)
@session_options(ttl="7d")
def import_(name: str, file: str, sites: Sequence["Site"], **given: Any) -> None:
    """Store a login from a file.

    FILE is a Playwright storageState, a cookies.txt, cookies as JSON, a Cookie header, a request copied as cURL, or
    rows of DevTools' table of cookies; - is stdin.
    """
    from browser_runner.sessions.importers.read import read_login

    options = SessionOptions(**given)
    with open_sessions(for_a_run=False) as (store, sessions):
        with obtaining(store, name, sites, options):
            found = read_login(file, sites)
        store_login(sessions, name, *found, options, "import")
    _suggest_check(name)


@click.command()
@click.argument("name")
@site_option("Take this site's cookies; repeatable.", required=True)
@click.option("--browser", metavar="NAME", help="chrome, edge, brave or chromium. By default, the system's.")
@click.option("--profile", metavar="DIR", help="A profile's folder or name. By default, the one last used.")
@click.option("--unattended", is_flag=True, help="Let runs use it when nobody can be asked.")
@session_options(ttl="1h")
def grant(name: str, sites: Sequence["Site"], browser: str | None, profile: str | None, **given: Any) -> None:
    """Take the named sites' cookies from your own browser."""
    import asyncio

    from browser_runner.sessions.grant.take import grant_login

    options = SessionOptions(**given)
    with open_sessions(for_a_run=False) as (store, sessions):
        with obtaining(store, name, sites, options):
            found = asyncio.run(grant_login(sites, browser, profile))
        store_login(sessions, name, *found, options, "grant")
    print("Every write will ask" + ("." if options.unattended else ", and a run needs somebody to ask."))
    _suggest_check(name)


@contextmanager
def obtaining(store: Store, name: str, sites: Sequence["Site"], options: SessionOptions) -> Iterator[None]:
    """A block that gets a login. Whatever would stop the save is found first, before a person has to sign in."""
    check_name(name)
    options.check_against(sites)
    _ = store.keys
    try:
        yield
    except KeyboardInterrupt:
        say("\nStopped. Nothing was stored.")
        sys.exit(130)


def store_login(
    sessions: Sessions,
    name: str,
    login: "Login",
    report: "LoginReport",
    options: SessionOptions,
    source: Source,
    script: SignInScript | None = None,
) -> None:
    """Store a new login in place of any other of that name, and say what was kept."""
    earlier, old = sessions.find(name), sessions.find_login(name)
    info, login = sessions.keep(name, login, options, source, script)
    verb, lasts = "Replaced" if earlier else "Stored", rough_span(info.expires_at - info.saved_at)
    print(f"{verb} session {name} for {', '.join(info.sites)}. It expires in {lasts}.")
    if earlier and (lost := _lost_options(earlier, old, info, login)):
        report.warnings.append(f"The session that this replaces had {' '.join(lost)}. This one does not.")
    show_login(login, report)


def show_login(login: "Login", report: "LoginReport") -> None:
    from browser_runner.sessions.report import warnings_about

    print(report.text(login), flush=True)
    for warning in [*report.warnings, *warnings_about(login)]:
        say(f"Warning: {one_line(warning)}")


def _suggest_check(name: str) -> None:
    print(f"To find out whether it works: runner session check {name}")


def _lost_options(earlier: SessionInfo, old: "Login | None", info: SessionInfo, login: "Login") -> list[str]:
    lost = [f"--site {site}" for site in earlier.sites if site not in info.sites]
    flags = ("shared", "exclusive", "script")
    lost += [f"--{flag}" for flag in flags if getattr(earlier, flag) and not getattr(info, flag)]
    if old:
        lost += [f"--readable {name}" for name in sorted(old.readable - login.readable)]
        lost += ["--signed-out"] * bool(old.signed_out_patterns and not login.signed_out_patterns)
        lost += ["--token-endpoint"] * bool(
            old.token_endpoint and not (login.token_endpoint or login.learned.token_endpoints)
        )
    return lost
