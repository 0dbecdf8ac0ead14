"""Which events each view of a log shows, at the command line and in the console."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from browser_runner.store import records
from browser_runner.store.database import Store

type Json = dict[str, Any]
type View = Literal["notable", "refused", "writes", "all"]

# A sealed record of the run: the `seq` of a request's event, and the fields that its rule's `record` names.
RECORDED = "recorded fields"


def is_write(event: Json) -> bool:
    return event.get("tier") in ("write", "high")


def is_refusal(event: Json) -> bool:
    return event.get("decision") == "denied"


def is_page(event: Json) -> bool:
    return event.get("action") == "navigate" or event.get("destination") == "document"


def _is_background(event: Json) -> bool:
    is_plain = event.get("tier") == "read" or event.get("action") == "gate.cache"
    return is_plain and not (is_refusal(event) or is_page(event) or event.get("human_approval"))


VIEWS: dict[View, Callable[[Json], bool]] = {
    "notable": lambda event: not _is_background(event),
    "refused": is_refusal,
    "writes": lambda event: is_write(event) or event.get("action") == "write.outcome",
    "all": lambda event: True,
}


def with_recorded(store: Store, run_id: str, events: Iterable[Json]) -> Iterator[Json]:
    """Add `recorded`, a list of names and values, to each event that has any. Only then is the key needed."""
    recorded = {record["seq"]: record["fields"] for _, record in records.read(store, run_id, RECORDED)}
    for event in events:
        yield event | {"recorded": recorded[event["seq"]]} if event.get("seq") in recorded else event


def action_suffix(details: Mapping[str, Any]) -> str:
    """What tells apart the requests of an app that has one URL, such as " [_action=send]", from an event's keys."""
    actions = details.get("actions") or {}
    words = [f"{name}={value if isinstance(value, str) else ','.join(value)}" for name, value in actions.items()]
    words += details.get("graphql") or ()
    return f" [{' '.join(words)[:200]}]" if words else ""
