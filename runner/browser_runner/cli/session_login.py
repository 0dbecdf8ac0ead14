"""`runner session login`: sign in, store the login, check it, and offer what the app sent as `read` rules."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.session_check import as_text, run_check
from browser_runner.cli.session_new import obtaining, store_login
from browser_runner.cli.session_options import (
    REACH,
    open_sessions,
    port_option,
    reach_options,
    session_options,
    site_option,
)
from browser_runner.cli.session_teach import lesson_from, offer_lesson
from browser_runner.errors import InputError, RunnerError, SignInNeeded, Stopped, as_runner_error
from browser_runner.run.spec import RunSpec
from browser_runner.sandbox.forms import Form
from browser_runner.sandbox.job import Job
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.options import SessionOptions
from browser_runner.sessions.script import SignInScript, parse_command
from browser_runner.sessions.vault import Vault
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.sessions.report import LoginReport
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.learning import Observation
    from browser_runner_proxy.secrets.login import Login


@click.command()
@click.argument("name")
@click.argument("url")
@site_option("Keep this site's login; repeatable. By default, the site of URL.")
@click.option("--browser", metavar="NAME", help="chrome, edge, brave or chromium. By default, the first installed.")
@click.option("--sandbox", "in_sandbox", is_flag=True, help="Use a sandbox and its live view, as with no screen.")
@site_option("In a sandbox: another site of the sign-in, such as a single sign-on; repeatable.", names=("--via", "via"))
@click.option("--script", type=Path, metavar="FILE", help="Sign in by its run(page), now and whenever the login ends.")
@click.option("--credentials", metavar="COMMAND", help="It prints KEY=VALUE lines, the script's environment.")
@click.option("--no-check", is_flag=True, help="Do not open the new session in a sandbox afterwards.")
@port_option
@session_options(ttl="7d")
@reach_options
def login(
    name: str,
    url: str,
    sites: Sequence["Site"],
    browser: str | None,
    in_sandbox: bool,
    via: Sequence["Site"],
    script: Path | None,
    credentials: str | None,
    no_check: bool,
    port: int,
    **given: Any,
) -> None:
    """Sign in at URL in a clean browser, yourself or by a script."""
    import asyncio

    from browser_runner.run.sign_in import SignInRequest
    from browser_runner.sessions.addresses import site_of
    from browser_runner.sessions.browsers import has_screen

    own_site = site_of(url)
    sites, reach = sites or [own_site], RunSpec(**{option: given.pop(option) for option in REACH})
    options = SessionOptions(**given)
    if browser and (in_sandbox or script):
        other = "--script" if script else "--sandbox"
        raise InputError(f"--browser names a browser on this machine, and {other} has its own. Keep one of them.")
    wanted = SignInRequest(name, url, tuple(map(str, sites)), tuple(map(str, via)), given["ttl"])
    stored_script = _read_script(script, credentials, url, reach)
    with open_sessions() as (store, sessions):
        with obtaining(store, name, sites, options):
            if stored_script:
                from browser_runner.cli.watching import sign_in_by_script

                found, report, stored_script = asyncio.run(sign_in_by_script(wanted, stored_script, store, port))
            elif in_sandbox or not (browser or has_screen()):
                from browser_runner.cli.watching import sign_in_through_view

                found, report = asyncio.run(sign_in_through_view(wanted, store, reach, port))
            else:
                from browser_runner.sessions.login.window import sign_in

                found, report = asyncio.run(
                    sign_in(url, sites, browser, chromium_sandbox=store.settings.chromium_sandbox)
                )
                _confirm_if_incomplete(name, found, report, sessions.find_login(name))
        store_login(sessions, name, found, report, options, "login", stored_script)
        if stored_script:
            print("When the site ends the login, the script signs in again, until the session expires.")
            print(one_line(f"No job can read or replace: {', '.join(stored_script.files)}"))
        # A page that is opened on a stored login may load in another way than it did after the sign-in.
        seen = [*report.after_sign_in, *(() if no_check else _check(store, sessions, name, reach))]
        _teach(store, sessions, name, seen, by_hand=stored_script is None)


def _read_script(file: Path | None, credentials: str | None, url: str, reach: RunSpec) -> SignInScript | None:
    if file is None and credentials is None:
        return None
    if file is None or credentials is None:
        raise InputError("--script and --credentials go together. A password does not belong in the script itself.")
    job = Job.from_file(file)
    if job.form not in (Form.SYNC, Form.ASYNC) or job.source is None:
        raise InputError(f"--script {file}: a sign-in script is one Python file with `def run(page):`.")
    certificates = (option.partition("=") for option in reach.client_cert)
    return SignInScript(
        file.name,
        job.source,
        parse_command(credentials),
        url,
        resolve=reach.resolve,
        ca_file=str(reach.ca_file.absolute()) if reach.ca_file else None,
        client_cert=tuple(f"{site}={Path(path).expanduser().absolute()}" for site, _, path in certificates),
    )


def _confirm_if_incomplete(name: str, found: "Login", report: "LoginReport", stored: "Login | None") -> None:
    """Ask before a doubtful login replaces a stored one, or one that ended at the form is stored at all."""
    from browser_runner.sessions.login.incomplete_login import why_incomplete

    if not (doubt := why_incomplete(found, report, stored)):
        return
    if not stored and report.ended_at_form != "yes":
        report.warnings.append(f"The sign-in may be unfinished. {doubt}")
        return
    say(f"The sign-in looks unfinished. {doubt}")
    question = f"{'Replace' if stored else 'Store'} session {name} all the same?"
    if not (sys.stdin.isatty() and click.confirm(question, err=True)):
        left = f"Session {name} was left as it was. To replace it unasked, revoke it first."
        raise SignInNeeded(left if stored else "Nothing was stored.")


def _check(store: Store, sessions: Sessions, name: str, reach: RunSpec) -> Sequence["Observation"]:
    """Check the stored login, and return what the app sent. A failure is only a warning: there may be no engine."""
    from browser_runner.sandbox.engine import open_engine

    try:
        # The run that has waited for this sign-in may keep its turn for hours.
        if Vault(store).info(name).exclusive and any(
            name in (run.session or "").split(", ") for run in runs.live(store)
        ):
            raise RunnerError("it is exclusive, and a run has it.")
        if not (store.settings.image or open_engine(store.settings).built_image()):
            raise RunnerError("the sandbox's image is not built yet.")
        say("Checking it in a sandbox...")
        result = run_check(store, sessions, name, reach, yes=False)
    except (Stopped, click.Abort):
        raise
    except Exception as error:
        say(f"Warning: the session was not checked: {as_runner_error(error)}")
        say(f"To try again: runner session check {name}")
        return ()
    print(as_text(name, result), flush=True)
    return result.seen if result.works else ()


def _teach(store: Store, sessions: Sessions, name: str, seen: Sequence["Observation"], *, by_hand: bool) -> None:
    lesson = lesson_from(store, name, seen)
    if by_hand and sys.stdin.isatty():
        offer_lesson(sessions, name, lesson)
    elif lesson.reads:
        print(f"The app sends requests that runs would ask about. If they only read: runner session teach {name}")
