"""A run's audit log, a page at a time. A request's work is bounded, however long the log and however rare a match."""

from collections.abc import Callable
from itertools import islice
from typing import Any, Literal

from browser_runner.audit.chain import END
from browser_runner.audit.reading import read_events
from browser_runner.store.database import Store

type Json = dict[str, Any]
type Filter = Literal["notable", "refused", "writes", "all"]

PAGE = 200
SCANNED = 10_000

_FILTERS: dict[Filter, Callable[[Json], bool]] = {
    "notable": lambda event: event.get("action") != "read" or event.get("decision") != "allowed",
    "refused": lambda event: event.get("decision") == "denied",
    "writes": lambda event: event.get("tier") in ("write", "high") or event.get("action") == "write.outcome",
    "all": lambda event: True,
}


def read_page(store: Store, run_id: str, after: int, show: Filter) -> Json:
    """`after` goes into the next request. `more` says that it may find more at once, `complete` that none will."""
    events, scanned, complete = [], 0, False
    for event in islice(read_events(store, run_id, after), SCANNED):
        after, scanned, complete = event["seq"], scanned + 1, event.get("action") == END and "count" in event
        if _FILTERS[show](event):
            events.append(event)
        if len(events) == PAGE:
            break
    return {"events": events, "after": after, "complete": complete, "more": len(events) == PAGE or scanned == SCANNED}
