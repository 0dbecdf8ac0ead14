"""Stored times, which are seconds since the epoch: the time that deletion goes by, and how times are shown."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from browser_runner.store.connection import Connection

_SLACK = 60.0
_PROBATION = 86400.0


class Reading(NamedTuple):
    """The clock and the machine's uptime, at one moment. Nobody can set the uptime."""

    time: float
    uptime: float

    def earliest_at(self, uptime: float) -> float:
        """The earliest that it can be, if this reading was right. A lower uptime means a restart in between."""
        return self.time + (uptime - self.uptime if uptime >= self.uptime else uptime)


class ClockHistory(NamedTuple):
    """The last reading that was believed, and the first since then that was ahead of it."""

    believed: Reading
    unconfirmed: Reading | None = None

    def after(self, now: Reading) -> "ClockHistory":
        """A jump forward is believed once it has lasted for a day, or through a restart."""
        believed, unconfirmed = self
        if unconfirmed and now.time < unconfirmed.earliest_at(now.uptime) - _SLACK:
            unconfirmed = None
        if unconfirmed and not unconfirmed.uptime <= now.uptime < unconfirmed.uptime + _PROBATION:
            believed, unconfirmed = unconfirmed, None
        if now.time > believed.earliest_at(now.uptime) + _SLACK:
            return ClockHistory(believed, unconfirmed or now)
        is_steady = now.uptime >= believed.uptime and now.time > believed.earliest_at(now.uptime) - _SLACK
        return ClockHistory(believed if is_steady else now)

    def confirmed(self, now: Reading) -> float:
        return self.believed.earliest_at(now.uptime) if self.unconfirmed else now.time


def confirmed_time(database: Connection) -> float:
    """The time by which to delete. While the clock may have jumped forward, it is earlier than `now()`."""
    if database.settings.database_url:
        return float(database.execute("SELECT extract(epoch FROM clock_timestamp())")[0][0])
    now = Reading(database.now(), _uptime())
    if stored := database.meta("clock"):
        believed, unconfirmed = json.loads(stored)
        before = ClockHistory(Reading(*believed), unconfirmed and Reading(*unconfirmed))
    else:
        [(last_logged,)] = database.execute("SELECT MAX(started_at) FROM logs")
        before = ClockHistory(Reading(last_logged or now.time, now.uptime))
    history = before.after(now)
    if history != before or not stored:
        database.set_meta("clock", json.dumps(history))
    return history.confirmed(now)


def _uptime() -> float:
    """Sleep included, as macOS's monotonic clock has it."""
    with suppress(OSError):
        return float(Path("/proc/uptime").read_text().split()[0])
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def rough_span(seconds: float) -> str:
    """`45s`, `12m`, `3h` or `7d`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)}{unit}"
    return f"{max(0, round(seconds))}s"
