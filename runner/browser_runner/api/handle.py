"""A run in the caller's own process: its options, its callbacks, and what it has printed and logged."""

import asyncio
import inspect
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from browser_runner.api.asking import Approver, Callback
from browser_runner.api.options import in_python_terms
from browser_runner.approvals.approver import Client
from browser_runner.approvals.prompt import TerminalPrompt
from browser_runner.audit.reading import read_events
from browser_runner.errors import InputError, RunnerError
from browser_runner.run.plan import Plan, make_plan
from browser_runner.run.result import Result
from browser_runner.run.shielding import shielded
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.settings import load_settings
from browser_runner.store.database import Store

if TYPE_CHECKING:
    from browser_runner.run.run import Run

MAX_OUTPUT = 16 * 1024 * 1024

type Listener[T] = Callable[[T], object]


class Capture:
    """Keeps the beginning of one of the job's outputs, and gives all of it to a listener."""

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


class RunHandle:
    """An exception in one of the caller's callbacks stops the run, and is raised once that has ended."""

    run: "Run"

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
        self.result: Result | None = None
        self._on_event = self._guarded("on_event", on_event)
        self._clients: list[Client] = [] if approver is None else [Callback(approver, self._fail)]
        # An approver is a choice of the caller's, so it beats RUNNER_APPROVALS.
        self._spec = replace(spec, approvals="queue") if self._clients and not spec.approvals else spec
        self._error: Exception | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Run"]:
        """`start_run`, with a store of its own. `result` is set when the block has ended."""
        cleanup = ExitStack()
        try:
            plan, store = await shielded(asyncio.to_thread(self._make_plan, cleanup))
            async with start_run(plan, store, clients=self._clients, keep_files=True) as self.run:
                for event in read_events(store, self.run.id):
                    self._note(event)
                self.run.log.subscribe(self._note)
                yield self.run
        except RunnerError as error:
            error.args = (in_python_terms(str(error)),)
            raise
        finally:
            await shielded(asyncio.to_thread(cleanup.close))
        if self._error:
            raise self._error
        self.result = replace(
            self.run.result,
            problem=self.run.result.problem and in_python_terms(self.run.result.problem),
            stdout=self.stdout.text(),
            stderr=self.stderr.text(),
            output_truncated=self.stdout.truncated or self.stderr.truncated,
            events=self.events,
        )

    def _make_plan(self, cleanup: ExitStack) -> tuple[Plan, Store]:
        store = cleanup.enter_context(Store.open(load_settings()))
        plan = make_plan(self._spec, store)
        if plan.approvals == "ask":
            self._clients.append(TerminalPrompt())
        for warning in plan.login.warnings:
            warnings.warn(warning, stacklevel=1)
        return plan, store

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
