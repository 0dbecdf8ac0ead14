"""One run: its sandbox, its gate, its login and its records, from start to end."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from browser_runner.approvals.approver import Client
from browser_runner.approvals.webhook import Webhook
from browser_runner.audit.log import Log, open_log, session_hash
from browser_runner.errors import RunnerError, SignInNeeded, Stopped, TimedOut, internal_error
from browser_runner.run.clock import Clock
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.person import Person, RunFacts, find_person
from browser_runner.run.plan import Plan
from browser_runner.run.report import Report
from browser_runner.run.result import EXIT_CODES, Result
from browser_runner.run.run_gate import RunGate
from browser_runner.run.shielding import shielded
from browser_runner.run.signed_out import SignInByScript, SignInWaiter
from browser_runner.run.transfers import LateDownloads, copy_in, copy_out, note_where_it_stood
from browser_runner.run.view.view import View
from browser_runner.sandbox.files import Copied
from browser_runner.sandbox.job import Job, JobResult
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost, Sink
from browser_runner.sessions.vault import Vault
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner_proxy.gate.flow import Watcher
from browser_runner_proxy.gate.gate import Gate
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.injectors import Injectors
from browser_runner_proxy.secrets.store import LoginEnded, LoginStore

_log = logging.getLogger(__name__)

# The guest ends itself this long after our own time limit, in case this process hangs.
_BACKSTOP = 30.0
_SALVAGE_TIME = 10.0
_HEADER_IGNORED = Problem(
    "header_ignored",
    "the job's `# /// script` header adds no packages with --image, a service or Kubernetes",
    "If the image lacks them, use one from `runner image build --pip NAME`.",
)


class Run:
    """What `start_run` gives. `sandbox`, `injectors` and `person` exist once it is open, and `result` at its end."""

    log: Log
    sandbox: Sandbox
    injectors: Injectors
    person: Person | None
    facts: RunFacts
    result: Result

    def __init__(
        self,
        plan: Plan,
        store: Store,
        pending: PendingSandbox,
        clients: Sequence[Client],
        sign_in_by_script: SignInByScript,
    ) -> None:
        self.id = pending.run_id
        self.plan = plan
        self.store = store
        self.report = Report(plan.policy)
        self.view = View()
        self.clock = Clock(plan.timeout, self._time_out, lambda held: self.sandbox.hold(held))
        # None unless a job has ended by itself.
        self.job: JobResult | None = None
        # Is given the result while the run still counts as live, so that it can be stored before anyone asks for it.
        self.on_result: Callable[[Result], object] = lambda result: None
        self._pending = pending
        self._sign_in_by_script = sign_in_by_script
        self._gate: Gate | None = None
        self._clients: list[Client] = [*clients, *Webhook.of(store.settings)]
        self._stack = AsyncExitStack()
        self._is_open = False
        self._ending: RunnerError | None = None
        self._interrupter: asyncio.Timeout | None = None
        self._late_downloads = LateDownloads()
        self._files: Sequence[Copied] = ()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Register the run and open its log. After the block, collect its files, clean up and set `result`."""
        plan, started = self.plan, time.monotonic()
        hashes = [session_hash(self.store, name) for name in plan.sessions[1:]]
        sessions, facts = ", ".join(plan.sessions) or None, plan.facts | ({"other_sessions": hashes} if hashes else {})
        with (
            runs.register(self.store, self.id, plan.actor, sessions, plan.task, plan.job_name) as entry,
            open_log(self.store, self.id, plan.actor, plan.login.session, plan.spec.audit, facts) as self.log,
        ):
            _log.debug("run %s: started", self.id)
            self.log.subscribe(self.report.watch_log)
            watching = asyncio.create_task(self._watch(entry))
            try:
                async with self._until_stopped():
                    yield self
                    await self._finish()
            finally:
                try:
                    await shielded(self._clean_up())
                finally:
                    watching.cancel()
                    self.view.end()
                    self.result = self._close_records(entry, time.monotonic() - started)
                    _log.debug("run %s: ended as %s", self.id, self.result.outcome)
                    if plan.spec.result:
                        self.result.write(plan.spec.result)

    async def open(self) -> None:
        """Wait for the sandbox, sign its browser in, start the clock and copy the inputs in."""
        if self._is_open:
            return
        plan, stack = self.plan, self._stack
        self.sandbox = self._pending.opened or await stack.enter_async_context(Sandbox.open(self._pending.launch))
        self.sandbox.lost.add_done_callback(self._sandbox_lost)
        stack.callback(self.sandbox.lost.remove_done_callback, self._sandbox_lost)
        logins = await self._lease_logins(stack)
        self.person = find_person(plan, self.store, self.id, self.clock, self.log, self._clients)
        self.facts = RunFacts(plan, self.store, self.log, on_failure=self.stop)
        parts = RunGate(
            *(plan, self.store, self.log, self.report),
            logins=logins,
            person=self.person,
            facts=self.facts,
            pending=self._pending,
            make_waiter=lambda login, is_signed_in: SignInWaiter(self, login, is_signed_in, self._sign_in_by_script),
            stack=stack,
        )
        self._gate, self._proxy, self.injectors = parts.gate, parts.proxy, parts.injectors
        self.connections = parts.connections
        self._gate.stopped.add_done_callback(lambda stopped: self.stop(_as_ending(stopped.result())))
        self.watch_requests(self.view.addresses.watch, self._late_downloads.watch)
        self.log.conceal_with(self.injectors.conceal)

        self._waiters = parts.waiters
        for waiter in self._waiters.values():
            await waiter.settle_mark()
        refused = await self.sandbox.claim(
            state=self.injectors.storage_state(as_signed_in=plan.login.for_operator),
            user_agent=self._user_agent(logins),
            env={**plan.spec.env, **self.injectors.environment()},
            emulation=plan.emulation,
            on_connection=self._proxy.serve,
        )
        self.injector.note_refused_cookies(refused)
        await stack.enter_async_context(self.view.showing(self.sandbox))
        if plan.spec.record:
            from browser_runner.run.view.recorder import recording

            pictures = recording(
                self.sandbox, self.view, self.store, self.id, lambda: self.log.last_seq, self.report.add
            )
            self.watch_requests((await stack.enter_async_context(pictures)).watch)
        self.restart_clock()
        stack.callback(self.clock.cancel)
        await copy_in(self.sandbox, plan.inputs, self.log)
        self._is_open = True
        _log.debug("run %s: the browser is ready", self.id)

    async def execute(self, on_stdout: Sink, on_stderr: Sink, job: Job | None = None) -> JobResult:
        """Open the run, and run a job in it: by default, the plan's."""
        job = job or self.plan.spec.job
        assert job
        await self.open()
        if self._pending.ignores_header(job):
            self.report.add(_HEADER_IGNORED)
        self.job = await self.sandbox.run_job(job, on_stdout, on_stderr)
        if self.job.exit_code == 0 and self.plan.spec.out:
            await self._late_downloads.wait(self.sandbox, self.report)
        return self.job

    def stop(self, why: RunnerError | None = None) -> None:
        """End the run now, and interrupt its block. Nothing more is sent, from this call on."""
        why = why or Stopped("the run was stopped.")
        self._ending = self._ending or why
        if self._gate:
            self._gate.stop(why)
        if interrupter := self._interrupter:
            self._interrupter = None
            interrupter.reschedule(0)

    @property
    def is_stopped(self) -> bool:
        return self._ending is not None

    @property
    def injector(self) -> CredentialInjector:
        """That of `plan.login`."""
        return self.injectors.all[0]

    def watch_requests(self, *watchers: Watcher) -> None:
        """Be told of each stage that a request reaches. The run must be open."""
        assert self._gate
        self._gate.watchers += watchers

    def restart_clock(self) -> None:
        self.clock.restart()
        self.sandbox.set_deadline(self.plan.timeout + _BACKSTOP)

    @asynccontextmanager
    async def _until_stopped(self) -> AsyncIterator[None]:
        """A block that `stop` interrupts, and whose error becomes the run's ending."""
        try:
            async with asyncio.timeout(None) as self._interrupter:
                try:
                    yield
                finally:
                    self._interrupter = None
        except Exception as error:
            self.stop(_as_ending(error))
        except BaseException:
            self.stop()
            raise

    async def _finish(self) -> None:
        if not self._is_open or self._ending:
            return
        if self.plan.spec.job and self.job and self.plan.account:
            await self._check_last_pages()
        if self.plan.spec.save_storage and self.job and self.job.exit_code == 0:
            await self._save_storage()
        await self._copy_out(self.person)

    async def _check_last_pages(self) -> None:
        """Notice a sign-in form that a script has drawn, which the gate cannot see in any answer."""
        for url in await self.sandbox.sign_in_pages():
            with suppress(ValueError):
                origin, _ = parse_url(url)
                for injector in (each for each in self.injectors.all if each.covers(origin)):
                    await self._waiters[injector].judge_last_form(url, origin.site)

    async def _copy_out(self, person: Person | None) -> None:
        self._is_open = False
        await self._proxy.aclose()
        outputs = await copy_out(self.sandbox, self.plan, self.store, person, self.log, self.report)
        self._files = outputs.copied

    async def _clean_up(self) -> None:
        try:
            async with self._stack:
                if self._is_open and isinstance(self._ending, TimedOut):
                    # What a job that timed out has left, such as screenshots, often tells why.
                    with suppress(TimeoutError, RunnerError):
                        await note_where_it_stood(self.sandbox, self.report)
                        await asyncio.wait_for(self._copy_out(None), _SALVAGE_TIME)
                elif self._is_open and self._ending and self.plan.spec.out and self.plan.spec.job:
                    self.report.add(Problem("files_dropped", "the run ended early, so nothing in out/ was copied"))
        except Exception as error:
            self.stop(_as_ending(error))

    async def _lease_logins(self, stack: AsyncExitStack) -> list[LoginStore]:
        """One for each of the plan's logins, or none for a run with none."""
        plan, leased = self.plan, {}
        actor = None if plan.login.for_operator else plan.actor
        # In one order for all runs, so that no two wait for each other's exclusive session.
        for name in sorted(plan.sessions):
            lease = Vault(self.store).lease(name, actor, self.id, on_wait=_say_waiting)
            leased[name] = await stack.enter_async_context(lease)
            stack.callback(asyncio.create_task(self._watch_login(leased[name])).cancel)
        return [plan.login.own] if plan.login.own else [leased[name] for name in plan.sessions]

    def _user_agent(self, logins: Sequence[LoginStore]) -> str | None:
        """That of the browser in which the login was made. A browser has only one."""
        agents = list(dict.fromkeys(filter(None, (login.read().login.user_agent for login in logins))))
        if len(agents) > 1:
            message = "the sessions were made in different browsers, and all sites are sent the first one's User-Agent"
            self.report.add(Problem("user_agents_differ", message, "If a site minds, sign in to all in one browser."))
        return agents[0] if agents else None

    async def _watch(self, entry: runs.Registration) -> None:
        try:
            await entry.wait_for_stop()
            self.stop()
        except RunnerError as error:
            self.stop(error)

    async def _watch_login(self, login: LoginStore) -> None:
        """The gate checks before each request. This ends open streams, and a run that is sending nothing."""
        try:
            while True:
                login.check()
                await asyncio.sleep(runs.POLL_INTERVAL)
        except (LoginEnded, RunnerError) as error:
            self.stop(_as_ending(error))

    async def _save_storage(self) -> None:
        try:
            self.injectors.save_storage(await self.sandbox.storage_state(self.report.add))
        except ValueError as error:
            message = f"the browser's storage was not saved: {error}"
            self.report.add(Problem("storage_not_saved", message, outcome="incomplete"))

    def _sandbox_lost(self, lost: asyncio.Future[str]) -> None:
        if not lost.cancelled():
            self.stop(SandboxLost(lost.result()))

    def _time_out(self) -> None:
        self.stop(TimedOut(f"the run took more than {self.plan.timeout:g} s. Raise --timeout if it needs longer."))

    def _close_records(self, entry: runs.Registration, seconds: float) -> Result:
        """If that fails, the run has failed. Its summary is then the surest account of what it wrote."""
        result = self._result(seconds)
        try:
            self.log.end(result.outcome, exit_code=result.exit_code)
            self.on_result(result)
            entry.finish(result.outcome)
        except RunnerError as error:
            if result.problem not in (None, str(error)):
                self.report.add(Problem("log_not_closed", str(error)))
            self.stop(error)
            return self._result(seconds)
        return result

    def _result(self, seconds: float) -> Result:
        job_exit = self.job.exit_code if self.job else None
        if self._ending:
            outcome, exit_code = self._ending.outcome, self._ending.exit_code
        elif job_exit:
            outcome, exit_code = "failed", job_exit
        else:
            outcome, exit_code = self.report.outcome, EXIT_CODES[self.report.outcome]
        return Result(
            run_id=self.id,
            outcome=outcome,
            exit_code=exit_code,
            job_exit=job_exit,
            problem=str(self._ending) if self._ending else None,
            problems=self.report.as_json(),
            value_json=self.job.value if self.job else None,
            out=self.plan.spec.out or Path(),
            file_names=tuple(file.name for file in self._files),
            named_by_sites=tuple(file.name for file in self._files if file.from_site),
            summary=self.report.summary(self.id, outcome, seconds) if self._gate else "",
        )


def _say_waiting(holder: str) -> None:
    say(f"runner: the session is exclusive, and run {holder} has it. Waiting for its turn to end.")


def _as_ending(error: BaseException) -> RunnerError:
    if isinstance(error, RunnerError):
        return error
    if isinstance(error, LoginEnded):
        return SignInNeeded(str(error))
    return internal_error(error)
