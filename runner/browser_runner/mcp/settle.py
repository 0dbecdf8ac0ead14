"""Waits until a step has had its effect: the gate has nothing open, and the page has nothing left to do.

page_activity.js lists what the page is doing. Each activity is waited for as long as its kind deserves. One that
outlasts that is remembered, and costs less the next time. Whatever is left when the wait ends is told to the client.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from browser_runner.mcp.playwright_client import Look, PlaywrightMcp
from browser_runner.mcp.traffic import StepTraffic


class _Patience(NamedTuple):
    """Seconds to wait for an activity: at first, and once it has outlasted a wait. `sign` is said if it goes on."""

    first: float
    again: float
    sign: str


IDLE_TIMER = "a timer is due, of a kind that has had no effect so far"
_CHANGING = "it keeps changing"
_PATIENCE = {
    "loading": _Patience(10, 10, "it is loading"),
    "download": _Patience(10, 10, "a download is under way"),
    "script": _Patience(10, 1, "its scripts are busy"),
    "task": _Patience(3, 0.25, "its scripts are busy"),
    "busy": _Patience(10, 0.25, "it shows that it is busy"),
    "spinner": _Patience(5, 0.25, "it shows that it is busy"),
    "reply": _Patience(3, 1, "it awaits a reply from a WebSocket or a worker"),
    "messages": _Patience(3, 0.25, "messages keep arriving"),
    "timer": _Patience(3, 0.25, _CHANGING),
    "change": _Patience(3, 0.1, _CHANGING),
    "animation": _Patience(3, 0.25, _CHANGING),
    "background": _Patience(0, 0, _CHANGING),
    "later": _Patience(0, 0, "a timer is due within 3 s"),
    "idle": _Patience(0, 0, IDLE_TIMER),
}
_REMEMBERED = 1000
# Seconds. A person's time is not counted in either.
_LONGEST_WAIT = 12.0
_LONGEST_WAIT_FOR_WRITES = 30.0
# For a request or an answer that is between the browser and the gate.
_ON_ITS_WAY_OUT = 2.0
_ON_ITS_WAY_IN = 0.25
_NOTICEABLE = 0.3
_TICK = 0.01


class Settler:
    def __init__(self, traffic: StepTraffic, playwright: PlaywrightMcp) -> None:
        self._traffic = traffic
        self._playwright = playwright
        self._restless: set[str] = set()
        self.used_messages = False  # Whether the last step waited for a WebSocket or a worker.

    async def settle(self, waits_for_person: Callable[[], bool]) -> list[str]:
        """Wait for the page to rest. Returns the signs that it has not, in our own words."""
        traffic = self._traffic
        ages: dict[str, float] = defaultdict(float)
        waited = on_writes = 0.0
        while True:
            started = time.monotonic()
            if waits_for_person():
                await asyncio.sleep(5 * _TICK)
            elif on_writes < _LONGEST_WAIT_FOR_WRITES and traffic.is_writing_or_loading():
                await traffic.until_change(since=started, within=_TICK)
                on_writes += time.monotonic() - started
            elif waited < _LONGEST_WAIT and traffic.is_busy():
                await traffic.until_change(since=started, within=_TICK)
                waited += time.monotonic() - started
            else:
                look = await self._playwright.look(traffic.since_write())
                if waits_for_person():
                    continue
                activities = [each for each in look.activities if _kind(each) in _PATIENCE]
                if traffic.holds_a_page():  # Its tab is loading for as long as the person takes.
                    activities = [each for each in activities if _kind(each) != "loading"]
                in_transit = traffic.is_busy() or traffic.last_change > started or self._is_in_transit(look)
                worth_waiting = in_transit or any(ages[each] < self._patience(each) for each in activities)
                if not worth_waiting or waited >= _LONGEST_WAIT:
                    return self._conclude(ages, activities, in_transit=in_transit)
                await traffic.until_change(since=started, within=_TICK)
                waited += (spent := time.monotonic() - started)
                for activity in set(activities):
                    ages[activity] += 0 if in_transit else spent

    def _patience(self, activity: str) -> float:
        patience = _PATIENCE[_kind(activity)]
        return patience.again if activity in self._restless else patience.first

    def _conclude(self, ages: dict[str, float], left: list[str], *, in_transit: bool) -> list[str]:
        self.used_messages = (
            sum(age for each, age in ages.items() if _kind(each) in ("reply", "messages")) > _NOTICEABLE
        )
        self._restless -= ages.keys()
        if len(self._restless) < _REMEMBERED:
            self._restless.update(left)
        signs = [_PATIENCE[_kind(activity)].sign for activity in left]
        if unanswered := self._traffic.end_step():
            signs.append(f"it has {unanswered} request(s) unanswered, perhaps long polls")
        elif in_transit:
            signs.append("it keeps making requests")
        return list(dict.fromkeys(signs))

    def _is_in_transit(self, look: Look) -> bool:
        """Bounded, since the gate never sees what a service worker answers, and a page need not read a body."""
        traffic = self._traffic
        quiet_for, at_gate = time.monotonic() - traffic.last_change, traffic.open_urls()
        if quiet_for < _ON_ITS_WAY_OUT and (set(look.asking) - at_gate or (traffic.saw_download and not look.files)):
            return True
        return quiet_for < _ON_ITS_WAY_IN and bool(set(look.reading) - at_gate)


def _kind(activity: str) -> str:
    return activity.partition(":")[0]
