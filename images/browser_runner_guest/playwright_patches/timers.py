"""The timer behind Playwright's expect_*() and wait_for_url(), which run in Python. driver.js has the other timers."""

import asyncio
from collections.abc import Callable

from browser_runner_guest.hold import held_so_far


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
