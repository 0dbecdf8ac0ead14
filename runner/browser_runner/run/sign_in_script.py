"""Signing in by the operator's script, in a clean sandbox of its own.

The script gets the credentials as its environment. What it prints or returns goes to no run, and it has no `out`.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

from browser_runner.errors import SignInNeeded, Stopped
from browser_runner.run.operator_plan import plan_for_operator
from browser_runner.run.plan import Plan
from browser_runner.run.run import Run
from browser_runner.run.sign_in_browser import SignInBrowser, open_sign_in
from browser_runner.run.spec import RunSpec
from browser_runner.sandbox.job import Job
from browser_runner.sandbox.sandbox import Sink
from browser_runner.sessions.login.incomplete_login import why_incomplete
from browser_runner.sessions.report import LoginReport
from browser_runner.sessions.script import SignInScript, read_credentials
from browser_runner.store.database import Store
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.login import Login

TIME_LIMIT = 180.0


class SecondFactorNeeded(SignInNeeded):
    def __init__(self) -> None:
        super().__init__("the site asks for a one-time code, which is for a person to give")


def with_script(plan: Plan, script: SignInScript, credentials: Mapping[str, str]) -> Plan:
    return replace(
        plan, spec=replace(plan.spec, job=Job.from_source(script.source, script.name), env=dict(credentials))
    )


async def run_script(browser: SignInBrowser, output: Sink) -> tuple[Login, LoginReport]:
    """Run the plan's script on the sign-in page, and read the login. Raises SignInNeeded, saying why there is none."""
    await browser.prompt()
    await browser.note_first_cookies()
    job = await browser.run.execute(output, output)
    prompt = await (browser.prompt() if job.exit_code else browser.settled_prompt())
    if prompt == "code":
        raise SecondFactorNeeded
    if job.exit_code:
        raise SignInNeeded(f"the script ended with exit code {job.exit_code}")
    if prompt != "nothing":
        raise SignInNeeded("the page is not ready" if prompt == "loading" else "the page still asks for a password")
    try:
        login, report = await browser.read_login()
    except SignInNeeded:
        raise SignInNeeded("the browser holds no login for the session's sites") from None
    if why_incomplete(login, report, None):
        raise SignInNeeded("the browser holds nothing that it did not have on the first page")
    return login, report


async def sign_in_automatically(
    start_run: Callable[[Plan, Store], AbstractAsyncContextManager[Run]],
    store: Store,
    session: str,
    script: SignInScript,
    sites: Sequence[Site],
) -> Login:
    """Run the stored script with nobody at hand. Raises RunnerError.

    Nothing comes from the run that found the session signed out: not its image, its addresses or its trusted CA.
    """
    credentials = await asyncio.to_thread(read_credentials, script.command, attended=False)
    plan = await asyncio.to_thread(_plan, store, session, script)
    found: Login | None = None
    plan = with_script(plan, script, credentials)
    async with start_run(plan, store) as run, open_sign_in(run, script.url, sites) as browser:
        found, _ = await run_script(browser, lambda output: None)
    if found is None:
        raise (Stopped if run.result.outcome == Stopped.outcome else SignInNeeded)(
            f"{run.result.problem} (run {run.id})"
        )
    return found


def _plan(store: Store, session: str, script: SignInScript) -> Plan:
    named, reached = list(map(Site.parse, script.sites)), [Site.of(parse_url(each)[0]) for each in script.origins]
    # Of a site such as *.example.com, too, only the origins that were reached at the first sign-in.
    writable = [site for site in reached if any(map(site.overlaps, named))]
    plan = plan_for_operator(store, script_options(script), f"Sign in: {session}", writable, reached)
    return replace(plan, actor="the sign-in script", timeout=TIME_LIMIT)


def script_options(script: SignInScript) -> RunSpec:
    return RunSpec(
        resolve=script.resolve, ca_file=Path(script.ca_file) if script.ca_file else None, client_cert=script.client_cert
    )
