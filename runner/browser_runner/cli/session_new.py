"""`runner session login`, `import` and `grant`: three sources of a login, and one way to store it."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.session_options import site_option, terms_options
from browser_runner.errors import InputError, SignInNeeded
from browser_runner.sessions.manage import Sessions, Source, Terms
from browser_runner.sessions.terms import check_token_endpoint
from browser_runner.sessions.vault_info import SessionInfo, check_name
from browser_runner.settings import load_settings, load_store_settings
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.sessions.report import Report
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.login import Login


@click.command()
@click.argument("name")
@click.argument("url")
@site_option("Keep this site's login; repeatable. By default, the site of URL.")
@click.option("--browser", metavar="NAME", help="chrome, edge, brave or chromium. By default, the first installed.")
@click.option("--sandbox", "in_sandbox", is_flag=True, help="Use a sandbox and its live view, as with no screen.")
@site_option("In a sandbox: another site of the sign-in, such as a single sign-on; repeatable.", names=("--via", "via"))
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="In a sandbox: the live view's local port.")
@terms_options(ttl="7d")
def login(
    name: str,
    url: str,
    sites: Sequence["Site"],
    browser: str | None,
    in_sandbox: bool,
    via: Sequence["Site"],
    port: int,
    **terms: Any,
) -> None:
    """Sign in at URL yourself, in a clean browser."""
    import asyncio

    from browser_runner.sessions.browsers import has_screen
    from browser_runner.sessions.login.start import site_of

    own_site = site_of(url)
    sites = sites or [own_site]
    settings = load_settings()
    if browser and in_sandbox:
        raise InputError("--browser names a browser on this machine, and --sandbox has its own. Keep one of them.")

    def obtain() -> tuple["Login", "Report"]:
        if in_sandbox or not (browser or has_screen()):
            from browser_runner.cli.watching import sign_in_through_view
            from browser_runner.run.sign_in import SignInRequest

            wanted = SignInRequest(name, url, tuple(map(str, sites)), tuple(map(str, via)), terms["ttl"])
            return asyncio.run(sign_in_through_view(wanted, settings, port))
        from browser_runner.sessions.login.window import sign_in

        found = asyncio.run(sign_in(url, sites, browser, chromium_sandbox=settings.chromium_sandbox))
        _settle_doubt(name, *found)
        return found

    _add(name, sites, Terms(**terms), "login", obtain)


@click.command("import")
@click.argument("name")
@click.argument("file")
@site_option("Keep this site's login; repeatable.", required=True)
@terms_options(ttl="7d")
def import_(name: str, file: str, sites: Sequence["Site"], **terms: Any) -> None:
    """Store a login from a file.

    FILE is a Playwright storageState, a cookies.txt, or a list of cookies as JSON; - is stdin.
    """
    from browser_runner.sessions.importers.read import read_login

    _add(name, sites, Terms(**terms), "import", lambda: read_login(file, sites))


@click.command()
@click.argument("name")
@site_option("Take this site's cookies; repeatable.", required=True)
@click.option("--browser", metavar="NAME", help="chrome, edge, brave or chromium. By default, the system's.")
@click.option("--profile", metavar="DIR", help="A profile's folder or name. By default, the one last used.")
@click.option("--unattended", is_flag=True, help="Let runs use it when nobody can be asked.")
@terms_options(ttl="1h")
def grant(name: str, sites: Sequence["Site"], browser: str | None, profile: str | None, **terms: Any) -> None:
    """Take the named sites' cookies from your own browser."""
    import asyncio

    from browser_runner.sessions.grant.take import grant_login

    _add(name, sites, Terms(**terms), "grant", lambda: asyncio.run(grant_login(sites, browser, profile)))


def _settle_doubt(name: str, found: "Login", report: "Report") -> None:
    """Ask before a doubtful login replaces a stored one, or one that ended at the form is stored at all."""
    from browser_runner.sessions.login.incomplete_login import find_doubt, stored_login

    with Store.open(load_store_settings()) as store:
        stored = stored_login(store, name)
    if not (doubt := find_doubt(found, report, stored)):
        return
    if not stored and report.ended_at_form != "yes":
        report.warnings.append(f"The sign-in may be unfinished. {doubt}")
        return
    say(f"The sign-in looks unfinished. {doubt}")
    question = f"{'Replace' if stored else 'Store'} session {name} all the same?"
    if not (sys.stdin.isatty() and click.confirm(question, err=True)):
        left = f"Session {name} was left as it was. To replace it unasked, revoke it first."
        raise SignInNeeded(left if stored else "Nothing was stored.")


def _add(
    name: str, sites: Sequence["Site"], terms: Terms, source: Source, obtain: Callable[[], tuple["Login", "Report"]]
) -> None:
    from browser_runner.approvals.queue import local_user

    # Whatever would stop the save is found before a person goes through a sign-in.
    check_name(name)
    check_token_endpoint(terms, sites)
    with Store.open(load_store_settings()) as store:
        _ = store.keys
        try:
            found, report = obtain()
        except KeyboardInterrupt:
            say("\nStopped. Nothing was stored.")
            sys.exit(130)
        sessions = Sessions(store, local_user())
        earlier = sessions.find(name)
        info = sessions.keep(name, found, terms, source)

    found = terms.applied_to(found)
    report.warnings += _warnings(found, info, earlier)
    verb = "Replaced" if earlier else "Stored"
    print(f"{verb} session {name} for {', '.join(info.sites)}. It expires in {rough_span(terms.ttl)}.")
    print(*_notes(found, info), report.text(found), sep="\n", flush=True)
    for warning in report.warnings:
        say(f"Warning: {one_line(warning)}")


def _notes(found: "Login", info: SessionInfo) -> list[str]:
    page = found.signed_out or "not known. To have runs notice a sign-out, name it with --signed-out."
    notes = [f"Sign-in page: {one_line(page)}"]
    if found.token_endpoint:
        notes.append(f"Token endpoint: {one_line(found.token_endpoint)}")
    if info.granted:
        notes.append("Every write will ask" + ("." if info.unattended else ", and a run needs somebody to ask."))
    return notes


def _warnings(found: "Login", info: SessionInfo, earlier: SessionInfo | None) -> list[str]:
    absent = sorted(found.readable - {cookie.name for cookie in found.cookies})
    warnings = [f"--readable {name}: the login has no cookie of that name yet." for name in absent]
    if earlier:
        lost = [f"--site {site}" for site in earlier.sites if site not in info.sites]
        lost += [f"--{flag}" for flag in ("shared", "exclusive") if getattr(earlier, flag) and not getattr(info, flag)]
        if lost:
            warnings.append(f"The session that this replaces had {' '.join(lost)}. This one does not.")
    return warnings
