"""A cookie's attributes, in every spelling that exporters use. No message here quotes what it was given."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from browser_runner_proxy.policy.sites import canonical_host
from browser_runner_proxy.secrets.cookies.cookie import SameSite

CHROMIUM_EPOCH = 11_644_473_600  # Chromium counts microseconds from 1601, this many seconds before 1970.

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
# 0 is left out: it means None to some programs, and "not set" to others.
_SAME_SITE: dict[str, SameSite] = {
    "strict": "Strict",
    "2": "Strict",
    "lax": "Lax",
    "1": "Lax",
    "none": "None",
    "no_restriction": "None",
}
_LAST_SECOND = 253_402_300_799  # Of the year 9999: Playwright refuses a later one.
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


def flag(value: object) -> bool | None:
    if value is None:
        return None
    if (known := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError("should be true or false")
    return known


def same_site(value: object) -> SameSite | None:
    """An unknown spelling counts as not set, which browsers treat as Lax."""
    return _SAME_SITE.get(value.strip().lower() if isinstance(value, str) else str(value))


def expiry(value: object) -> float | None:
    """Unix time, or None for a cookie that lasts until the browser closes."""
    text = str(value).strip()
    if value is None or text.lower() in ("", "session"):
        return None
    with suppress(ValueError):
        if not math.isnan(number := float(text)):
            return min(_seconds(number), _LAST_SECOND) if number > 0 else None
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return min(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), _LAST_SECOND)
    raise ValueError("should be a Unix time, such as 1900000000, or 0 for a session cookie")


def _seconds(number: float) -> float:
    """Each unit's dates of this century lie in a range of their own."""
    if number >= 1e16:
        return unix_time(number) if number > 1.2e16 else _LAST_SECOND
    if number >= 1e15:
        return number / 1e6
    return number / 1e3 if number >= 3e11 else number


def unix_time(chromium_time: float) -> float:
    return chromium_time / 1e6 - CHROMIUM_EPOCH


def host_and_port(domain: str) -> tuple[str | None, int | None]:
    """The host is None for a cookie of a local file or an extension. Only wget writes a port."""
    bare = domain.strip().lstrip(".")
    with_port = _WITH_PORT.fullmatch(bare)
    try:
        return (canonical_host(with_port[1]), int(with_port[2])) if with_port else (canonical_host(bare), None)
    except ValueError:
        return None, None
