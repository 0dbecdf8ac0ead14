"""The workers that wait, each with a pending sandbox."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from browser_runner.errors import RunnerError
from browser_runner.service.workers import Worker
from browser_runner.terminal import say

# Starting a sandbox takes the CPU that a new run needs, so its place is refilled when it ends, or after this long.
_HEAD_START = 1.0
# A rehearsal makes a sandbox's first page quicker, for far more CPU than it saves. It waits while young runs need that.
_YOUNG_RUN = 10.0
_LOOK_AGAIN = 0.1
# A waiting sandbox's CA and image must not grow old.
_MAX_AGE = 3600.0
_LONGEST_PAUSE = 30.0


class Pool:
    """`failure` is why the latest waiting sandbox was lost, until another is warm or has served."""

    def __init__(self, size: int, fork: Callable[[], Worker], on_crash: Callable[[], None]) -> None:
        self.failure: RunnerError | None = None
        self._size = size
        self._fork = fork
        self._on_crash = on_crash
        self._waiting: list[Worker] = []
        self._everyone: set[Worker] = set()
        self._newly_taken: dict[Worker, asyncio.TimerHandle] = {}
        self._taken_at: dict[Worker, float] = {}
        self._pause = 0.0
        self._paused: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def warm(self) -> int:
        return sum(worker.warm.is_set() and worker.is_usable for worker in self._waiting)

    def take(self) -> Worker:
        """The warmest one, or a new one if none waits."""
        usable = [worker for worker in self._waiting if worker.is_usable]
        if worker := max(usable, key=lambda worker: worker.warm.is_set(), default=None):
            self._waiting.remove(worker)
        else:
            worker = self._new()
        self._taken_at[worker] = time.monotonic()
        self._newly_taken[worker] = asyncio.get_running_loop().call_later(_HEAD_START, self.replace, worker)
        return worker

    def put_back(self, worker: Worker) -> None:
        """It refused its command, so its sandbox is still unused."""
        self._taken_at.pop(worker, None)
        if len(self._waiting) < self._size:
            self._waiting.insert(0, worker)
        else:
            worker.dismiss()
        self.replace(worker)

    def replace(self, worker: Worker) -> None:
        if timer := self._newly_taken.pop(worker, None):
            timer.cancel()
            self.fill()

    def fill(self) -> None:
        while not self._paused and len(self._waiting) + len(self._newly_taken) < self._size:
            self._waiting.append(self._new())

    def retire_old(self) -> None:
        if self._waiting and time.monotonic() - self._waiting[0].born_at > _MAX_AGE:
            self._waiting.pop(0).dismiss()
            self.fill()

    def note_success(self) -> None:
        self.failure, self._pause = None, 0.0

    def drain(self) -> None:
        self._size = 0
        while self._waiting:
            self._waiting.pop().dismiss()

    async def aclose(self) -> None:
        self.drain()
        for worker in self._everyone:
            worker.dismiss()
        await asyncio.gather(*self._tasks)

    def _is_busy(self) -> bool:
        return any(time.monotonic() - at < _YOUNG_RUN for at in self._taken_at.values())

    def _new(self) -> Worker:
        self._everyone.add(worker := self._fork())
        self._tasks.add(task := asyncio.create_task(self._watch(worker)))
        task.add_done_callback(self._tasks.discard)
        return worker

    async def _watch(self, worker: Worker) -> None:
        async def note_warm() -> None:
            while worker in self._waiting and self._is_busy():
                await asyncio.sleep(_LOOK_AGAIN)
            if worker in self._waiting:
                with suppress(ConnectionError):
                    (await worker.open("rehearse")).close()
            await worker.warm.wait()
            self.note_success()

        warming = asyncio.create_task(note_warm())
        was_clean = await worker.gone
        warming.cancel()
        self._everyone.discard(worker)
        self._taken_at.pop(worker, None)
        if not was_clean:
            self._on_crash()
        with suppress(ValueError):
            self._waiting.remove(worker)
            self._lost(worker)
        self.replace(worker)

    def _lost(self, worker: Worker) -> None:
        """One that was never warm means that the next will fail too, so the pauses grow."""
        failure = worker.failure or RunnerError("Its worker process was killed.")
        say(f"runner: a waiting sandbox was lost. {failure}")
        if worker.warm.is_set():
            self.fill()
        elif not self._paused:
            self.failure, self._pause = failure, min(2 * self._pause or 0.5, _LONGEST_PAUSE)
            self._paused = asyncio.get_running_loop().call_later(self._pause, self._resume)

    def _resume(self) -> None:
        self._paused = None
        self.fill()
