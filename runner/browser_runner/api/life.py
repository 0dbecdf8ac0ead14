"""One run inside the caller's process, as a task that is always seen through to its clean-up."""

import asyncio
import inspect
import json
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio

from browser_runner.api.asking import Approver, Callback
from browser_runner.api.result import Result
from browser_runner.approvals.approver import Client
from browser_runner.approvals.prompt import TerminalPrompt, has_terminal
from browser_runner.errors import InputError
from browser_runner.run.pending import PendingSandbox, prestart_sandbox
from browser_runner.run.plan import Plan, make_plan
from browser_runner.run.spec import RunResult, RunSpec
from browser_runner.sandbox.job import JobResult
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from browser_runner.store.retention import output_folder

if TYPE_CHECKING:
    from browser_runner.run.run import Run

MAX_OUTPUT = 16 * 1024 * 1024

type Listener[T] = Callable[[T], object]


class Capture:
    """The beginning of one of the job's outputs. A listener gets all of it."""

    def __init__(self, listener: Listener[bytes]) -> None:
        self.truncated = False
        self._kept = bytearray()
        self._listener = listener

    def write(self, data: bytes) -> None:
        room = MAX_OUTPUT - len(self._kept)
        self._kept += data[:room]
        self.truncated |= len(data) > room
        self._listener(data)

    def text(self) -> str:
        return self._kept.decode(errors="replace")


class Life:
    """An exception in one of the caller's callbacks stops the run, and is raised once that has ended."""

    run: "Run"
    task: asyncio.Task[RunResult]

    def __init__(
        self,
        spec: RunSpec,
        approver: Approver | None,
        on_event: Listener[dict[str, Any]] | None,
        on_stdout: Listener[bytes] | None = None,
        on_stderr: Listener[bytes] | None = None,
    ) -> None:
        if approver is not None and spec.approvals == "deny":
            raise InputError('approver: with approvals="deny" nobody is asked. Remove one of the two.')
        self.events: list[dict[str, Any]] = []
        self.stdout = Capture(self._guarded("on_stdout", on_stdout))
        self.stderr = Capture(self._guarded("on_stderr", on_stderr))
        self._on_event = self._guarded("on_event", on_event)
        self._clients: list[Client] = [] if approver is None else [Callback(approver, self._fail)]
        self._spec = replace(spec, approvals="queue") if self._clients and not spec.approvals else spec
        self._error: Exception | None = None

    @asynccontextmanager
    async def running(self, work: Callable[["Run"], Awaitable[JobResult]]) -> AsyncIterator[None]:
        """Leaving the block stops the run, if it has not ended, and waits until its container is gone."""
        cleanup = ExitStack()
        try:
            plan, store, pending = await _to_the_end(asyncio.to_thread(self._prepare, cleanup))
            from browser_runner.run.run import Run

            self.run = Run(plan, store, pending, self._clients)
            self.task = asyncio.create_task(self.run.carry_out(work, on_start=self._follow))
            try:
                yield
            finally:
                if not self.task.done():
                    self.run.stop()
                await _to_the_end(self.task)
        finally:
            await _to_the_end(asyncio.to_thread(cleanup.close))
        if self._error:
            raise self._error

    def result(self) -> Result:
        ended, out = self.task.result(), self.run.plan.spec.out
        assert out
        return Result(
            run_id=ended.run_id,
            outcome=ended.outcome,
            exit_code=ended.exit_code,
            job_exit=ended.job_exit,
            problem=ended.problem,
            value=json.loads(ended.value) if ended.value else None,
            files=[out / name for name in ended.files],
            output_truncated=self.stdout.truncated or self.stderr.truncated,
            stdout=self.stdout.text(),
            stderr=self.stderr.text(),
            events=self.events,
            summary=ended.summary or "",
        )

    def _prepare(self, cleanup: ExitStack) -> tuple[Plan, Store, PendingSandbox]:
        """All that blocks."""
        spec, settings = self._spec, load_settings()
        store = cleanup.enter_context(Store.open(settings))
        plan = make_plan(spec, store)
        if plan.approvals == "ask":
            if not has_terminal():
                raise InputError('approvals="ask" needs a terminal, and there is none. Give an approver.')
            self._clients.append(TerminalPrompt())
        for warning in plan.login.warnings:
            warnings.warn(warning, stacklevel=1)
        pending = cleanup.enter_context(prestart_sandbox(settings, spec.image, spec.job, harness=spec.job is not None))
        # The slow imports come here, while the container starts.
        import_module("browser_runner.run.run")
        _ = store.keys
        out = (spec.out or output_folder(store, pending.run_id) / "out").absolute()
        return replace(plan, spec=replace(spec, out=out)), store, pending

    def _follow(self, run: "Run") -> None:
        from browser_runner.audit.reading import read_events

        for event in read_events(run.store, run.id):
            self._note(event)
        run.log.subscribe(self._note)

    def _note(self, event: dict[str, Any]) -> None:
        self.events.append(event)
        self._on_event(event)

    def _guarded[T](self, name: str, listener: Listener[T] | None) -> Listener[T]:
        if listener is not None and (not callable(listener) or inspect.iscoroutinefunction(listener)):
            raise InputError(f"{name}: give a plain function of one argument, which returns at once.")

        def tell(item: T) -> None:
            try:
                if listener:
                    listener(item)
            except Exception as error:
                self._fail(error)

        return tell

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.run.stop()


async def _to_the_end[T](work: Awaitable[T]) -> T:
    """Wait for the work however often the caller is cancelled meanwhile, and only then pass the cancellation on."""
    future = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    with anyio.CancelScope(shield=True):
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled from (None if future.cancelled() else future.exception())
    return future.result()
