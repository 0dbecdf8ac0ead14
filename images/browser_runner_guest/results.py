"""What a Python job returns, as JSON, and what it raises, as a traceback of its own lines."""

import dataclasses
import datetime
import inspect
import json
import traceback
from pathlib import Path

from browser_runner_guest.protocol.messages import MAX_RETURNED, why_too_large

_PLUMBING = ("/browser_runner_guest/", "/site-packages/playwright/", "/asyncio/")


class NotJson(Exception):
    """What run() returned cannot be printed."""


def to_json(value: object) -> str:
    try:
        text = json.dumps(value, allow_nan=False, default=_plain)
        if why := why_too_large(text, MAX_RETURNED):
            raise ValueError(f"{why}; write it to a file in out/")
    except (TypeError, ValueError, RecursionError) as error:
        raise NotJson(f"what run() returned cannot be printed as JSON: {error}") from None
    return text


def _plain(value: object) -> object:
    """JSON for the other things that jobs commonly return."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Path):
        return str(value)
    hint = " (is an `await` missing?)" if inspect.isawaitable(value) else ""
    raise TypeError(f"it holds a {type(value).__name__}{hint}")


def print_traceback(error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not any(path in frame.filename for path in _PLUMBING)]
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    report.print()
