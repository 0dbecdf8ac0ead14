"""A run as the Python API holds it: its callbacks, and what it has printed and logged. It is here, or on a service."""

import asyncio
import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from browser_runner.api.asking import Approver, Callback
from browser_runner.api.options import in_python_terms
from browser_runner.approvals.approver import Client
from browser_runner.approvals.prompt import TerminalPrompt
from browser_runner.audit.reading import read_events
from browser_runner.client.run import Event, RemoteRun
from browser_runner.client.server import Server
from browser_runner.errors import InputError, RunnerError
from browser_runner.run.plan import Plan, make_plan
from browser_runner.run.result import Result
from browser_runner.run.shielding import shielded
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.sandbox.job import Job, JobResult
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from browser_runner.store.retention import output_folder, sweep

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


class RunHandle(ABC):
    """An exception in one of the caller's callbacks stops the run, and is raised once that has ended."""

    def __init__(
        self,
        on_event: Listener[dict[str, Any]] | None,
        on_stdout: Listener[bytes] | None = None,
        on_stderr: Listener[bytes] | None = None,
    ) -> None:
        self.run_id = ""
        self.events: list[dict[str, Any]] = []
        self.stdout = Capture(self._guarded("on_stdout", on_stdout))
        self.stderr = Capture(self._guarded("on_stderr", on_stderr))
        self.result: Result | None = None
        self._on_event = self._guarded("on_event", on_event)
        self._error: Exception | None = None

    @abstractmethod
    async def run_job(self) -> None:
        """Run the job, and set `result`."""

    @abstractmethod
    async def serve_browser(self, url: asyncio.Future[str], has_failed: asyncio.Future[bool]) -> None:
        """Open a browser and give its CDP URL, wait until its user says how they fared, and set `result`."""

    @abstractmethod
    def _stop(self) -> None: ...

    def _conclude(self, result: Result) -> None:
        if self._error:
            raise self._error
        self.result = replace(
            result,
            problem=result.problem and in_python_terms(result.problem),
            stdout=self.stdout.text(),
            stderr=self.stderr.text(),
            output_truncated=self.stdout.truncated or self.stderr.truncated,
            events=self.events,
        )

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
        self._stop()


@contextmanager
def _errors_in_python_terms() -> Iterator[None]:
    try:
        yield
    except RunnerError as error:
        error.args = (in_python_terms(str(error)),)
        raise


class LocalHandle(RunHandle):
    """A run in the caller's own process."""

    _run: "Run"

    def __init__(self, spec: RunSpec, approver: Approver | None, *listeners: Listener[Any] | None) -> None:
        if approver is not None and spec.approvals == "deny":
            raise InputError('approver: with approvals="deny" nobody is asked. Remove one of the two.')
        super().__init__(*listeners)
        self._clients: list[Client] = [] if approver is None else [Callback(approver, self._fail)]
        # An approver is a choice of the caller's, so it beats RUNNER_APPROVALS.
        self._spec = replace(spec, approvals="queue") if self._clients and not spec.approvals else spec

    async def run_job(self) -> None:
        async with self._running() as run:
            await run.execute(self.stdout.write, self.stderr.write)

    async def serve_browser(self, url: asyncio.Future[str], has_failed: asyncio.Future[bool]) -> None:
        async with self._running() as run:
            from browser_runner.run.cdp import serve_cdp

            await run.open()
            async with serve_cdp(run.sandbox, run.store.settings.home) as cdp_url:
                url.set_result(cdp_url)
                await asyncio.shield(has_failed)
            if has_failed.result():
                run.job = JobResult(1)
            else:
                # A job that ends well waits for the downloads under way, which closing the gate would cut short.
                await run.execute(self.stdout.write, self.stderr.write, Job.from_command(["true"]))

    def _stop(self) -> None:
        self._run.stop()

    @asynccontextmanager
    async def _running(self) -> AsyncIterator["Run"]:
        """`start_run`, with a store of its own."""
        cleanup = ExitStack()
        try:
            with _errors_in_python_terms():
                plan, store = await shielded(asyncio.to_thread(self._make_plan, cleanup))
                async with start_run(plan, store, clients=self._clients, keep_files=True) as self._run:
                    self.run_id = self._run.id
                    for event in read_events(store, self.run_id):
                        self._note(event)
                    self._run.log.subscribe(self._note)
                    yield self._run
        finally:
            await shielded(asyncio.to_thread(cleanup.close))
        self._conclude(self._run.result)

    def _make_plan(self, cleanup: ExitStack) -> tuple[Plan, Store]:
        store = cleanup.enter_context(Store.open(load_settings()))
        plan = make_plan(self._spec, store)
        if plan.approvals == "ask":
            self._clients.append(TerminalPrompt())
        for warning in plan.login.warnings:
            warnings.warn(warning, stacklevel=1)
        return plan, store


class RemoteHandle(RunHandle):
    """A run on a service. A thread reads its events, and the callbacks are called on the event loop."""

    def __init__(
        self, server: Server, spec: RunSpec, approver: Approver | None, *listeners: Listener[Any] | None
    ) -> None:
        if approver is not None:
            raise InputError(
                f"approver: a client of the service at {server.url} cannot approve.\n"
                f'Leave it out, and pass approvals="queue" to have a person answer at {server.console}'
            )
        super().__init__(*listeners)
        self._settings = load_settings()
        self._has_out = spec.out is not None
        with _errors_in_python_terms():
            self._run = RemoteRun(
                server, replace(spec, out=spec.out and spec.out.absolute()), self._settings, unattended=True
            )
        self._started = asyncio.Event()

    async def run_job(self) -> None:
        async with self._following():
            pass

    async def serve_browser(self, url: asyncio.Future[str], has_failed: asyncio.Future[bool]) -> None:
        async with self._following() as following:
            await _first(following, asyncio.ensure_future(self._started.wait()))
            if self.run_id and (cdp_url := await asyncio.to_thread(self._run.cdp_url)):
                url.set_result(cdp_url)
                await _first(following, asyncio.shield(has_failed))
                if has_failed.done():
                    with suppress(InputError):  # It has just ended by itself, and its result says how.
                        await asyncio.to_thread(self._run.finish, has_failed.result())

    def _stop(self) -> None:
        with suppress(RunnerError):  # The run's own connection then fails too, and that is reported.
            self._run.stop()

    @asynccontextmanager
    async def _following(self) -> AsyncIterator[asyncio.Future[Result]]:
        """Start the run, and wait for its end after the block. If that is cut short, the run is stopped first."""
        loop = asyncio.get_running_loop()

        def on_event(event: Event) -> None:
            asyncio.run_coroutine_threadsafe(self._take(event), loop).result()

        # Not the loop's own pool: each run holds its thread to the end, and any number may go at once.
        with ThreadPoolExecutor(1) as thread, _errors_in_python_terms():
            following = loop.run_in_executor(thread, self._run.follow, on_event, None if self._has_out else self._out)
            try:
                yield following
                result = await asyncio.shield(following)
            except BaseException:
                if not following.done():
                    self._stop()
                await shielded(asyncio.gather(following, return_exceptions=True))
                raise
        self._conclude(result)

    async def _take(self, event: Event) -> None:
        if event["type"] == "started":
            self.run_id = event["run_id"]
            self._started.set()
        elif event["type"] == "audit":
            self._note(event["event"])
        elif event["type"] in ("stdout", "stderr"):
            getattr(self, event["type"]).write(event["text"].encode(errors="surrogateescape"))

    def _out(self) -> Path:
        """Where a local run with no `out` leaves its files, to be deleted in time."""
        with Store.open(self._settings) as store:
            sweep(store)
            return output_folder(store, self.run_id) / "out"


async def _first(following: asyncio.Future[Any], other: asyncio.Future[Any]) -> None:
    """Wait for the run's end or for `other`, which is then cancelled."""
    try:
        await asyncio.wait([following, other], return_when=asyncio.FIRST_COMPLETED)
    finally:
        other.cancel()
