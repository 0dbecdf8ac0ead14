"""The clock of time spent waiting for a person, which time-outs do not count.

Its file has two numbers: the seconds held so far, and the monotonic time at which the present hold began, or 0.
"""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from browser_runner_guest.protocol import layout


class HoldClock:
    """The guest's own copy, which a job cannot change."""

    def __init__(self, total: float = 0.0, since: float = 0.0) -> None:
        self._total = total
        self._since = since

    def hold(self, held: bool) -> None:
        self._total, self._since = self.elapsed(), time.monotonic() if held else 0.0

    def elapsed(self) -> float:
        return self._total + (time.monotonic() - self._since if self._since else 0.0)

    def __str__(self) -> str:
        return f"{self._total} {self._since}"


def held_so_far() -> float:
    try:
        return HoldClock(*map(float, Path(layout.HOLD_CLOCK).read_text().split())).elapsed()
    except FileNotFoundError:
        return 0.0


def wait_for_timeout(milliseconds: float) -> tuple[asyncio.Future[None], Callable[[], None]]:
    """Stands in for the timer behind Playwright's expect_*() and wait_for_url(), which run in Python."""
    loop = asyncio.get_running_loop()
    expired = loop.create_future()
    timer: asyncio.TimerHandle

    def fire(counted: float) -> None:
        nonlocal timer
        if (owed := held_so_far() - counted) >= 0.001:
            timer = loop.call_later(owed, fire, counted + owed)
        elif not expired.done():
            expired.set_result(None)

    timer = loop.call_later(milliseconds / 1000, fire, held_so_far())
    return expired, lambda: timer.cancel()
