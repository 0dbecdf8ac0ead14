"""Turning a person's answer about one request into a rule for its shape.

A taught rule is `exact`, so it covers that shape alone. It waives the tripwires that its example had, and no others.
Each offer is tried on `decide`, so a rule that would not take effect is never offered.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from browser_runner_proxy.policy.decide import NO_FACTS, NO_USES, decide
from browser_runner_proxy.policy.decision import Reason, Verdict
from browser_runner_proxy.policy.drafts import draft_rule, suggested_tier
from browser_runner_proxy.policy.facts import Background, Facts
from browser_runner_proxy.policy.messages import send_pattern
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request, any_number
from browser_runner_proxy.policy.rules import Rule, Tier
from browser_runner_proxy.policy.schema import rule_from_table
from browser_runner_proxy.policy.shape import PLAIN_NAME, NoShape, Shape
from browser_runner_proxy.policy.sites import Site, site_text
from browser_runner_proxy.policy.tripwires.in_steps import path_reads
from browser_runner_proxy.policy.tripwires.waivers import exact_waiver, standing_trips

DEFAULT_MAX = 10
MAX_PINNED_FIELDS = 200
# Fewer kinds of request than this say nothing about all of an app's.
_MIN_SHAPES = 3
_READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "POST", "WS", "QUERY", "PROPFIND", "REPORT", "SEARCH"})
_PAGING_FIELDS = ("limit", "offset", "sort")
_ANSWERS = (Tier.READ, Tier.WRITE, Tier.DENY)


class CannotTeach(ValueError):
    """The message says why, to a person."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What can be taught from one request. `choices` has, for read, write and deny, the rule or why there is none.

    `run_only` has why each answer that cannot outlast the run cannot.
    """

    shape: str | None
    choices: Mapping[Tier, Rule | str]
    suggested: Tier = Tier.WRITE
    run_only: Mapping[Tier, str] = field(default_factory=dict)

    def why_not(self, tier: Tier, always: bool = False) -> str | None:
        choice = self.choices[tier]
        return choice if isinstance(choice, str) else self.run_only.get(tier) if always else None

    def rule(self, tier: Tier, always: bool = False) -> Rule:
        """The rule for an answer: READ or WRITE for a yes, DENY for a no. Raises CannotTeach."""
        if why := self.why_not(tier, always):
            raise CannotTeach(why)
        rule = self.choices[tier]
        assert isinstance(rule, Rule)
        return rule


def make_offer(
    policy: Policy,
    request: Request,
    used: Mapping[Rule, int] = NO_USES,
    facts: Facts = NO_FACTS,
    alike: Sequence[Request] = (),
    messages: Sequence[bytes] | None = None,
) -> Offer:
    """What a person can teach from this request.

    `alike` and `messages` are given only where a person, and no agent, has driven the browser. A read also admits the
    field names of those requests in `alike` that set off no further tripwire, and the `messages` of a WebSocket.
    """
    shape = request.shape
    if isinstance(shape, NoShape):
        return Offer(None, dict.fromkeys(_ANSWERS, shape.why))
    background = facts.taught.background_words(request.http.origin)
    trips = standing_trips(request, (), background)
    examples = [request, *(other for other in alike if other.shape == shape and set(other.trips) <= set(request.trips))]
    run_only = next((f"{trip}, so a yes lasts for this run only" for trip in trips if trip.is_act), None)
    if request.has_sql:
        run_only = "it sends SQL, so a yes lasts for this run only"
    if shape.has_open_action:
        run_only = "its action cannot be pinned, so a yes lasts for this run only"
    each_time = next((f"{trip}, so it is asked each time" for trip in trips if trip.pays_or_sends), None)

    def choice(tier: Tier) -> Rule | str:
        if each_time and tier.lets_through:
            return each_time
        try:
            rule = rule_from_table(_table(shape, tier, examples, messages))
        except CannotTeach as error:
            return str(error)
        except ValueError:
            return "no rule can name its path"
        if tier.lets_through:
            despite = sorted(set(map(exact_waiver, standing_trips(request, [rule], background))))
            rule = replace(rule, despite=tuple(despite), max=DEFAULT_MAX if run_only else None)
        with_rule = replace(facts, taught=replace(facts.taught, rules=(rule,)))
        decision = decide(policy, request, {**used, rule: 0}, with_rule)
        wanted = Verdict.ALLOWED if tier.lets_through else Verdict.DENIED
        return rule if decision.verdict is wanted else decision.why

    choices = {tier: choice(tier) for tier in _ANSWERS}
    suggested = suggested_tier(shape, {trip.word for trip in trips}, request)
    limited = dict.fromkeys((Tier.READ, Tier.WRITE), run_only) if run_only else {}
    # Some apps save a page's view with a PUT. But a lasting read has none of a lasting write's bounds.
    if not _READ_METHODS.issuperset(shape.methods) and messages is None:
        why = f"a {shape.methods[-1]} is a lasting read only if `runner session teach` has seen it"
        limited.setdefault(Tier.READ, why)
        choices |= {Tier.READ: "this login was lent, so every write asks"} if facts.granted else {}
    return Offer(str(shape), choices, suggested if isinstance(choices[suggested], Rule) else Tier.WRITE, limited)


def _table(shape: Shape, tier: Tier, examples: Sequence[Request], messages: Sequence[bytes] | None) -> dict[str, Any]:
    example = examples[0]
    table = draft_rule(shape, tier, {trip.word for trip in example.trips}, exact=True)
    if tier is not Tier.READ:
        return table
    if "DELETE" in shape.methods or any(root.startswith("mutation") for root in shape.roots):
        raise CannotTeach("it says itself that it changes something")
    if shape.has_open_action:
        raise CannotTeach("its action cannot be pinned, so it cannot be told from a write")
    if example.method == "WS":
        patterns = set(map(send_pattern, messages or ()))
        if messages is None or None in patterns:
            raise CannotTeach("a WebSocket is a read only with a list of the messages that it may send")
        table["send"] = sorted(filter(None, patterns))
    if example.body.kind != "fields" or table.get("uploads"):
        raise CannotTeach("it carries a file, so it cannot be told from a write")
    seen = {name for request in examples for name in request.top_level_names}
    if path_reads(example.path) and not shape.actions:
        # `/orders/count` is the same read with a page size, or with criteria under the name `orders`.
        seen.update(_PAGING_FIELDS, filter(PLAIN_NAME.fullmatch, shape.path.rstrip("/").split("/")[-2:-1]))
    names = sorted(set(map(any_number, seen)))
    if len(names) > MAX_PINNED_FIELDS or not all(PLAIN_NAME.fullmatch(name) or name in ("", "*") for name in seen):
        raise CannotTeach("its fields have no fixed names, so it cannot be told from a write")
    return table | {"only_fields": names}


def offers_for(
    policy: Policy,
    requests: Iterable[Request],
    facts: Facts = NO_FACTS,
    messages: Mapping[Request, Sequence[bytes]] = MappingProxyType({}),
) -> list[Offer]:
    """An offer for each kind of request among these that would raise a question, in the order first seen."""
    groups: dict[object, list[Request]] = defaultdict(list)
    for request in requests:
        decision = decide(policy, request, NO_USES, facts)
        if decision.verdict is Verdict.ASK and decision.reason is not Reason.SITE_NOT_ALLOWED:
            groups[request.shape, frozenset(trip.word for trip in request.trips)].append(request)
    return [
        make_offer(
            policy, first, NO_USES, facts, rest, [sent for it in (first, *rest) for sent in messages.get(it, ())]
        )
        for first, *rest in groups.values()
    ]


def find_background(requests: Iterable[Request]) -> list[Background]:
    """For each site, the words that all of these requests to it carry, leaving aside plain GETs. Never a verb."""
    words: dict[str | None, Counter[str]] = defaultdict(Counter)
    shapes: Counter[str | None] = Counter()
    for request in {request.shape: request for request in requests if not request.is_safe}.values():
        site = site_text(request.http.origin)
        shapes[site] += 1
        words[site].update({trip.word for trip in request.trips if trip.can_be_background})
    common = {site: sorted(word for word, count in words[site].items() if count == shapes[site]) for site in shapes}
    return [
        Background(Site.parse(site), tuple(found))
        for site, found in common.items()
        if site and found and shapes[site] >= _MIN_SHAPES
    ]
