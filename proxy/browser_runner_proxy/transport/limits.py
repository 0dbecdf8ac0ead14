"""Bounds on what one run's traffic may take of the runner's time and memory."""

import asyncio
import time

_TURN = 0.02


class Throttle:
    """Keeps each turn of the event loop short, so that a flood delays neither a stop nor another run."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._queue = asyncio.Lock()
        self._waiting = 0

    async def wait(self) -> None:
        """Call this before each small piece of work."""
        if self._waiting or self._is_spent():
            await self._queue_up()
        if self._began is None:
            self._began = time.monotonic()
            asyncio.get_running_loop().call_soon(self._next_turn)

    async def _queue_up(self) -> None:
        self._waiting += 1
        try:
            async with self._queue:
                while self._is_spent():
                    await asyncio.sleep(0)
        finally:
            self._waiting -= 1

    def _is_spent(self) -> bool:
        return self._began is not None and time.monotonic() - self._began > _TURN

    def _next_turn(self) -> None:
        self._began = None


class MemoryBudget:
    """Bytes held, summed over many holders."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._held = 0
        self._freed = asyncio.Event()

    @property
    def is_exceeded(self) -> bool:
        return self._held > self.limit

    @property
    def is_half_used(self) -> bool:
        return self._held > self.limit // 2

    def add(self, size: int) -> None:
        self._held += size
        if size < 0:
            self._freed.set()

    async def wait_for_release(self) -> None:
        self._freed.clear()
        await self._freed.wait()


class Share:
    """One holder's part of a budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.size = 0

    def resize(self, size: int) -> bool:
        """Whether all holders together are still within the budget."""
        self._budget.add(size - self.size)
        self.size = size
        return not self._budget.is_exceeded

    def close(self) -> None:
        self.resize(0)
