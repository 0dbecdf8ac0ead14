"""The browser of one agent. It outlives its sandboxes: each is one run, and the next starts when it is needed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Self

from browser_runner.approvals.approver import Client
from browser_runner.errors import SignInNeeded, Stopped, as_runner_error
from browser_runner.mcp.arguments import Arguments, check_schema
from browser_runner.mcp.gate_notes import GateNotes
from browser_runner.mcp.job_file import JobFile
from browser_runner.mcp.options import McpOptions
from browser_runner.mcp.playwright_client import PlaywrightMcp
from browser_runner.mcp.questions import Questions
from browser_runner.mcp.reply import CallRefused, Outcome
from browser_runner.mcp.steps import StepRunner
from browser_runner.mcp.takeover import OfferView
from browser_runner.mcp.tools import CLOSE, MOVES
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Plan
from browser_runner.run.result import Result
from browser_runner.run.start import start_run
from browser_runner.sandbox.job import JobResult
from browser_runner.sandbox.sandbox import SandboxLost
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner_proxy.transport.streams import first_of

if TYPE_CHECKING:
    from browser_runner.run.run import Run

CALL_LIMIT = 120.0  # Seconds, not counting a person's.
_TIME_TO_CLOSE = 10.0
_TIME_FOR_A_SNAPSHOT = 4.0  # After a call has stopped waiting for a person.
_TICK = 0.2
_STOPPED = "A person stopped this browser, and it will not start again. Tell the user."


class AgentBrowser:
    def __init__(
        self,
        get_plan: Callable[[], Plan],
        store: Store,
        first: PendingSandbox | None,
        options: McpOptions,
        *,
        job_file: JobFile | None = None,
        offer_view: OfferView = lambda run: nullcontext(),
        clients: Sequence[Client] = (),
        on_start: Callable[["Run"], None] = lambda run: None,
        on_end: Callable[[Result], Awaitable[Result]] | None = None,
    ) -> None:
        """`get_plan` is called for each run. It may block, and raises SignInNeeded while there is no login.

        `first` is for the first run. `on_end` may return a result for the client to see in place of the run's.
        """
        self.tools = {tool.name: tool for tool in options.tools}
        self.questions = Questions()
        self.run: Run | None = None
        self.may_have_missed_reply = False
        self._notes = GateNotes()
        self._get_plan, self._store, self._unused = get_plan, store, first
        self._options, self._job_file, self._offer_view = options, job_file, offer_view
        self._clients = [self.questions.client, *clients]
        self._on_start, self._on_end = on_start, on_end
        self._turn = asyncio.Lock()
        self._stopped = self._was_called = False
        self._task: asyncio.Task[Result] | None = None
        self._seconds_in_state = 0.0

    async def __aenter__(self) -> Self:
        self._start()
        return self

    async def __aexit__(self, *error: object) -> None:
        self._stopped = True
        if task := self._task:
            self._closing.set()
            if not (await asyncio.wait([task], timeout=_TIME_TO_CLOSE))[0]:
                task.cancel()
                await asyncio.wait([task])

    async def call(self, name: str, arguments: Arguments) -> Outcome:
        """Carry out a call, in its turn. Pass the outcome to `with_notes` when it is sure to be sent."""
        try:
            if name not in self.tools:
                raise CallRefused(
                    "There is no such tool here. Code, network and storage tools need the policy's `tools`."
                )
            check_schema(self.tools[name], arguments)
            if self._steps.done():  # Now, or the call that waits for the person would give way to this one.
                self._steps.result().refuse_if_taken_over(name)
            self.questions.calls_in_line += 1
            try:
                await self._turn.acquire()
            finally:
                self.questions.calls_in_line -= 1
            try:
                self._seconds_in_state = 0.0
                self.questions.start_hold()
                return await self._in_turn(name, arguments)
            finally:
                self._seconds_in_state = 0.0
                self._turn.release()
        except CallRefused as refusal:
            return Outcome((str(refusal),), failed=True)
        except asyncio.CancelledError:
            self.may_have_missed_reply = True
            raise

    def with_notes(self, name: str, outcome: Outcome) -> Outcome:
        """Put the gate's notes before a call's outcome. Each is told once."""
        gave_input = name in self.tools and self.tools[name].acts and name not in MOVES
        return self._notes.drain(after_input=gave_input).noting(*self.questions.report()).then(outcome)

    async def ready(self) -> StepRunner:
        """Wait until the current sandbox takes calls."""
        return await asyncio.shield(self._steps)

    async def _in_turn(self, name: str, arguments: Arguments) -> Outcome:
        before = Outcome()
        was_called, self._was_called = self._was_called, True
        if self._task and (self._task.done() or self._closing.is_set()):
            before = await self._ending()
            if not was_called and not self._steps.done():
                before = Outcome()  # What kept it from starting may have been mended since.
        if self._stopped:
            raise CallRefused(_STOPPED)
        if name == CLOSE.name:
            return await self._close()
        if before.failed:
            return before
        if self._task is None:
            self._start()
        assert self._task
        if outcome := await first_of(self._step(name, arguments), _until_done(self._task), self._until_overdue()):
            return before.then(outcome)
        return await self._ending()

    async def _step(self, name: str, arguments: Arguments) -> Outcome | None:
        """None if it ended the run."""
        try:
            steps = await self.ready()
            if self.may_have_missed_reply:
                self.may_have_missed_reply = False
                steps.snapshots.forget_shown()
            return await steps.call(self.tools[name], arguments)
        except CallRefused:
            raise
        except Exception as error:
            if self.run:
                self.run.stop(as_runner_error(error))
            return None

    async def _until_overdue(self) -> Outcome:
        """For a page that a held request has frozen, such as by a synchronous XMLHttpRequest."""
        while not (self.questions.open and self.questions.overdue > _TIME_FOR_A_SNAPSHOT):
            await asyncio.sleep(_TICK)
        self.may_have_missed_reply = True
        return Outcome(("The page could not be read in time. Do not repeat the step.",))

    async def _close(self) -> Outcome:
        if self._task:
            self._closing.set()
            if (ending := await self._ending()).failed:
                return ending
        return Outcome(("The browser is closed. The next call gets a fresh one.",))

    async def _ending(self) -> Outcome:
        """Wait for the run to end, and say how it did."""
        assert self._task
        result = await asyncio.shield(self._task)
        self._task = None
        if result.outcome == Stopped.outcome:
            # Else an agent could undo `runner stop` by making another call.
            self._stopped = True
            return Outcome((_STOPPED,), failed=True)
        if result.outcome == SignInNeeded.outcome:
            advice = "When they have, call again: nothing needs to be restarted."
            return Outcome(
                (f"A person must sign in, so tell the user: {result.problem}", advice),
                failed=True,
                exit_code=SignInNeeded.exit_code,
            )
        if result.problem:
            note = "The browser failed, and its tabs are gone. The next call gets a fresh one."
            return Outcome((note,), f"### Error\n{result.problem[:2000]}", failed=True)
        assert self.run
        return Outcome(
            (f"The browser was closed after {self.run.plan.timeout:g} s without a call. This is a fresh one.",)
        )

    def _start(self) -> None:
        self._steps: asyncio.Future[StepRunner] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._run_to_end())

    async def _run_to_end(self) -> Result:
        try:
            result = await self._serve(await asyncio.to_thread(self._get_plan))
        except Exception as error:
            result = Result.of_error(as_runner_error(error))
        for text in filter(None, (result.problem and f"runner: {result.problem}", result.summary)):
            say(text)
        return await self._on_end(result) if self._on_end else result

    async def _serve(self, plan: Plan) -> Result:
        pending, self._unused = self._unused, None
        self.questions.may_use_forms = plan.approvals == "ask"
        async with start_run(plan, self._store, clients=self._clients, pending=pending) as run:
            self.run = run
            self._notes.follow(run)
            self._on_start(run)
            # It is slow to import, and `initialize` should not wait for it.
            await asyncio.to_thread(import_module, "jsonschema")
            await run.open()
            run.clock.cancel()
            run.watch_requests(self._notes.watch)
            with closing(await PlaywrightMcp.start(run.sandbox, self._options.viewport, run.stop)) as playwright:
                await first_of(self._take_calls(run, playwright), self._keep_time(run))
            run.job = JobResult(0, None)
        return run.result

    async def _take_calls(self, run: "Run", playwright: PlaywrightMcp) -> None:
        await playwright.connect()
        steps = StepRunner(
            run,
            playwright,
            self.questions,
            confirms=self._options.confirms(run.plan),
            offer_view=self._offer_view,
            job_file=self._job_file,
        )
        with closing(steps):
            self._steps.set_result(steps)
            await asyncio.Future()

    async def _keep_time(self, run: "Run") -> None:
        """Returns when the browser is to close. Neither limit counts the time that a person takes."""
        self._seconds_in_state = 0.0
        while not await _is_set(self._closing, within=_TICK):
            if self._seconds_in_state == 0:
                run.sandbox.set_deadline(2 * max(run.plan.timeout, CALL_LIMIT))
            if not self.questions.open:
                self._seconds_in_state += _TICK
            if self._turn.locked() or not self._steps.done():
                if self._seconds_in_state > CALL_LIMIT:
                    raise SandboxLost(f"The browser did not answer within {CALL_LIMIT:g} s.")
            elif self._seconds_in_state > run.plan.timeout:
                self._closing.set()


async def _until_done(task: asyncio.Task[Result]) -> None:
    await asyncio.wait([task])


async def _is_set(event: asyncio.Event, *, within: float) -> bool:
    try:
        return await asyncio.wait_for(event.wait(), within)
    except TimeoutError:
        return False
