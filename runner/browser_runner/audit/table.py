"""Events as a table for people, a line at a time."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from browser_runner.terminal import one_line

_ROW = "{:<12}  {:<8}  {:<7}  {:<14}  {}".format
_SHOWN_IN_COLUMNS = frozenset(
    {"run_id", "actor", "site", "action", "resource", "decision", "human_approval", "timestamp"}
    | {"method", "tier", "reason", "redirected_from", "session", "key_id", "v", "seq", "mac"}
)


def table_lines(events: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A redirect's hop is marked with an arrow, and names its source unless that is the line above."""
    previous = None
    for number, event in enumerate(events):
        if number == 0:
            kind = "Run" if event.get("action") == "run.start" else "Log"
            yield one_line(f"{kind} {event.get('run_id')}, actor {event.get('actor')}, {event.get('timestamp')}")
            yield _ROW("TIME (UTC)", "DECISION", "METHOD", "ACTION", "WHAT")
        place = f"{event.get('site')}{event.get('resource')}"
        source = event.get("redirected_from")
        what = f"-> {place}" if source else place
        notes = list(_notes(event))
        if source and str(source).split("://", 1)[-1] != previous:
            notes.insert(0, f"redirected from {source}")
        if notes:
            what = f"{what}  ({', '.join(notes)})" if what else ", ".join(notes)
        cells = (str(event.get("timestamp"))[11:23], event.get("decision"), event.get("method"), event.get("action"))
        yield one_line(_ROW(*(str(cell or "-") for cell in cells), what)).rstrip()
        previous = place


def _notes(event: dict[str, Any]) -> Iterator[str]:
    is_plain_read = event.get("decision") == "allowed" and event.get("tier") == "read"
    if not is_plain_read and (why := ": ".join(str(event[key]) for key in ("tier", "reason") if event.get(key))):
        yield why
    if isinstance(approval := event.get("human_approval"), dict):
        yield f"answered by {approval.get('by')}"
    if not event.get("tier"):  # A request's details are for `policy learn`, and would drown the table.
        for key, value in event.items():
            if key not in _SHOWN_IN_COLUMNS and value not in (None, [], {}):
                yield f"{key}={value if isinstance(value, str) else json.dumps(value)}"
