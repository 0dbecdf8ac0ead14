"""A run in a worker: its events on their way to the service, and the service's requests to it."""

import asyncio
import codecs
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from browser_runner.approvals.approver import Client
from browser_runner.approvals.queue import Question
from browser_runner.audit.reading import read_events
from browser_runner.errors import InputError, RunnerError, Stopped
from browser_runner.run.cdp import MAX_CLIENTS, open_devtools, relay
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Plan
from browser_runner.run.result import Result
from browser_runner.run.run import Run
from browser_runner.run.sign_in import SignIn, keep_in_vault
from browser_runner.run.start import start_run
from browser_runner.sandbox.job import Job, JobResult
from browser_runner.service.commands import RunCommand
from browser_runner.service.wire import RESULT_RECORD, TextChannel, error_message, result_message
from browser_runner.service.worker.idle import IdleTracker
from browser_runner.store import records, scope
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner.web.refusals import without_places
from browser_runner_guest.protocol.messages import Message, encode
from browser_runner_guest.protocol.pipe import Stream
from browser_runner_proxy.transport.streams import first_of

MAX_VALUE = 16 * 1024 * 1024
IDLE_AFTER = 60.0
_AUDIT_BATCH = 200
_AUDIT_DELAY = 0.1
_LAST_WORDS_TIME = 120.0
_HEAD_START = 0.03


def approval_clients(stream: Stream) -> list[Client]:
    async def announce(question: Question) -> None:
        """Tell the client that a question waits. Its id and its content are only for the approver."""
        stream.write(encode({"type": "waiting", "kind": question.kind}))

    return [announce]


def for_client(result: Result) -> Result:
    is_our_failure = result.outcome == RunnerError.outcome
    return replace(result, problem=without_places(result.problem)) if is_our_failure and result.problem else result


class ServedRun:
    """`working` is set once the browser is signed in."""

    run: Run

    def __init__(self, command: RunCommand, stream: Stream) -> None:
        self.command = command
        self.clients = IdleTracker(MAX_CLIENTS, None if command.is_followed else IDLE_AFTER)
        self._has_failed = False
        self.working = asyncio.Event()
        self._stream = stream
        self._ended = asyncio.Event()
        self._logged = asyncio.Event()
        self._told_seq = -1
        self._following: asyncio.Task[None] | None = None
        self._outputs = {
            name: codecs.getincrementaldecoder("utf-8")("surrogateescape") for name in ("stdout", "stderr")
        }

    async def serve(self, plan: Plan, store: Store, pending: PendingSandbox) -> None:
        """Returns as soon as the sandbox can go. The last events may still be on their way."""
        try:
            async with start_run(plan, store, clients=approval_clients(self._stream), pending=pending) as run:
                self.tell_start(run)
                await run.open()
                await self._work(run)
            result = run.result
        except RunnerError as error:
            result = Result.of_error(error, pending.run_id)
        self.tell_end(result)
        await asyncio.sleep(_HEAD_START)  # Removing a container takes the CPU that the client's result needs.

    def leave(self) -> None:
        if self._following:
            self.run.stop()

    def tell_start(self, run: Run) -> None:
        self.run = run
        if self.command.client:
            records.add(run.store, run.id, scope.owner_record(self.command.client), None)
        run.on_result = lambda result: records.add(run.store, run.id, RESULT_RECORD, result_message(for_client(result)))
        self.run.log.subscribe(lambda _: self._logged.set())
        self._logged.set()
        self._following = asyncio.create_task(self._follow_log())
        self._stream.write(encode({"type": "started", "run_id": self.run.id}))

    def tell_end(self, result: Result) -> None:
        self._ended.set()
        if self._following:
            self._following.cancel()
        self._telling = asyncio.create_task(self._tell_end(result))

    async def finish_telling(self) -> None:
        if self._ended.is_set():
            with suppress(TimeoutError, ConnectionError):
                await asyncio.wait_for(self._telling, _LAST_WORDS_TIME)

    async def answer(self, request: Message, stream: Stream) -> None:
        """An operation starts once the browser is signed in, and is cancelled when the run's work ends."""
        try:
            if request["op"] == "stop":
                self.run.stop(Stopped(request["why"]))
            else:
                await first_of(self._operate(request, stream), self._until_ended())
        except RunnerError as error:
            stream.write(encode(error_message(error)))
        finally:
            stream.close()

    async def _operate(self, request: Message, stream: Stream) -> None:
        await self.working.wait()
        if request["op"] == "cdp":
            with self.clients.visit():
                async with open_devtools(self.run.sandbox) as browser:
                    stream.write(encode({}))
                    await relay(TextChannel(stream), browser)
        elif request["op"] == "view":
            stream.write(encode({}))
            await self.run.view.attend(TextChannel(stream), request["by"])
        elif request["op"] == "finish":
            if self.run.plan.spec.job:
                raise InputError("This run has a job, and finishes when that does. To end it sooner, stop it.")
            self._has_failed = request["failed"]
            self.clients.dismiss()
            stream.write(encode({}))

    async def _until_ended(self) -> None:
        await self._ended.wait()

    async def _work(self, run: Run) -> None:
        for file in run.plan.inputs:  # The sandbox has them by now.
            file.path.unlink(missing_ok=True)
        self.working.set()
        if wanted := self.command.sign_in:
            await SignIn(wanted, keep_in_vault(wanted, run.store)).attend(run)
        elif run.plan.spec.job is None:
            await self.clients.until_idle()
            if self._has_failed:
                run.job = JobResult(1)
            elif self.command.is_followed:
                # A job that ends well waits for the downloads under way, which closing the gate would cut short.
                await run.execute(lambda _: None, lambda _: None, Job.from_command(["true"]))
        else:
            job = await run.execute(partial(self._tell_output, "stdout"), partial(self._tell_output, "stderr"))
            if len(job.value or "") > MAX_VALUE:
                run.job = None
                raise RunnerError(f"The job returned more than {MAX_VALUE >> 20} MiB. Write it to a file in out/.")

    async def _tell(self, event: Message) -> None:
        self._stream.write(encode(event))
        await self._stream.drain()

    async def _tell_output(self, name: str, data: bytes) -> None:
        if text := self._outputs[name].decode(data, final=not data):
            with suppress(ConnectionError):  # The service has gone, and the run is being stopped.
                await self._tell({"type": name, "text": text})

    async def _follow_log(self) -> None:
        with suppress(ConnectionError, RunnerError):
            while await self._logged.wait():
                await asyncio.sleep(_AUDIT_DELAY)
                self._logged.clear()
                await self._tell_log()

    async def _tell_log(self) -> None:
        """Read back from the store, so that events for a slow client pile up nowhere."""
        while events := list(islice(read_events(self.run.store, self.run.id, self._told_seq), _AUDIT_BATCH)):
            self._stream.write(b"".join(encode({"type": "audit", "event": event}) for event in events))
            self._told_seq = events[-1]["seq"]
            await self._stream.drain()
            await asyncio.sleep(0)

    async def _tell_end(self, result: Result) -> None:
        if (shown := for_client(result)) is not result:
            say(f"runner: run {result.run_id}: {result.problem}")
        ending = result_message(shown)
        for name in self._outputs:
            await self._tell_output(name, b"")
        with suppress(RunnerError):  # With the database lost, the client must still hear how its run ended.
            if self._following:
                await self._tell_log()
        await self._tell({"type": "end", **ending})
