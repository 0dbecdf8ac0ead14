"""The workers that wait, each with a sandbox that no run has used."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from browser_runner.errors import RunnerError
from browser_runner.service.preloading import MAX_PRELOAD_AGE, Preload, Preloads
from browser_runner.service.wire import pack
from browser_runner.service.workers import Worker
from browser_runner.terminal import say

# Starting a sandbox takes the CPU that a run needs. So a run's place is refilled when it ends, when the CPU has been
# free for this long, or when the run is no longer young.
_FREE_FOR = 1.0
# A rehearsal makes a sandbox's first page quicker, for far more CPU than it saves. It waits while young runs need that.
_YOUNG_RUN = 10.0
_PRELOAD_CHECK = 2.0
_LOOK_AGAIN = 0.1
# A waiting sandbox's CA and image must not grow old.
_MAX_AGE = 3600.0
_LONGEST_PAUSE = 30.0


class Pool:
    """`failure` is why the latest waiting sandbox was lost, until another is warm or has served."""

    def __init__(
        self, size: int, fork: Callable[[], Worker], on_crash: Callable[[], None], preloads: Preloads | None = None
    ) -> None:
        self._preloads = preloads
        self.failure: RunnerError | None = None
        self._size = size
        self._fork = fork
        self._on_crash = on_crash
        self._waiting: list[Worker] = []
        self._everyone: set[Worker] = set()
        self._newly_taken: dict[Worker, asyncio.Task[None]] = {}
        self._taken_at: dict[Worker, float] = {}
        self._pause = 0.0
        self._paused: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def warm(self) -> int:
        return sum(worker.warm.is_set() and worker.is_usable for worker in self._waiting)

    def take(self, preload: Preload | None = None) -> Worker:
        """The warmest one that has loaded no page, or only those of `preload`. A new one if none such waits."""
        usable = [worker for worker in self._waiting if worker.is_usable and worker.preload in (None, preload)]
        if worker := max(usable, key=lambda worker: (worker.warm.is_set(), bool(worker.preload)), default=None):
            self._waiting.remove(worker)
        else:
            worker = self._new()
        self._taken_at[worker] = time.monotonic()
        self._newly_taken[worker] = asyncio.create_task(self._replace_when_free(worker))
        return worker

    def put_back(self, worker: Worker) -> None:
        """Return to the pool a worker that refused its command, and whose sandbox is therefore still unused."""
        self._taken_at.pop(worker, None)
        if len(self._waiting) < self._size:
            self._waiting.insert(0, worker)
        else:
            worker.dismiss()
        self.replace(worker)

    def replace(self, worker: Worker) -> None:
        if waiting := self._newly_taken.pop(worker, None):
            waiting.cancel()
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

    async def _replace_when_free(self, worker: Worker) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(_until_cpu_is_free(), _YOUNG_RUN)
        self.replace(worker)

    def _is_busy(self) -> bool:
        return any(time.monotonic() - at < _YOUNG_RUN for at in self._taken_at.values())

    def _new(self) -> Worker:
        self._everyone.add(worker := self._fork())
        self._tasks.add(task := asyncio.create_task(self._watch(worker)))
        task.add_done_callback(self._tasks.discard)
        return worker

    async def _watch(self, worker: Worker) -> None:
        warming = asyncio.create_task(self._keep_warm(worker))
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

    async def _keep_warm(self, worker: Worker) -> None:
        while worker in self._waiting and self._is_busy():
            await asyncio.sleep(_LOOK_AGAIN)
        if worker in self._waiting:
            await self._rehearse(worker)
        await worker.warm.wait()
        self.note_success()
        # A sandbox that has loaded nothing is replaced too, once there is something to load, such as after a sign-in.
        deadline = time.monotonic() + MAX_PRELOAD_AGE
        while self._preloads and worker in self._waiting:
            if worker.preload:
                is_stale = time.monotonic() > deadline or not self._preloads.is_current(worker.preload)
            else:
                is_stale = self._preloads.choose(()) is not None
            if is_stale:
                self._waiting.remove(worker)
                worker.dismiss()
                self.fill()
            await asyncio.sleep(_PRELOAD_CHECK)

    async def _rehearse(self, worker: Worker) -> None:
        offer = None
        if self._preloads and (chosen := self._preloads.choose([other.preload for other in self._waiting])):
            worker.preload, offer = chosen
        with suppress(ConnectionError):
            (await worker.open("rehearse", preload=pack(offer))).close()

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


async def _until_cpu_is_free() -> None:
    """Free means a core and a half, or most of a smaller machine. Where that cannot be told, wait only once."""
    wanted = min(1.5, 0.75 * (os.cpu_count() or 1))
    while True:
        before = _idle_seconds()
        await asyncio.sleep(_FREE_FOR)
        if before is None or (_idle_seconds() or 0) - before >= wanted * _FREE_FOR:
            return


def _idle_seconds() -> float | None:
    """Of all cores together. None on macOS, where sandboxes run in a virtual machine."""
    with suppress(OSError):
        return float(Path("/proc/uptime").read_text().split()[1]) or None
    return None
