"""The clock of time spent waiting for a person, which time-outs do not count.

Its file has two numbers: the seconds held so far, and the monotonic time at which the present hold began, or 0.
"""

import time
from pathlib import Path

from browser_runner_guest.protocol import layout


class HoldClock:
    """The guest's own copy, which a job cannot change."""

    def __init__(self, total: float = 0.0, since: float = 0.0) -> None:
        self._total = total
        self._since = since

    @property
    def is_held(self) -> bool:
        return bool(self._since)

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
