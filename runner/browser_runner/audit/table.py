"""A log for people to read: what the run did in a few lines, and then its events, a line each."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain

from browser_runner.audit.overview import overview, quoted
from browser_runner.audit.views import Json, action_suffix, is_refusal, is_write
from browser_runner.terminal import one_line

_ROW = "{:<12}  {:<8}  {:<7}  {:<14}  {}".format
_SHOWN_IN_COLUMNS = frozenset(
    {"run_id", "actor", "site", "action", "resource", "decision", "human_approval", "timestamp"}
    | {"method", "tier", "reason", "redirected_from", "session", "key_id", "v", "seq", "mac"}
)


def overview_lines(events: Iterable[Json]) -> Iterator[str]:
    """Whose log it is, and its overview."""
    events = iter(events)
    if (first := next(events, None)) is None:
        return
    yield _title(first)
    for group in overview(chain([first], events)):
        yield one_line(
            f"  {group.label:<8}{group.count:>5} x {group.request}{f'  ({group.rule})' if group.rule else ''}"
        )
        yield from (one_line(f"{'':<20}{line}") for line in group.values)


def table_lines(events: Iterable[Json]) -> Iterator[str]:
    """A redirect's hop is marked with an arrow, and names its source unless that is the line above."""
    yield _ROW("TIME (UTC)", "DECISION", "METHOD", "ACTION", "WHAT")
    previous = None
    for event in _with_outcomes(events):
        source = event.get("redirected_from")
        what = f"{'-> ' if source else ''}{_place(event)}{action_suffix(event)}"
        notes = list(_notes(event))
        if source and str(source).split("://", 1)[-1] != previous:
            notes.insert(0, f"redirected from {source}")
        if notes:
            what = f"{what}  ({', '.join(notes)})" if what else ", ".join(notes)
        cells = (str(event.get("timestamp"))[11:23], event.get("decision"), event.get("method"), event.get("action"))
        yield one_line(_ROW(*(str(cell or "-") for cell in cells), what)).rstrip()
        previous = _place(event)


def _title(first: Json) -> str:
    about = [first.get("job"), f"actor {first.get('actor')}", first.get("timestamp")]
    kind = "Run" if first.get("action") == "run.start" else "Log"
    return one_line(f"{kind} {first.get('run_id')}, {', '.join(map(str, filter(None, about)))}")


def _place(event: Json) -> str:
    return f"{event.get('site')}{event.get('resource')}"


def _with_outcomes(events: Iterable[Json]) -> Iterator[Json]:
    """Put a write's outcome on the write's own line, if nothing has come between them."""
    write = None
    for event in events:
        if write and event.get("action") == "write.outcome" and _place(event) == _place(write):
            unanswered = "sent, with no answer" if event.get("sent") else "not sent"
            yield write | {"answer": f"status {event['status']}" if event.get("status") else unanswered}
            write = None
            continue
        if write:
            yield write
        write = event if is_write(event) and not is_refusal(event) else None
        if write is None:
            yield event
    if write:
        yield write


def _notes(event: Json) -> Iterator[str]:
    for name, value in event.get("recorded", ()):
        yield f"{name}={quoted(value)}"
    is_plain_read = event.get("decision") == "allowed" and event.get("tier") == "read"
    if not is_plain_read and (why := ": ".join(str(event[key]) for key in ("tier", "reason") if event.get(key))):
        yield why
    if isinstance(approval := event.get("human_approval"), dict):
        yield f"answered by {approval.get('by')}"
    if answer := event.get("answer"):
        yield answer
    if not event.get("tier"):  # A request's details are for `policy learn`, and would drown the table.
        for key, value in event.items():
            if key not in _SHOWN_IN_COLUMNS and value not in (None, [], {}):
                yield f"{key}={value if isinstance(value, str) else json.dumps(value)}"
