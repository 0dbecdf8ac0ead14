"""The browser of one MCP client. It outlives its sandboxes: each is one run, and the next starts when it is needed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Self

from browser_runner.approvals.approver import Client
from browser_runner.errors import SignInNeeded, Stopped, as_runner_error
from browser_runner.mcp.arguments import Arguments, check_schema
from browser_runner.mcp.inside import Inside
from browser_runner.mcp.journal import Journal
from browser_runner.mcp.options import McpOptions
from browser_runner.mcp.questions import Questions
from browser_runner.mcp.reply import Outcome, Refusal
from browser_runner.mcp.session import Session
from browser_runner.mcp.tools import CLOSE, Tool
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
_TICK = 0.2


@dataclass(frozen=True, slots=True)
class HostTool:
    """A tool that the host answers. While one with `locks` runs, other calls are refused with that text."""

    tool: Tool
    handle: Callable[["Browser", Arguments], Awaitable[Outcome]]
    locks: str | None = None


class Browser:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        first: PendingSandbox,
        options: McpOptions,
        *,
        host_tools: Sequence[HostTool] = (),
        clients: Sequence[Client] = (),
        on_start: Callable[["Run"], None] = lambda run: None,
        on_end: Callable[[Result], Awaitable[Result]] | None = None,
    ) -> None:
        """`first` is for the first run. `on_end` may return a result for the client to see in place of the run's."""
        self.plan = plan
        self.questions = Questions()
        self.journal = Journal(plan.policy)
        self._host_tools = {each.tool.name: each for each in host_tools}
        self.tools = {tool.name: tool for tool in (*options.tools, CLOSE, *(each.tool for each in host_tools))}
        self._store, self._options = store, options
        self._unused: PendingSandbox | None = first
        self._clients = [self.questions.client, *clients]
        self._on_start, self._on_end = on_start, on_end
        self._turn = asyncio.Lock()
        self._locked: str | None = None
        self._stopped = False
        self._run: Run | None = None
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
        """Calls take turns. The gate's notes are not in the outcome: drain the journal when it is sure to be sent."""
        try:
            if name not in self.tools:
                raise Refusal(
                    "This server has no such tool. Code, network and storage tools need the policy's `tools`."
                )
            check_schema(self.tools[name], arguments)
            if self._locked:
                raise Refusal(self._locked)
            async with self._turn:
                self._seconds_in_state = 0.0
                try:
                    return await self._in_turn(name, arguments)
                finally:
                    self._seconds_in_state, self._locked = 0.0, None
        except Refusal as refusal:
            return Outcome((str(refusal),), failed=True)

    async def session(self) -> Session:
        """For a tool's handler: the sandbox, once it is ready."""
        return await asyncio.shield(self._session)

    async def _in_turn(self, name: str, arguments: Arguments) -> Outcome:
        before = Outcome()
        if self._task and (self._task.done() or self._closing.is_set()):
            before = await self._ending()
        if self._stopped:
            raise Refusal(_STOPPED)
        if name == CLOSE.name:
            return await self._close()
        if before.failed:
            return before
        if self._task is None:
            self._start()
        assert self._task
        if outcome := await first_of(self._step(name, arguments), _until_done(self._task)):
            return before.then(outcome)
        return await self._ending()

    async def _step(self, name: str, arguments: Arguments) -> Outcome | None:
        """None if it ended the run."""
        try:
            if host_tool := self._host_tools.get(name):
                self._locked = host_tool.locks
                return await host_tool.handle(self, arguments)
            return await (await self.session()).call(name, arguments)
        except Refusal:
            raise
        except Exception as error:
            if self._run:
                self._run.stop(as_runner_error(error))
            return None

    async def _close(self) -> Outcome:
        if self._task:
            self._closing.set()
            await self._ending()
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
            return Outcome((f"A person must sign in, so tell the user: {result.problem}",), failed=True)
        if result.problem:
            note = "The browser failed, and its tabs are gone. The next call gets a fresh one."
            return Outcome((note,), f"### Error\n{result.problem[:2000]}", failed=True)
        return Outcome((f"The browser was closed after {self.plan.timeout:g} s without a call. This is a fresh one.",))

    def _start(self) -> None:
        self._session: asyncio.Future[Session] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._run_to_end())

    async def _run_to_end(self) -> Result:
        try:
            result = await self._serve()
        except Exception as error:
            result = Result.of_error(as_runner_error(error))
        for text in filter(None, (result.problem and f"runner: {result.problem}", result.summary)):
            say(text)
        return await self._on_end(result) if self._on_end else result

    async def _serve(self) -> Result:
        pending, self._unused = self._unused, None
        async with start_run(self.plan, self._store, clients=self._clients, pending=pending) as run:
            self._run = run
            self._on_start(run)
            # It is slow to import, and `initialize` should not wait for it.
            await asyncio.to_thread(import_module, "jsonschema")
            await run.open()
            run.clock.cancel()
            run.watch_requests(self.journal.watch)
            run.log.subscribe(self.journal.watch_log)
            with closing(await Inside.start(run.sandbox, self._options.viewport, run.stop)) as inside:
                await first_of(self._attend(run, inside), self._keep_time(run))
            run.job = JobResult(0, None)
        return run.result

    async def _attend(self, run: "Run", inside: Inside) -> None:
        await inside.connect()
        self._session.set_result(Session(run, inside, self._options, self.questions))
        await asyncio.Future()

    async def _keep_time(self, run: "Run") -> None:
        """Returns when the browser is to close. Neither limit counts the time that a person takes."""
        self._seconds_in_state = 0.0
        while not await _is_set(self._closing, within=_TICK):
            if self._seconds_in_state == 0:
                run.sandbox.set_deadline(2 * max(self.plan.timeout, CALL_LIMIT))
            if not self.questions.open:
                self._seconds_in_state += _TICK
            if self._turn.locked() or not self._session.done():
                if self._seconds_in_state > CALL_LIMIT:
                    raise SandboxLost(f"The browser did not answer within {CALL_LIMIT:g} s.")
            elif self._seconds_in_state > self.plan.timeout:
                self._closing.set()


_STOPPED = "A person stopped this browser, and it will not start again. Tell the user."


async def _until_done(task: asyncio.Task[Result]) -> None:
    await asyncio.wait([task])


async def _is_set(event: asyncio.Event, *, within: float) -> bool:
    try:
        return await asyncio.wait_for(event.wait(), within)
    except TimeoutError:
        return False
