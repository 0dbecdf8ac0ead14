"""Who is connected to a run's browser. A run without a job lasts only while somebody is."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from browser_runner.errors import InputError


class IdleTracker:
    def __init__(self, most: int, patience: float | None) -> None:
        self._most = most
        self._patience = patience
        self._count = 0
        self._dismissed = False
        self._changed = asyncio.Event()

    @contextmanager
    def visit(self) -> Iterator[None]:
        if self._count >= self._most:
            raise InputError(f"A browser takes {self._most} connections at once. Close one.")
        self._count += 1
        self._changed.set()
        try:
            yield
        finally:
            self._count -= 1
            self._changed.set()

    def dismiss(self) -> None:
        self._dismissed = True
        self._changed.set()

    async def until_idle(self) -> None:
        with suppress(TimeoutError):
            while not self._dismissed:
                self._changed.clear()
                await asyncio.wait_for(self._changed.wait(), None if self._count else self._patience)
