"""The commands that bring their own console: `--watch` and a sign-in with no screen."""

import os
from contextlib import AsyncExitStack

from browser_runner.approvals.queue import local_user
from browser_runner.console.local import LocalConsole
from browser_runner.errors import RunnerError, SignInNeeded, Stopped, TimedOut
from browser_runner.run.run import Run
from browser_runner.run.sign_in import SignInRequest
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.browsers import has_screen
from browser_runner.sessions.report import Report
from browser_runner.settings import Settings
from browser_runner.signals import on_stop_signal
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner_proxy.secrets.login import Login


async def show_in_console(run: Run, stack: AsyncExitStack) -> None:
    """Start a console that lasts as long as `stack`, open the run, and give its viewer time to arrive."""
    console = await stack.enter_async_context(LocalConsole(run.store, run.plan.spec))
    console.add(run)
    stack.enter_context(console.opened_link(run.id, only_this_run=False))
    _print_link(stack.enter_context(console.link(run.id, only_this_run=True)))
    await run.open()
    with run.clock.held():
        await console.wait_for_viewer()


async def sign_in_through_view(wanted: SignInRequest, settings: Settings, port: int) -> tuple[Login, Report]:
    found: list[tuple[Login, Report]] = []

    def keep(login: Login, report: Report, by: str) -> str:
        found.append((login, report))
        return "You are signed in. The terminal says what was kept."

    with Store.open(settings) as store:
        async with LocalConsole(store, RunSpec(), port) as console:
            run, ending = await console.sign_in(wanted, keep)
            on_stop_signal(run.stop)
            with console.opened_link(run.id, only_this_run=True) as link:
                _print_link(link)
                say("Sign in through that link, then press Save sign-in. Ctrl-C gives up.")
                if not has_screen():
                    forward = f"{console.port}:127.0.0.1:{console.port} {local_user()}@{os.uname().nodename}"
                    say(f"From another machine, first run: ssh -N -L {forward}")
                result = await ending
    if found:
        return found[0]
    if result.outcome == TimedOut.outcome:
        raise SignInNeeded("The sign-in was not finished in time, so nothing was stored.")
    raise Stopped("Nothing was stored.") if result.outcome == Stopped.outcome else RunnerError(result.problem)


def _print_link(link: str) -> None:
    say(f"runner: live view (this link works once, for this run only): {link}")
