"""The life of one run."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from browser_runner.approvals.approver import Client, QueueApprover
from browser_runner.approvals.webhook import Webhook
from browser_runner.audit.log import Log, open_log
from browser_runner.errors import RunnerError, SignInNeeded, Stopped, TimedOut, internal_error
from browser_runner.run.clock import Clock
from browser_runner.run.cookie_notes import note_cookies
from browser_runner.run.journal import Journal
from browser_runner.run.own_ports import is_ours
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.person import Person
from browser_runner.run.plan import Plan
from browser_runner.run.report import Report
from browser_runner.run.signed_out import SignInWaiter
from browser_runner.run.spec import RunResult
from browser_runner.run.transfers import copy_in, copy_out
from browser_runner.run.view.view import View
from browser_runner.sandbox.job import JobResult
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost, Sink
from browser_runner.sessions.vault import Vault
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner_proxy.gate.flow import Watcher
from browser_runner_proxy.gate.gate import Gate
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.store import LoginEnded, LoginStore
from browser_runner_proxy.transport.dial import Dialer
from browser_runner_proxy.transport.pool import ConnectionPool
from browser_runner_proxy.transport.proxy import Proxy

REFUSED_A_WRITE = 3
# The guest ends itself this long after our own time limit, in case this process hangs.
_BACKSTOP = 30.0
_SALVAGE_TIME = 10.0


class Run:
    """`await Run(...).carry_out(work)` starts the sandbox and the gate, does the work, and cleans up.

    `log` exists from `on_start` on; `sandbox`, `injector` and `person` while the work runs.
    """

    log: Log
    sandbox: Sandbox
    injector: CredentialInjector
    person: Person | None

    def __init__(self, plan: Plan, store: Store, pending: PendingSandbox, clients: Sequence[Client] = ()) -> None:
        self.id = pending.run_id
        self.plan = plan
        self.store = store
        self.report = Report()
        self.view = View()
        self.clock = Clock(plan.timeout, self._time_out, lambda held: self.sandbox.hold(held))
        self._pending = pending
        self._gate: Gate | None = None
        self._clients: list[Client] = [*clients, *Webhook.of(store.settings)]
        self._ending: asyncio.Future[RunnerError] = asyncio.get_running_loop().create_future()
        self._job: JobResult | None = None
        self._files: Sequence[str] = ()

    async def carry_out(
        self,
        work: Callable[["Run"], Awaitable[JobResult | None]],
        *,
        on_start: Callable[["Run"], None] = lambda run: None,
        sandbox: Sandbox | None = None,
    ) -> RunResult:
        """`sandbox` is the blank's own, where the caller has opened it already. Cancelling this stops the run."""
        plan, started = self.plan, time.monotonic()
        session = plan.login.session
        with (
            runs.register(self.store, self.id, plan.actor, session, plan.task) as entry,
            open_log(self.store, self.id, plan.actor, session, plan.spec.audit, plan.facts) as self.log,
        ):
            self.log.subscribe(self.report.watch_log)
            on_start(self)
            try:
                await self._until_ended(self._live(work, sandbox), self._watch(entry))
            finally:
                self.view.end()
                result = self._close_records(entry, time.monotonic() - started)
                if plan.spec.result:
                    result.write(plan.spec.result)
        return result

    def stop(self, why: RunnerError | None = None) -> None:
        """End the run now. Nothing more is sent, from this call on."""
        why = why or Stopped("the run was stopped.")
        if not self._ending.done():
            self._ending.set_result(why)
        if self._gate:
            self._gate.stop(why)

    def watch_requests(self, *watchers: Watcher) -> None:
        """For the work: be told of each stage that a request reaches."""
        assert self._gate
        self._gate.watchers += watchers

    def restart_clock(self) -> None:
        self.clock.restart()
        self.sandbox.set_deadline(self.plan.timeout + _BACKSTOP)

    async def _live(self, work: Callable[["Run"], Awaitable[JobResult | None]], sandbox: Sandbox | None) -> None:
        plan = self.plan
        async with AsyncExitStack() as stack:
            self.sandbox = sandbox or await stack.enter_async_context(Sandbox.open(self._pending.launch))
            self.sandbox.lost.add_done_callback(self._sandbox_lost)
            stack.callback(self.sandbox.lost.remove_done_callback, self._sandbox_lost)
            login = await self._lease_login(stack)
            self.person = self._find_person()
            injector, proxy = self._build_gate(stack, login)

            self.log.conceal_with(injector.conceal)
            refused = await self.sandbox.claim(
                state=injector.storage_state(),
                user_agent=login.read().login.user_agent if login else None,
                env={**plan.spec.env, **injector.environment()},
                on_connection=proxy.serve,
            )
            stack.callback(note_cookies, self.report, refused, injector)
            await stack.enter_async_context(self.view.showing(self.sandbox))
            self.restart_clock()
            stack.callback(self.clock.cancel)
            await copy_in(self.sandbox, plan.inputs, self.log)
            try:
                self._job = await work(self)
            except asyncio.CancelledError:
                if self._ending.done() and isinstance(self._ending.result(), TimedOut):
                    await proxy.aclose()
                    await self._salvage_files()
                raise
            if plan.spec.save_storage and self._job and self._job.exit_code == 0:
                await self._save_storage(injector)
            await proxy.aclose()
            self._files = await copy_out(self.sandbox, plan, self.store.settings, self.person, self.log, self.report)

    async def _lease_login(self, stack: AsyncExitStack) -> LoginStore | None:
        planned = self.plan.login
        if planned.session is None:
            return planned.own
        lease = Vault(self.store).lease(planned.session, self.plan.actor, self.id, on_wait=_say_waiting)
        login = await stack.enter_async_context(lease)
        stack.callback(asyncio.create_task(self._watch_login(login)).cancel)
        return login

    def _find_person(self) -> Person | None:
        plan = self.plan
        if plan.approvals == "deny":
            return None
        account, timeout = plan.login.account, plan.approval_timeout
        return Person(
            QueueApprover(self.store, self.id, plan.actor, plan.task, account, timeout, self._clients),
            self.clock,
            plan.history,
        )

    def _build_gate(self, stack: AsyncExitStack, login: LoginStore | None) -> tuple[CredentialInjector, Proxy]:
        plan = self.plan
        ours = partial(is_ours, self.store.settings.home)
        dialer = Dialer(plan.policy, pins=plan.pins, extra_ca=plan.extra_ca, is_ours=ours)
        dialer.prepare()
        sites = ConnectionPool(dialer)
        self.injector = injector = CredentialInjector(login, api_keys=plan.api_keys, policy=plan.policy, upstream=sites)
        self._gate = gate = Gate(
            plan.policy,
            injector,
            sites,
            self.log,
            approver=self.person,
            await_sign_in=SignInWaiter(plan.login.session, login, self.person).wait,
            writes_ask=plan.login.granted,
            history=plan.history,
            signs_in_at=plan.signs_in_at,
        )
        self.watch_requests(Journal(self.store, self.id, plan).watch, self.report.watch, self.view.addresses.watch)
        gate.stopped.add_done_callback(lambda stopped: self.stop(_as_ending(stopped.result())))
        proxy = Proxy(gate, self._pending.authority)
        for closable in (sites, injector, proxy):
            stack.push_async_callback(closable.aclose)
        return injector, proxy

    async def _until_ended(self, life: Coroutine[None, None, None], watch: Coroutine[None, None, None]) -> None:
        """Run `life` to its end, or cancel it as soon as something ends the run. Either way its clean-up finishes."""
        living, watching = asyncio.create_task(life), asyncio.create_task(watch)
        ends: list[asyncio.Future[Any]] = [living, self._ending]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not living.done():
                self.stop()
                living.cancel()
                await asyncio.wait([living])
            watching.cancel()
            if not living.cancelled() and (error := living.exception()):
                self.stop(_as_ending(error))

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

    async def _save_storage(self, injector: CredentialInjector) -> None:
        try:
            injector.save_storage(await self.sandbox.storage_state())
        except ValueError as error:
            self.report.note(f"the browser's storage was not saved: {error}")

    async def _salvage_files(self) -> None:
        """What a job that timed out has left, such as screenshots, often tells why."""
        with suppress(TimeoutError, RunnerError):
            async with asyncio.timeout(_SALVAGE_TIME):
                self._files = await copy_out(self.sandbox, self.plan, self.store.settings, None, self.log, self.report)

    def _sandbox_lost(self, lost: asyncio.Future[str]) -> None:
        if not lost.cancelled():
            self.stop(SandboxLost(lost.result()))

    def _time_out(self) -> None:
        self.stop(TimedOut(f"the run took more than {self.plan.timeout:g} s. Raise --timeout if it needs longer."))

    def _close_records(self, entry: runs.Registration, seconds: float) -> RunResult:
        """If that fails, the run has failed. Its summary is then the surest account of what it wrote."""
        result = self._result(seconds)
        try:
            self.log.end(result.outcome, exit_code=result.exit_code)
            entry.finish(result.outcome)
        except RunnerError as error:
            if result.problem not in (None, str(error)):
                self.report.note(str(error))
            self.stop(error)
            return self._result(seconds)
        return result

    def _result(self, seconds: float) -> RunResult:
        ending = self._ending.result() if self._ending.done() else None
        job_exit = self._job.exit_code if self._job else None
        if ending:
            outcome, exit_code = ending.outcome, ending.exit_code
        elif job_exit:
            outcome, exit_code = "failed", job_exit
        elif self.report.refused_a_write:
            outcome, exit_code = "refused", REFUSED_A_WRITE
        else:
            outcome, exit_code = "ok", 0
        for kind, count in self._gate.faults.items() if self._gate else ():
            self.report.note(f"the gate broke off {count} request(s) after an internal error ({kind})")
        return RunResult(
            run_id=self.id,
            outcome=outcome,
            exit_code=exit_code,
            job_exit=job_exit,
            value=self._job.value if self._job else None,
            problem=str(ending) if ending else None,
            files=tuple(self._files),
            summary=self.report.summary(self.id, outcome, seconds) if self._gate else None,
        )


def job_work(on_stdout: Sink, on_stderr: Sink) -> Callable[[Run], Awaitable[JobResult]]:
    """The usual work of a run: its spec's job."""

    def work(run: Run) -> Awaitable[JobResult]:
        assert run.plan.spec.job
        return run.sandbox.run_job(run.plan.spec.job, on_stdout, on_stderr)

    return work


def _say_waiting(holder: str) -> None:
    say(f"runner: the session is exclusive, and run {holder} has it. Waiting for its turn to end.")


def _as_ending(error: BaseException) -> RunnerError:
    if isinstance(error, RunnerError):
        return error
    if isinstance(error, LoginEnded):
        return SignInNeeded(str(error))
    return internal_error(error)
