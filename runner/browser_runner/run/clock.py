"""A run's time limit, which stands still while a person decides."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, seconds: float, on_expiry: Callable[[], None], on_hold: Callable[[bool], None]) -> None:
        self._seconds = self._left = seconds
        self._on_expiry = on_expiry
        self._on_hold = on_hold
        self._holds = 0
        self._started = False
        self._timer: asyncio.TimerHandle | None = None

    def restart(self) -> None:
        self.cancel()
        self._started, self._left = True, self._seconds
        self._resume()

    def cancel(self) -> None:
        self._pause()
        self._started = False

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holds += 1
        if self._holds == 1:
            self._pause()
            self._on_hold(True)
        try:
            yield
        finally:
            self._holds -= 1
            if self._holds == 0:
                self._on_hold(False)
                self._resume()

    def _pause(self) -> None:
        if self._timer:
            self._left = self._timer.when() - asyncio.get_running_loop().time()
            self._timer.cancel()
            self._timer = None

    def _resume(self) -> None:
        if self._started and not self._holds:
            self._timer = asyncio.get_running_loop().call_later(self._left, self._on_expiry)
