"""Waiting until a step has had its effect: the gate has nothing open, and the page has no short timer running."""

import asyncio
import time

from browser_runner.mcp.inside import Inside, Look
from browser_runner.mcp.traffic import Traffic

# Seconds. A page that never rests is shown as it is. A person's time, a write and a page load are not counted.
_LONGEST_WAIT = 8.0
_LONGEST_WAIT_FOR_TIMERS = 3.0
_LONGEST_WAIT_FOR_WRITES = 30.0
# For a request or an answer that is between the browser and the gate.
_ON_ITS_WAY_OUT = 2.0
_ON_ITS_WAY_IN = 0.25
_TICK = 0.01


async def settle(traffic: Traffic, inside: Inside, *, earlier_holds_too: bool) -> bool:
    """Whether the page came to rest."""
    waited = on_timers = on_writes = 0.0
    while True:
        started = time.monotonic()
        if traffic.is_held(earlier_too=earlier_holds_too):
            await asyncio.sleep(5 * _TICK)
        elif on_writes < _LONGEST_WAIT_FOR_WRITES and traffic.is_writing_or_loading():
            await traffic.until_change(since=started, within=_TICK)
            on_writes += time.monotonic() - started
        elif waited < _LONGEST_WAIT and traffic.is_busy():
            await traffic.until_change(since=started, within=_TICK)
            waited += time.monotonic() - started
        else:
            look = await inside.look()
            if traffic.is_held(earlier_too=earlier_holds_too):
                continue
            in_transit = traffic.is_busy() or traffic.last_change > started or _is_in_transit(traffic, look)
            if not (in_transit or look.busy):
                return True
            if waited >= _LONGEST_WAIT or on_timers >= _LONGEST_WAIT_FOR_TIMERS:
                return False
            await traffic.until_change(since=started, within=_TICK)
            waited += time.monotonic() - started
            on_timers += 0 if in_transit else time.monotonic() - started


def _is_in_transit(traffic: Traffic, look: Look) -> bool:
    """Bounded, since the gate never sees what a service worker answers, and a page need not read a body."""
    quiet_for, at_gate = time.monotonic() - traffic.last_change, traffic.open_urls()
    if quiet_for < _ON_ITS_WAY_OUT and (set(look.asking) - at_gate or (traffic.saw_download and not look.files)):
        return True
    return quiet_for < _ON_ITS_WAY_IN and bool(set(look.reading) - at_gate)
