"""The host's handle on one sandbox. Every reply is checked: the guest may have been taken over by the job."""

import asyncio
import inspect
import itertools
import json
import logging
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox import files
from browser_runner.sandbox.emulation import Emulation
from browser_runner.sandbox.host_files import Input
from browser_runner.sandbox.job import Job, JobResult
from browser_runner.sandbox.launch import Launch
from browser_runner.sandbox.output import json_line
from browser_runner.terminal import one_line
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import (
    MAX_RETURNED,
    MAX_STORAGE,
    Message,
    encode,
    field,
    receive,
    receive_text,
    why_too_large,
)
from browser_runner_guest.protocol.pipe import Pipe, ProtocolError, Stream
from browser_runner_proxy.interfaces import Problem, ReportProblem

type Sink = Callable[[bytes], Awaitable[object] | object]
type OnConnection = Callable[[Stream], Awaitable[None]]

_log = logging.getLogger(__name__)

START_LIMIT = 180.0  # A run's own time limit begins only once its browser is signed in.
_EVIDENCE_LIMIT = 15.0
_OWN_CONTEXT = Problem(
    "storage_not_saved",
    "the storage of the browser that the job made from SANDBOX_STATE was not saved: only the running browser's is",
    "Use run(page), or connect_over_cdp with SANDBOX_CDP_URL.",
    outcome="incomplete",
)
_NO_CHROMIUM_SANDBOX = re.compile("No usable sandbox|namespace|zygote_host_impl|credentials\\.cc")


class SandboxLost(RunnerError):
    """The container, its pipe or its browser has gone."""


@dataclass(frozen=True, slots=True)
class Process:
    stdin: Stream
    stdout: Stream
    stderr: Stream
    _control: Stream
    _result: asyncio.Task[JobResult]

    async def wait(self) -> int:
        return (await asyncio.shield(self._result)).exit_code

    def kill(self) -> None:
        self._control.write_eof()


class Sandbox:
    def __init__(self, launch: Launch) -> None:
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._launch = launch
        self._pipe = Pipe(self._accept, is_host=True)
        self._on_connection: OnConnection | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._process_numbers = itertools.count()

    @classmethod
    @asynccontextmanager
    async def open(cls, launch: Launch) -> AsyncIterator["Sandbox"]:
        """A pending sandbox, with no secret in it. Leaving the block removes the container."""
        sandbox = cls(launch)
        try:
            await launch.connect(sandbox._pipe)
            sandbox._start(sandbox._beat())
            sandbox._start(sandbox._watch())
            yield sandbox
        finally:
            await sandbox._close()

    async def ready(self) -> None:
        """For a sandbox that waits in a pool: warm it fully. A run that needs it now should claim it at once."""
        await self._call_in_time("ready")

    async def claim(
        self,
        *,
        on_connection: OnConnection,
        state: Mapping[str, Any] | None = None,
        user_agent: str | None = None,
        env: Mapping[str, str] | None = None,
        emulation: Emulation | None = None,
    ) -> list[str]:
        """Sign the browser in, and open the way to the proxy. Returns the names of cookies that Chromium refused.

        A zone or a language other than the sandbox was started with costs a restart of its Chromium.
        """
        state = {"cookies": [], "origins": [], **(state or {})}
        wanted = asdict(emulation) if emulation else {}
        reply = await self._call_in_time(
            "claim", state=state, user_agent=user_agent, env={**(env or {})}, emulation=wanted
        )
        if "bad_input" in reply:
            raise InputError(one_line(str(reply["bad_input"])[:300]))
        async with self._while_alive():
            refused = field(reply, "refused", list)
        self._on_connection = on_connection
        return [str(name) for name in refused]

    async def put_files(self, inputs: Sequence[Input]) -> list[files.Copied]:
        if not inputs:
            return []
        async with self._request(self._send("put_files")) as stream:
            copied = await files.send_inputs(stream, inputs)
            if "error" in (reply := await receive(stream)):
                raise RunnerError(
                    f"--in: the files could not be copied in ({one_line(str(reply['error']))}).\n"
                    "They are kept in the sandbox's memory: for large ones, raise RUNNER_MEMORY."
                )
            return copied

    async def get_files(self, receiver: files.Receiver, *, final: bool = True) -> None:
        """Hand `receiver` the files in out/ and the lost downloads. Unless `final`, one under way is not yet lost."""
        async with self._request(self._send("get_files", final=final)) as stream:
            await receiver.receive(stream)

    async def run_job(
        self, job: Job, on_stdout: Sink, on_stderr: Sink, stdin: AsyncIterable[bytes] | None = None
    ) -> JobResult:
        process = self._run(job)
        feeding = self._start(_feed(stdin, process.stdin))
        relays = self._start(_relay(process.stdout, on_stdout)), self._start(_relay(process.stderr, on_stderr))
        try:
            await asyncio.gather(process._result, *relays)
            result = process._result.result()
        finally:
            for task in (feeding, process._result, *relays):
                task.cancel()
        for url in await self.save_evidence(is_running=False) if result.exit_code else ():
            await _give(on_stderr, f"The page was at {url}\n".encode())
        return result

    async def finish_downloads(self) -> None:
        """Wait for the downloads that are still moving, as the end of a job does."""
        await self._call("finish_downloads")

    async def save_evidence(self, *, is_running: bool) -> list[str]:
        """Put a screenshot and a snapshot of the open pages in out/. Returns their URLs, as the sandbox tells them."""
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(_EVIDENCE_LIMIT),
                self._request(self._send("evidence", is_running=is_running)) as stream,
            ):
                return [one_line(str(url)) for url in field(await _reply(stream), "urls", list)]
        return []

    async def sign_in_pages(self) -> list[str]:
        """The URLs of the tabs that show a sign-in form, as the sandbox tells them."""
        async with self._request(self._send("sign_in_pages")) as stream:
            return [str(url) for url in field(await _reply(stream), "urls", list)[:3]]

    async def spawn(self, argv: Sequence[str]) -> Process:
        """Start a command with the job's environment. Read both of its outputs, or it will stall."""
        return self._run(Job.from_command(argv))

    async def storage_state(self, report: ReportProblem) -> dict[str, Any]:
        """What the container says that its browser holds.

        A store that is too large or cannot be read stays as it was loaded. `report` is told of each.
        """
        async with self._request(self._send("storage_state")) as stream:
            reply = await _reply(stream)
            left_out = [_left_out(store) for store in field(reply, "left_out", list)]
            left_out += [_OWN_CONTEXT] if reply.get("copied") else []
            state = field({"state": await _job_json(stream, MAX_STORAGE)}, "state", dict)
        for problem in left_out:
            report(problem)
        return state

    async def open_cdp(self) -> tuple[Stream, str]:
        """A connection to Chromium's debugging port, and the path of its WebSocket."""
        stream = self._send("cdp")
        try:
            async with self._while_alive():
                path = field(await _reply(stream), "path", str)
                if not re.fullmatch("/devtools/browser/[0-9a-f-]{36}", path):
                    raise ProtocolError("a malformed debugging path")
                return stream, path
        except BaseException:
            stream.abort()
            raise

    def set_deadline(self, seconds: float | None) -> None:
        """The guest ends the container after this long, not counting holds, even if this process hangs."""
        self._send("deadline", seconds=seconds).close()

    def hold(self, held: bool) -> None:
        """Pause or resume the deadline and Playwright's time-outs, which stand still while a person decides."""
        self._send("hold", held=held).close()

    def _run(self, job: Job) -> Process:
        number = next(self._process_numbers)
        stdin, stdout, stderr = (self._send("stdio", process=number, fd=fd) for fd in range(3))
        details = {"form": job.form, "path": job.path, "source": job.source, "args": job.args, "argv": job.argv}
        each = None if job.items is None else {"items": job.items, "parallel": job.parallel}
        control = self._send("run", process=number, trace=job.trace, each=each, **details)

        async def result() -> JobResult:
            async with self._request(control):
                reply = await _reply(control)
                if not 0 <= (exit_code := field(reply, "exit_code", int)) <= 255:
                    raise ProtocolError("an impossible exit code")
                _log.debug("process %d exited with %d", number, exit_code)
                return JobResult(exit_code, await _returned(control) if reply.get("has_value") else None)

        return Process(stdin, stdout, stderr, control, self._start(result()))

    def _send(self, op: str, **request: object) -> Stream:
        _log.debug("request to the guest: %s", op)
        stream = self._pipe.open()
        stream.write(encode({"op": op, **request}))
        return stream

    async def _call(self, op: str, **request: object) -> Message:
        async with self._request(self._send(op, **request)) as stream:
            return await _reply(stream)

    async def _call_in_time(self, op: str, **request: object) -> Message:
        try:
            async with asyncio.timeout(START_LIMIT):
                return await self._call(op, **request)
        except TimeoutError:
            why = f"The sandbox's browser did not start in {START_LIMIT:g} s. Check the engine's load, and RUNNER_CPUS."
            raise SandboxLost(self._lose(why)) from None

    @asynccontextmanager
    async def _request(self, stream: Stream) -> AsyncIterator[Stream]:
        try:
            async with self._while_alive():
                yield stream
        finally:
            stream.abort()

    @asynccontextmanager
    async def _while_alive(self) -> AsyncIterator[None]:
        """A request that breaks off, or gets a malformed reply, ends the sandbox."""
        try:
            yield
        except ConnectionError as error:
            self._pipe.close(error)
            raise SandboxLost(self._lose()) from None

    def _lose(self, reason: str | None = None) -> str:
        """Record the first reason that is known, and end the pipe."""
        self._pipe.close()
        if not self.lost.done():
            error = None if self._pipe.ended.cancelled() else self._pipe.ended.result()
            if reason is None and isinstance(error, ProtocolError):
                reason = f"The sandbox broke the pipe's rules with {error}, and was stopped."
            elif reason is None:
                said = one_line(self._launch.last_words().strip().rpartition("\n")[2])
                reason = f"The sandbox ended early: {said or 'it was killed, ran out of memory, or lost its engine'}."
            _log.debug("the pipe ended (%s)", type(error).__name__ if error else "closed")
            self.lost.set_result(reason)
        return "The sandbox has ended." if self.lost.cancelled() else self.lost.result()

    async def _watch(self) -> None:
        try:
            reply = await self._call("watch_browser")
        except RunnerError:
            self._lose()
        else:
            self._lose(_why_chromium_ended(reply.get("started") is True, str(reply.get("log"))))

    async def _beat(self) -> None:
        while True:
            self._pipe.heartbeat()
            await asyncio.sleep(layout.HEARTBEAT_INTERVAL)

    def _accept(self, stream: Stream) -> None:
        if self._on_connection is None:
            stream.abort()
        else:
            self._start(_serve(self._on_connection, stream))

    def _start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Whoever waits for the task is told; if nobody does, `lost` has the reason.

    async def _close(self) -> None:
        removal = asyncio.get_running_loop().run_in_executor(None, self._launch.discard)
        for task in (tasks := list(self._tasks)):
            task.cancel()
        self._pipe.close()
        await asyncio.shield(removal)
        await asyncio.gather(*tasks, return_exceptions=True)


async def _reply(stream: Stream) -> Message:
    reply = await receive(stream)
    if "error" in reply:
        detail = str(reply["error"]).strip()
        raise RunnerError(f"The sandbox failed: {one_line(detail[-1000:])}")
    return reply


def _left_out(store: object) -> Problem:
    if not isinstance(store, dict):
        raise ProtocolError("a store that is not an object")
    origin, name, why = (one_line(field(store, part, str)[:200]) for part in ("origin", "store", "why"))
    return Problem(
        "storage_not_saved",
        f"{name} of {origin} was not saved: {why}. The other stores were.",
        "If it is only a cache, have the job delete it before it ends.",
        outcome="incomplete",
    )


async def _serve(on_connection: OnConnection, stream: Stream) -> None:
    try:
        await on_connection(stream)
    except BaseException as error:
        stream.abort()
        if isinstance(error, Exception) and not isinstance(error, ConnectionError):
            # Only the type: the message could quote a request.
            _log.error("A connection was closed after a %s.", type(error).__name__)
        raise
    stream.close()


async def _feed(source: AsyncIterable[bytes] | None, stream: Stream) -> None:
    try:
        if source:
            async for data in source:
                stream.write(data)
                await stream.drain()
    finally:
        stream.close()


async def _relay(stream: Stream, sink: Sink) -> None:
    try:
        while data := await _read_or_end(stream):
            await _give(sink, data)
    finally:
        stream.close()


async def _give(sink: Sink, data: bytes) -> None:
    if inspect.isawaitable(done := sink(data)):
        await done


async def _read_or_end(stream: Stream) -> bytes:
    with suppress(ConnectionError):
        return await stream.read()
    return b""


async def _job_json(stream: Stream, limit: int) -> object:
    text = await receive_text(stream, limit)
    if why := why_too_large(text, limit):
        raise ProtocolError(f"too much JSON ({why})")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ProtocolError("a value that is not JSON") from None


async def _returned(stream: Stream) -> str:
    try:
        return json_line(await _job_json(stream, MAX_RETURNED))
    except (ValueError, RecursionError):
        raise ProtocolError("a value that is not JSON") from None


def _why_chromium_ended(started: bool, log: str) -> str:
    if started:
        return "The sandbox's browser ended: it crashed, was killed, or ran out of memory (see RUNNER_MEMORY)."
    if _NO_CHROMIUM_SANDBOX.search(log):
        return (
            "Chromium could not start its own sandbox, because this host or runtime forbids user namespaces.\n"
            "Allow them, or set RUNNER_CHROMIUM_SANDBOX=false to rely on the container alone."
        )
    said = one_line(log.strip().rpartition("\n")[2][:300])
    return f"Chromium could not start: {said or 'it gave no reason'}. Check RUNNER_MEMORY and RUNNER_PIDS."
