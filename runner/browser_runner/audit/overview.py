"""What a run did, in a few lines: its writes, refusals and pages, with like requests counted together."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from browser_runner.audit.views import Json, action_suffix, is_page, is_refusal, is_write

_GROUPS_SHOWN = 8
_GROUPS_KEPT = 1000
_NAMES_SHOWN = 5
_VALUES_SHOWN = 3
_LONGEST_VALUE = 100
_NUMBER = re.compile(r"(?<=/)[0-9]+(?=/|$)")
_UNNAMED = ("read", "navigate", "write", "websocket")


@dataclass(frozen=True, slots=True)
class Group:
    """`label` is "wrote", "refused" or "opened". `values` has a line for each field that the rule records."""

    label: str
    count: int
    request: str
    rule: str | None = None
    values: tuple[str, ...] = ()


@dataclass(slots=True)
class _Tally:
    first: Json
    count: int = 0
    has_other_ids: bool = False
    values: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, event: Json) -> None:
        self.count += 1
        self.has_other_ids |= event.get("resource") != self.first.get("resource")
        for name, value in event.get("recorded", ()):
            self.values[name][value] += 1

    def as_group(self, label: str) -> Group:
        values = tuple(f"{name}: {_some_of(counts)}" for name, counts in list(self.values.items())[:_NAMES_SHOWN])
        return Group(label, self.count, _request(self.first, any_id=self.has_other_ids), _rule(self.first), values)


def overview(events: Iterable[Json]) -> list[Group]:
    """The commonest requests of each label, and then how many others there were."""
    tallies: dict[str, dict[object, _Tally]] = {"wrote": {}, "refused": {}, "opened": {}}
    totals: Counter[str] = Counter()
    for event in events:
        if label := _label(event):
            totals[label] += 1
            kept, key = tallies[label], (_request(event, any_id=True), _rule(event))
            if key in kept or len(kept) < _GROUPS_KEPT:
                kept.setdefault(key, _Tally(event)).add(event)
    groups = []
    for label, kept in tallies.items():
        commonest = sorted(kept.values(), key=lambda tally: -tally.count)[:_GROUPS_SHOWN]
        groups += [tally.as_group(label) for tally in commonest]
        if others := totals[label] - sum(tally.count for tally in commonest):
            groups.append(Group(label, others, "others"))
    return groups


def quoted(value: str) -> str:
    """A recorded value, cut to fit a line."""
    return json.dumps(value[:_LONGEST_VALUE] + "…" * (len(value) > _LONGEST_VALUE), ensure_ascii=False)


def _label(event: Json) -> str | None:
    if is_refusal(event):
        return "refused"
    return "wrote" if is_write(event) else "opened" if is_page(event) else None


def _request(event: Json, any_id: bool) -> str:
    if event.get("reason") == "site_not_allowed":
        return f"{event.get('site')}, which is not allowed"
    path = _NUMBER.sub("*", str(event.get("resource"))) if any_id else event.get("resource")
    return f"{event.get('method') or event.get('action')} {event.get('site')}{path}{action_suffix(event)}"


def _rule(event: Json) -> str | None:
    return event.get("action") if event.get("method") and event.get("action") not in _UNNAMED else None


def _some_of(values: Counter[str]) -> str:
    shown = ", ".join(quoted(value) for value, _ in values.most_common(_VALUES_SHOWN))
    return f"{shown} and {len(values) - _VALUES_SHOWN} more" if len(values) > _VALUES_SHOWN else shown
