"""Stored times, which are seconds since the epoch, as people and JSON readers see them."""

from datetime import UTC, datetime


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def rough_span(seconds: float) -> str:
    """`45s`, `12m`, `3h` or `7d`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)}{unit}"
    return f"{max(0, round(seconds))}s"
