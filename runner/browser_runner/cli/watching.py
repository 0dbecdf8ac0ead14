"""The commands that bring their own console: `--watch`, a sign-in in a sandbox, and `session teach`."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace

from browser_runner.approvals.queue import local_user
from browser_runner.console.local import LocalConsole
from browser_runner.errors import InputError, RunnerError, SignInNeeded, Stopped, TimedOut
from browser_runner.run.operator_plan import plan_on_session
from browser_runner.run.result import Result
from browser_runner.run.run import Run
from browser_runner.run.sign_in import SignIn, SignInRequest, plan_sign_in
from browser_runner.run.sign_in_browser import open_sign_in
from browser_runner.run.sign_in_script import SecondFactorNeeded, run_script, script_options, with_script
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.run.teach import look_around
from browser_runner.sessions.addresses import start_url
from browser_runner.sessions.browsers import has_screen
from browser_runner.sessions.login.enter_key import enter_key
from browser_runner.sessions.report import LoginReport
from browser_runner.sessions.script import SignInScript, read_credentials
from browser_runner.sessions.vault import Vault
from browser_runner.signals import on_stop_signal
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner_proxy.secrets.learning import Observation
from browser_runner_proxy.secrets.login import Login

_OUTPUT_KEPT = 64 * 1024
_LINES_SHOWN = 20
_OUT_OF_REACH = ("nobody_to_ask", "site_not_allowed", "private_address")
_SECRET = re.compile("pass|secret|token|key|seed", re.IGNORECASE)


async def show_in_console(run: Run, stack: AsyncExitStack) -> None:
    """Start a console that lasts as long as `stack`, open the run, and give its viewer time to arrive."""
    console = await stack.enter_async_context(LocalConsole(run.store, run.plan.spec))
    console.add(run)
    stack.enter_context(console.opened_link(run.id, only_this_run=False))
    _print_link(stack.enter_context(console.link(run.id, only_this_run=True)))
    await run.open()
    with run.clock.held():
        await console.wait_for_viewer()


async def sign_in_through_view(
    wanted: SignInRequest, store: Store, reach: RunSpec, port: int
) -> tuple[Login, LoginReport]:
    found = _FoundLogin()
    async with AsyncExitStack() as stack, start_run(plan_sign_in(wanted, reach, store), store) as run:
        on_stop_signal(run.stop)
        await _invite(
            run,
            stack,
            port,
            "Sign in through that link, look around without changing anything, and press Save sign-in.",
        )
        await SignIn(wanted, found.keep).attend(run)
    return found.take(run.result)


async def sign_in_by_script(
    wanted: SignInRequest, script: SignInScript, store: Store, port: int
) -> tuple[Login, LoginReport, SignInScript]:
    """Run the script for the first time. It is returned with the origins that it reached, which bound later runs."""
    try:
        credentials = read_credentials(script.command, attended=True)
    except SignInNeeded as error:
        raise InputError(f"--credentials: {error}.") from None
    plan = with_script(plan_sign_in(wanted, script_options(script), store), script, credentials)
    found, output = _FoundLogin(), bytearray()

    def collect(data: bytes) -> None:
        output[:] = (output + data)[-_OUTPUT_KEPT:]

    async with AsyncExitStack() as stack, start_run(plan, store) as run:
        on_stop_signal(run.stop)
        async with open_sign_in(run, wanted.url, wanted.kept_sites) as browser:
            try:
                found.keep(*await run_script(browser, collect), "")
            except SecondFactorNeeded:
                if not sys.stdin.isatty():
                    raise
                await _invite(
                    run, stack, port, "The site asks for a code. Give it through that link, and press Save sign-in."
                )
                await SignIn(wanted, found.keep).finish_for_script(browser)
    if found.login is None and run.result.outcome == SignInNeeded.outcome:
        raise _script_failure(script, run.result, output, credentials.values())
    login, report = found.take(run.result)
    secrets = [value for key, value in credentials.items() if _SECRET.search(key) and len(value) > 3]
    if any(secret in " ".join(script.command) for secret in secrets):
        report.warnings.append(
            "A credential is part of the command's own text, which is stored. Read it from elsewhere."
        )
    assert plan.login.traffic
    origins = dict.fromkeys(str(each.request.origin) for each in plan.login.traffic.recorded)
    sites = map(str, run.facts.current().sign_in_sites)
    return login, report, replace(script, sites=tuple(sites), origins=tuple(origins))


async def teach_through_view(name: str, store: Store, reach: RunSpec, port: int) -> list[Observation]:
    """Let a person look around, and return what the app sent meanwhile."""
    plan, url = plan_on_session(store, reach, "Teach", name), start_url(Vault(store).export(name))
    async with AsyncExitStack() as stack, start_run(plan, store) as run:
        on_stop_signal(run.stop)
        advice = "Open the pages that the agent will need, and change nothing. Then press Done there, or Enter here."
        await _invite(run, stack, port, advice)
        await look_around(run, url, stack.enter_context(enter_key()))
    if run.result.problem and run.result.outcome != TimedOut.outcome:
        raise _as_error(run.result, "Nothing was taught.")
    assert plan.login.traffic
    return plan.login.traffic.observations()


class _FoundLogin:
    login: tuple[Login, LoginReport] | None = None

    def keep(self, login: Login, report: LoginReport, by: str) -> str:
        self.login = login, report
        return "You are signed in. The terminal says what was kept."

    def take(self, result: Result) -> tuple[Login, LoginReport]:
        if self.login:
            return self.login
        if result.outcome == TimedOut.outcome:
            raise SignInNeeded("The sign-in was not finished in time, so nothing was stored.")
        raise _as_error(result, "Nothing was stored.")


async def _invite(run: Run, stack: AsyncExitStack, port: int, advice: str) -> None:
    """Start a console that lasts as long as `stack`, and give the person a link to this run alone."""
    console = await stack.enter_async_context(LocalConsole(run.store, RunSpec(), port))
    console.add(run)
    _print_link(stack.enter_context(console.opened_link(run.id, only_this_run=True)))
    say(f"{advice} Ctrl-C gives up.")
    if not has_screen():
        forward = f"{console.port}:127.0.0.1:{console.port} {local_user()}@{os.uname().nodename}"
        say(f"From another machine, first run: ssh -N -L {forward}")


def _as_error(result: Result, if_stopped: str) -> RunnerError:
    if result.outcome == Stopped.outcome:
        return Stopped(if_stopped)
    return (SignInNeeded if result.outcome == SignInNeeded.outcome else RunnerError)(result.problem)


def _script_failure(script: SignInScript, result: Result, output: bytearray, secrets: Iterable[str]) -> SignInNeeded:
    """An error with the end of the script's output, and the sites that it could not reach."""
    said = _without(secrets, output.decode(errors="replace")).splitlines()
    if len(output) == _OUTPUT_KEPT:
        del said[:1]  # It was cut, perhaps in the middle of a secret.
    refused = {each["site"] for each in result.problems if each["kind"] in _OUT_OF_REACH and each["site"]}
    hints = [f"It was refused at {site}. If the sign-in needs that site, add --via {site}." for site in sorted(refused)]
    failure = f"{script.name} did not sign in, so nothing was stored: {result.problem}."
    return SignInNeeded("\n".join([failure, *said[-_LINES_SHOWN:], *hints]))


def _without(secrets: Iterable[str], text: str) -> str:
    """Playwright's errors quote what was typed, as it is or escaped."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for form in (
            secret,
            json.dumps(secret)[1:-1],
            json.dumps(secret, ensure_ascii=False)[1:-1],
            repr(secret)[1:-1],
        ):
            text = text.replace(form, "***")
    return text


def _print_link(link: str) -> None:
    say(f"runner: live view (this link works once, for this run only): {link}")
