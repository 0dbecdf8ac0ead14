"""What a run does when the site has ended its login.

It marks the session and tells the webhook. Then the session's script signs in, in a sandbox of its own, or a person
does, or the run ends. The run's own browser never signs in.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

from browser_runner.approvals.webhook import Webhook
from browser_runner.errors import RunnerError, SignInNeeded, Stopped, internal_error
from browser_runner.run.clock import Clock
from browser_runner.run.person import Person
from browser_runner.run.plan import Plan
from browser_runner.run.report import Report
from browser_runner.sessions.addresses import start_url
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.script import SignInScript
from browser_runner.sessions.vault_lease import LeasedLogin
from browser_runner.store.clock import iso_time
from browser_runner.store.database import Store
from browser_runner_proxy.interfaces import ApprovalRequest, Problem
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.signed_out import is_sign_in_path
from browser_runner_proxy.secrets.store import LoginEnded, LoginStore
from browser_runner_proxy.transport.streams import first_of

_POLL = 0.1

# Asks the session's probe, or else the given URL. None means that it cannot tell.
type IsSignedIn = Callable[[str | None], Awaitable[bool | None]]
# Runs a session's script in a run of its own, and returns the login for these sites. Raises RunnerError.
type SignInByScript = Callable[[Store, str, SignInScript, Sequence[Site]], Awaitable[Login]]


class _SignedOutRun(Protocol):
    id: str
    plan: Plan
    store: Store
    report: Report
    clock: Clock
    person: Person | None

    @property
    def is_stopped(self) -> bool: ...

    def stop(self, why: RunnerError) -> None: ...


class SignInWaiter:
    def __init__(
        self, run: _SignedOutRun, login: LoginStore | None, is_signed_in: IsSignedIn, sign_in_by_script: SignInByScript
    ) -> None:
        self._run = run
        self._login = login
        self._session = login if isinstance(login, LeasedLogin) else None
        self._is_signed_in = is_signed_in
        self._sign_in_by_script = sign_in_by_script
        self._webhooks = Webhook.of(run.store.settings)
        self._known = self._current()
        self._renewed_at = 0.0
        self._ended: str | None = None  # The sign-in that the site has ended.
        self._owes_news = False  # Whether it falls to this run to tell the webhook if the script fails.
        self._recovery: asyncio.Task[None] | None = None
        self._script_is_running = False
        self._job_has_ended = False

    async def settle_mark(self) -> None:
        """Before a job starts on a session that is marked as signed out, find out whether it still is."""
        session = self._session
        if not session or not (marked_at := session.info.signed_out_at) or self._run.plan.login.for_operator:
            return
        started, sign_in = time.monotonic(), session.info.signed_in
        state = await self._is_signed_in(None)
        if state:
            session.mark(sign_in, signed_out=False)
        elif state is False or session.info.script == "running":
            await self.wait(started)
        else:
            # A job can bring on a mark that no probe has confirmed, so the mark alone ends no other run.
            message = f"session {session.info.name} was found signed out at {iso_time(marked_at)}, and may still be"
            self._run.report.add(Problem("marked_signed_out", message, f"runner session check {session.info.name}"))

    async def wait(self, since: float) -> None:
        """Return once there is a sign-in that a request made at `since` did not have. Raises LoginEnded."""
        while self._renewed_at < since and not self._notice_renewal():
            if self._session is None:
                raise LoginEnded("the site has signed this login out. Sign in again, and give the new login.")
            if self._recovery is None or self._recovery.done():
                self._check_not_stopped()
                self._recovery = self._start_recovery(self._session)
            # A sign-in must not be broken off because the page that met the sign-out has moved on.
            await asyncio.wait([self._recovery])
            self._check_not_stopped()

    async def judge_last_form(self, url: str, site: str) -> None:
        """The job has ended at a sign-in form. If the login has ended too, raises SignInNeeded.

        It is too late for this job, so nobody is asked. A script still signs in, for the next.
        """
        started, state = time.monotonic(), await self._is_signed_in(None)
        if state is None and not self._form_shows_sign_out(url):
            message = "the job ended at a sign-in form, so the site may have signed the login out"
            self._run.report.add(Problem("maybe_signed_out", message, "`runner session check` finds out.", site=site))
        elif not state:
            self._job_has_ended, advice = True, "the login had ended. The next run has a new one."
            try:
                await self.wait(started)
            except LoginEnded as error:
                advice = str(error)
            raise SignInNeeded(f"the job ended at a sign-in form of {site}: {advice}")

    def _form_shows_sign_out(self, url: str) -> bool:
        """With no probe: whether a form is on the start page, or at a route such as `#/login`, for no other reason."""
        if not self._login or self._run.plan.login.for_operator:
            return False
        login, page, problems = self._login.read().login, urlsplit(url), self._run.report.problems
        signs = {each.path for each in problems if each.kind == "maybe_signed_out"}
        if not signs and any(each.method and each.outcome != "ok" for each in problems):
            return False  # What did not get through may have been the app's own check of the login.
        if not login.start_url and signs == {page.path}:
            return False  # The site serves a form at an address that the job chose, and may always do so.
        routes = (page.path, "/" + page.fragment.partition("?")[0])
        return url == start_url(login) or any(map(is_sign_in_path, routes))

    @property
    def _person(self) -> Person | None:
        return None if self._job_has_ended else self._run.person

    async def aclose(self) -> None:
        """A job that ends while its login is out has not had its answers, so its run does not end well."""
        if self._session and self._recovery and not self._recovery.done():
            if not self._script_is_running or self._run.is_stopped:
                self._recovery.cancel()
            await asyncio.wait([self._recovery])
            self._run.stop(SignInNeeded(f"the site signed session {self._session.info.name} out during the job."))
        for webhook in self._webhooks:
            await webhook.flush()

    def _check_not_stopped(self) -> None:
        if self._run.is_stopped:
            raise LoginEnded("the run has ended.")

    def _start_recovery(self, session: LeasedLogin) -> asyncio.Task[None]:
        run, name = self._run, session.info.name
        has_script = session.info.script is not None and not run.plan.login.for_operator
        self._ended, self._owes_news = self._known, False
        if self._ended and session.mark(self._ended, signed_out=True):
            Sessions(run.store, run.plan.actor).record_signed_out(name, run.id)
            self._owes_news = has_script and session.info.script == "ready"
            self._tell(name, by_script=self._owes_news)
        if not (has_script or self._person):
            raise LoginEnded(_advice(name, None))
        return asyncio.create_task(self._recover(session, has_script))

    async def _recover(self, session: LeasedLogin, has_script: bool) -> None:
        try:
            failure = await self._try_script(session) if has_script else None
            if failure or not has_script:
                await self._ask_a_person(session, _advice(session.info.name, failure))
        except (LoginEnded, RunnerError) as error:
            self._run.stop(error if isinstance(error, RunnerError) else SignInNeeded(str(error)))
        except Exception as error:
            self._run.stop(internal_error(error))

    async def _try_script(self, session: LeasedLogin) -> str | None:
        """Have one process run the script while the others wait. Returns why it failed, if it did."""
        with self._run.clock.held():
            async with session.sign_in_lock(self._run.id):
                if self._current() == self._ended:
                    try:
                        await self._sign_in(session)
                    except RunnerError as error:
                        if session.info.script == "running":
                            session.end_script("failed")
                        if self._owes_news:
                            self._tell(session.info.name, by_script=False)
                        return str(error)
        message = f"the site had signed session {session.info.name} out, and its script signed in again"
        self._run.report.add(Problem("signed_in_again", message))
        return None

    async def _sign_in(self, session: LeasedLogin) -> None:
        run, name = self._run, session.info.name
        script = session.begin_script()
        self._script_is_running = self._owes_news = True
        try:
            session.end_script(await self._sign_in_by_script(run.store, name, script, session.read().login.sites))
        except (asyncio.CancelledError, Stopped):
            # Being stopped says nothing against the credentials, so the script may run again when the hour is up.
            with suppress(LoginEnded):
                session.end_script("ready")
            self._tell(name, by_script=False)
            self._owes_news = False
            raise
        finally:
            self._script_is_running = False
        # A wrong password must not pass for a sign-in, or it would be tried again each hour.
        if await self._is_signed_in(session.read().login.start_url) is False:
            self._known = self._ended = session.info.signed_in
            session.mark(self._ended, signed_out=True)
            session.end_script("failed")
            raise SignInNeeded("the site does not accept the login that it made")
        Sessions(run.store, "the sign-in script").record_sign_in(name)

    async def _ask_a_person(self, session: LeasedLogin, advice: str) -> None:
        site = str(session.read().login.sites[0])
        question = ApprovalRequest("sign-in", "", site, f"{advice}. The run then goes on by itself; no ends it.")
        while self._current() == self._ended:
            if self._person is None:
                raise LoginEnded(advice)
            answer = await first_of(self._person.ask(question), self._until_renewed())
            if answer and answer.outcome != "approved":
                raise LoginEnded(advice)

    async def _until_renewed(self) -> None:
        while self._current() == self._ended:
            await asyncio.sleep(_POLL)

    def _tell(self, name: str, *, by_script: bool) -> None:
        for webhook in self._webhooks:
            webhook.tell_signed_out(name, self._run.id, by_script=by_script)

    def _notice_renewal(self) -> bool:
        known, self._known = self._known, self._current()
        if known != self._known:
            self._renewed_at = time.monotonic()
        return known != self._known

    def _current(self) -> str | None:
        return self._session.read().version.sign_in if self._session else None


def _advice(name: str, script_failure: str | None) -> str:
    command = f"Sign in again: runner session login {name} URL"
    if script_failure is None:
        return f"the site has signed session {name} out. {command}"
    why = f"the site has signed session {name} out, and its script did not sign in: {script_failure}"
    return f"{why}. {command} --script FILE --credentials COMMAND"
