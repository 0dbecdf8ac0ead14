"""The service itself: it admits commands, hands each to a worker, and follows the run to its end."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any

from browser_runner.client.connection import error_of
from browser_runner.console.backend import MAX_SIGN_INS
from browser_runner.errors import RunnerError
from browser_runner.sandbox.engine import Engine
from browser_runner.service.admission import Admission, Slots
from browser_runner.service.commands import RunCommand
from browser_runner.service.config import Config
from browser_runner.service.disk import Disk
from browser_runner.service.feed import Feed
from browser_runner.service.live import WORKER_DIED, LiveRun
from browser_runner.service.metrics import Metrics
from browser_runner.service.models import RunState
from browser_runner.service.policies import OfferedPolicy, Policies
from browser_runner.service.pool import Pool
from browser_runner.service.preloading import Preloads
from browser_runner.service.wire import RESULT_RECORD, pack
from browser_runner.service.workers import Worker
from browser_runner.store import records, retention, runs
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import Role, Tokens
from browser_runner_guest.protocol.messages import LARGE_MESSAGE, Message, receive
from browser_runner_guest.protocol.pipe import Stream

# The events of runs that have ended stay for a while, for a client that comes late.
_PAST_SECONDS, _PAST_RUNS, _PAST_BYTES = 600.0, 200, 64 * 1024 * 1024
_LARGE_ANSWERS = 32
# For each token: the commands, such as `runner ps`, that run at once, and those that wait.
_COMMANDS = (4, 16)
_CHORES_INTERVAL = 60.0
_TIME_TO_STOP = 5.0


class Service:
    def __init__(self, config: Config, policies: Policies, store: Store, engine: Engine, tokens: Tokens) -> None:
        limits = config.limits
        self.config = config
        self.policies = policies
        self.store = store
        self.tokens = tokens
        self.runs: dict[str, LiveRun] = {}
        self.closing = False
        self.metrics = Metrics()
        self.disk = Disk(store, limits.max_disk)
        self._preloads = Preloads(policies, store) if config.preload else None
        self.pool = Pool(limits.pool, lambda: Worker(config, store.keys), self._worker_crashed, self._preloads)
        self.admission = Admission(limits.max_runs, limits.max_queue)
        self.large_answers = Slots(_LARGE_ANSWERS, "The service is sending too many large results. Try again.")
        self.command_admission = {role: Admission(*_COMMANDS) for role in Role}
        self._approver_admission = Admission(MAX_SIGN_INS, 0)
        self._engine = engine
        self._tasks: set[asyncio.Task[None]] = set()
        self.metrics.live.set_function(lambda: self.admission.running)
        self.metrics.queued.set_function(lambda: self.admission.queued)
        self.metrics.warm.set_function(lambda: self.pool.warm)
        self.metrics.disk.set_function(lambda: self.disk.used)

    def open(self) -> None:
        self.pool.fill()
        self._chores = asyncio.create_task(self._do_chores())

    async def aclose(self, is_urgent: Callable[[], bool]) -> None:
        """Take no new run, give the live ones their grace, stop the rest, and return when every sandbox is gone."""
        self.closing = True
        self._chores.cancel()
        self.pool.drain()
        await self._wait_for_runs(self.config.limits.grace, is_urgent)
        for run in self.live:
            await run.stop("the run was stopped, because the service is shutting down.")
        await self._wait_for_runs(_TIME_TO_STOP, lambda: False)
        await self.pool.aclose()

    async def _wait_for_runs(self, seconds: float, is_urgent: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while self.live and time.monotonic() < deadline and not is_urgent():
            await asyncio.sleep(0.02)

    @property
    def live(self) -> list[LiveRun]:
        return [run for run in self.runs.values() if not run.ended.is_set()]

    def admit(self, *, is_approver: bool = False) -> ExitStack:
        """A place in the queue, or a Refusal. Use it in a `with` block, and hand it to `start`."""
        self._check_open()
        place = ExitStack()
        place.enter_context((self._approver_admission if is_approver else self.admission).slots.take())
        return place

    async def start(self, command: RunCommand, place: ExitStack, all_events: Feed | None = None) -> LiveRun:
        """Wait for a turn, and start the run. It takes over all that `place` holds, until it ends.

        `all_events` is given the events of each run of an agent's browser, and ends when that does.
        """
        asked_at = time.monotonic()
        admission = self._approver_admission if command.sign_in else self.admission
        self._offer_for(command)  # A request that cannot be met is refused before it waits.
        await admission.wait_for_turn()
        place.callback(admission.end_turn)
        if command.request.files:
            self.disk.check_room()
        offer = self._offer_for(command)
        worker, stream, started = await self._hand_over(command, offer)
        run = self._register(worker, started, offer, command.is_followed)
        started["key"] = self.key_of(run.id)
        self.metrics.start.observe(run.started_at - asked_at)
        self.spawn(self._follow(command, run, stream, started, place.pop_all(), all_events))
        return run

    def _offer_for(self, command: RunCommand) -> OfferedPolicy | None:
        return None if command.sign_in else self.policies.offer(command.request.policy, command.request.sessions)

    def key_of(self, run_id: str) -> str:
        """Clients share a token, and ids are in logs and chats. So only the client that starts a run is told this."""
        return self.store.keys.derive(f"service run key/{run_id}").hex()[:32]

    def _register(
        self, worker: Worker, started: Message, offer: OfferedPolicy | None, has_owner: bool = False
    ) -> LiveRun:
        run = LiveRun(started["run_id"], worker, Feed(has_owner=has_owner), offer)
        self.runs[run.id] = run
        return run

    def _check_open(self) -> None:
        if self.closing:
            raise Refusal(503, "The service is shutting down. Try again.")

    async def _hand_over(self, command: RunCommand, offer: OfferedPolicy | None) -> tuple[Worker, Stream, Message]:
        """A worker that is lost before its run has started has done nothing, so the command goes to the next."""
        preload = self._preloads.wanted_by(command, offer) if self._preloads else None
        for _ in range(len(self.pool) + 1):
            self._check_open()
            worker = self.pool.take(preload)
            try:
                stream = await worker.open("run", command=command.model_dump(mode="json"), offer=pack(offer))
                reply = await receive(stream, LARGE_MESSAGE)
            except ConnectionError:
                await asyncio.wait([worker.gone])
                preload = None  # A start page that hangs one browser would hang the next.
                continue
            except asyncio.CancelledError:
                worker.dismiss()
                raise
            if "error" in reply:
                stream.close()
                self.pool.put_back(worker)
                raise error_of(reply)
            if reply["type"] != "started":
                raise RunnerError(reply.get("problem") or "The run could not be started.")
            return worker, stream, reply
        raise RunnerError(str(worker.failure or "The service's process for this run died before the run began."))

    async def _follow(
        self,
        command: RunCommand,
        run: LiveRun,
        stream: Stream,
        event: Message,
        place: ExitStack,
        all_events: Feed | None,
    ) -> None:
        """An agent's browser starts a new run after each one that closes, until its client leaves."""
        with place, suppress(ConnectionError):
            await self._follow_run(run, stream, event, all_events)
            while command.browser:
                self.pool.replace(run.worker)
                event = await receive(stream)
                await self._follow_run(self._register(run.worker, event, run.offer), stream, event, all_events)
        if all_events:
            await all_events.add({"type": "end"})
        await asyncio.sleep(0.01)  # The result goes out first.
        self.pool.replace(run.worker)

    async def _follow_run(self, run: LiveRun, stream: Stream, event: Message, all_events: Feed | None) -> None:
        try:
            while event["type"] != "end":
                for feed in filter(None, (run.feed, all_events)):
                    await feed.add(event)
                event = await receive(stream, 2 * LARGE_MESSAGE)
                self.metrics.count(event)
            if event["exit_code"] != RunnerError.exit_code:
                self.pool.note_success()
        except ConnectionError:
            event = await self._end_for_worker(run)
        if event["files"]:
            await asyncio.to_thread(self.disk.count_outputs, run.id)
        elif event["exit_code"]:  # It may have been cut short while its files came out. Nobody is told of those.
            await asyncio.to_thread(self.disk.delete_outputs, run.id)
        await run.feed.add(event)
        if all_events:
            await all_events.add({"type": "run_end", "problem": event["problem"], "summary": event["summary"]})
        run.ended_at = time.monotonic()
        run.ended.set()
        self.metrics.duration.observe(seconds := run.ended_at - run.started_at)
        self._forget_past_runs()
        say(f"runner: run {run.id}: {event['outcome']} in {seconds:.1f} s")

    async def _end_for_worker(self, run: LiveRun) -> Message:
        state = RunState.model_validate({"run_id": run.id, "live": False, **WORKER_DIED})
        ending = state.model_dump(exclude={"live", "cdp_url"})

        def close_records() -> None:
            if runs.find(self.store, run.id).ended_at is None:
                runs.Registration(self.store, run.id).finish(RunnerError.outcome)
            records.add(self.store, run.id, RESULT_RECORD, ending)

        with suppress(RunnerError):
            await asyncio.to_thread(close_records)
        self.metrics.count(event := {"type": "end", **ending})
        return event

    def _forget_past_runs(self) -> None:
        past = sorted((run.ended_at, run.id) for run in self.runs.values() if run.ended_at)
        size = 0
        for number, (ended_at, run_id) in enumerate(reversed(past)):
            size += self.runs[run_id].feed.size
            if number >= _PAST_RUNS or (number and size > _PAST_BYTES) or time.monotonic() - ended_at > _PAST_SECONDS:
                del self.runs[run_id]

    def _worker_crashed(self) -> None:
        self.metrics.crashes.inc()
        self.spawn(_chore(self._engine.sweep))

    async def _do_chores(self) -> None:
        while True:
            for chore in (self._engine.sweep, self.disk.sweep, lambda: retention.sweep(self.store, seconds=2)):
                await _chore(chore)
            await asyncio.sleep(_CHORES_INTERVAL)
            self._forget_past_runs()
            self.pool.retire_old()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


async def _chore(chore: Callable[[], object]) -> None:
    try:
        await asyncio.to_thread(chore)
    except (RunnerError, OSError) as error:
        say(f"runner: tidying up failed, and will be tried again: {error}")
