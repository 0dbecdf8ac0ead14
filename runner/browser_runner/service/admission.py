"""How many runs go at once. The next ones wait in order, and past those a request is refused."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from browser_runner.service.refusals import Refusal

LONGEST_WAIT = 300.0


class Admission:
    def __init__(self, max_runs: int, max_queue: int) -> None:
        self.running = 0
        self._limits = max_runs, max_queue
        self._arrived = 0
        self._slots = asyncio.Semaphore(max_runs)

    @property
    def queued(self) -> int:
        return self._arrived - self.running

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held from before a request's body is read until its run ends, so that bodies are bounded in number too."""
        if self._arrived >= sum(self._limits):
            raise Refusal(429, "The service is busy: {} runs are live and {} wait. Try again.".format(*self._limits))
        self._arrived += 1
        try:
            yield
        finally:
            self._arrived -= 1

    async def wait_for_turn(self) -> None:
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                await self._slots.acquire()
        except TimeoutError:
            raise Refusal(429, f"The service is busy: no run ended in {LONGEST_WAIT:g} s. Try again.") from None
        self.running += 1

    def end_turn(self) -> None:
        self.running -= 1
        self._slots.release()
