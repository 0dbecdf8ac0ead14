"""A run's audit log, a page at a time. A request's work is bounded, however long the log and however rare a match."""

from itertools import islice

from browser_runner.audit.chain import END
from browser_runner.audit.reading import read_events
from browser_runner.audit.views import VIEWS, Json, View, with_recorded
from browser_runner.store.database import Store

PAGE = 200
SCANNED = 10_000


def read_page(store: Store, run_id: str, after: int, show: View) -> Json:
    """`after` goes into the next request. `more` says that it may find more at once, `complete` that none will."""
    events, scanned, complete = [], 0, False
    for event in islice(read_events(store, run_id, after), SCANNED):
        after, scanned, complete = event["seq"], scanned + 1, event.get("action") == END and "count" in event
        if VIEWS[show](event):
            events.append(event)
        if len(events) == PAGE:
            break
    more = len(events) == PAGE or scanned == SCANNED
    return {"events": list(with_recorded(store, run_id, events)), "after": after, "complete": complete, "more": more}
