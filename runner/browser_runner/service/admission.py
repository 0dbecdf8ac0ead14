"""How many runs go at once. The next ones wait in order, and past those a request is refused."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from browser_runner.web.refusals import Refusal

LONGEST_WAIT = 300.0


class Slots:
    """A limit on how many of something there are at once. The next is refused with 429."""

    def __init__(self, most: int, refusal: str) -> None:
        self.taken = 0
        self._most = most
        self._refusal = refusal

    @contextmanager
    def take(self) -> Iterator[None]:
        if self.taken >= self._most:
            raise Refusal(429, self._refusal)
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Admission:
    """A place is held from before a request's body is read until its run ends, so that bodies are bounded in number."""

    def __init__(self, max_runs: int, max_queue: int) -> None:
        self.running = 0
        busy = f"The service is busy: {max_runs} runs are live and {max_queue} wait. Try again."
        self.slots = Slots(max_runs + max_queue, busy)
        self._turns = asyncio.Semaphore(max_runs)

    @property
    def queued(self) -> int:
        return self.slots.taken - self.running

    async def wait_for_turn(self) -> None:
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                await self._turns.acquire()
        except TimeoutError:
            raise Refusal(429, f"The service is busy: no run ended in {LONGEST_WAIT:g} s. Try again.") from None
        self.running += 1

    def end_turn(self) -> None:
        self.running -= 1
        self._turns.release()
