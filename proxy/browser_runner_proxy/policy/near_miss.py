"""Finding the rule that nearly let a request through, so that a hint can name it and keep its limits."""

from collections.abc import Iterable, Mapping
from typing import Any

from browser_runner_proxy.policy.decision import Decision
from browser_runner_proxy.policy.field_patterns import FieldPattern
from browser_runner_proxy.policy.globs import Match
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import ANY_METHOD, Rule
from browser_runner_proxy.policy.schema import rule_to_table
from browser_runner_proxy.policy.shape import ANY_VALUE
from browser_runner_proxy.policy.tripwires.words import is_action_field


def nearest_rule(rules: Iterable[Rule], request: Request) -> Rule | None:
    """Of the `read` and `write` rules with limits, one for this URL, or else for the same path but for one segment."""
    near = [rule for rule in rules if rule.tier.lets_through and rule.has_limits and _is_near(rule, request)]

    def distance(rule: Rule) -> tuple[object, ...]:
        has_method = request.method in rule.methods or ANY_METHOD in rule.methods
        unmet = len(rule.fields) - sum(pattern.match(request) is Match.YES for pattern in rule.fields)
        is_for_another_action = unmet > len(exceeded_limits(rule, request))
        return -rule.match_url(request), not has_method, is_for_another_action, unmet, rule.match, str(rule)

    return min(near, key=distance, default=None)


def _is_near(rule: Rule, request: Request) -> bool:
    if rule.match_url(request):
        return request.method != "WS" and rule.methods != ("WS",)
    (run, *more), segments = rule.path.runs, request.path.segments
    if (
        more
        or len(run) != len(segments)
        or request.method not in rule.methods
        or not rule.site.matches(request.http.origin)
    ):
        return False
    fits = [glob.matches(segment) for glob, segment in zip(run, segments, strict=True)]
    return fits.count(False) == 1 and fits[-1]


def exceeded_limits(rule: Rule, request: Request) -> list[FieldPattern]:
    """The rule's field patterns that the request does not meet. None, if the request is for another action."""
    unmet = [pattern for pattern in rule.fields if pattern.match(request) is not Match.YES]
    actions = dict(request.outline.actions)
    is_other = any(pattern.name in actions and pattern.match(request) is Match.NO for pattern in unmet)
    return [] if is_other or any(is_action_field(p.name) and not p.match(request) for p in unmet) else unmet


def is_over_its_limits(rule: Rule, request: Request) -> bool:
    """Whether this `read` or `write` rule is for the request's action, and only a field's limit keeps it out."""
    is_for_it = rule.tier.lets_through and bool(rule.fields) and rule.match_url(request)
    steps = (rule.match_step(method, root) for method in request.methods for root in request.roots or [None])
    return bool(is_for_it and any(steps) and exceeded_limits(rule, request))


def limits_of(rule: Rule, request: Request) -> dict[str, Any]:
    """The rule's name, its `max` and its limits on the fields that this request has or must not have."""
    table = rule_to_table(rule)
    bearing = [pattern.name for pattern in rule.fields if pattern.absent or request.fields_named(pattern.name)]
    return {"rule": str(rule), "max": rule.max, "fields": {name: table["fields"][name] for name in bearing}}


def logged_limits(decision: Decision, request: Request) -> dict[str, Any]:
    """For a request's audit event: the limits that `policy learn` is to keep. They are the operator's own words."""
    rule = decision.near or decision.rule
    is_limited = rule and rule.has_limits and rule.tier.lets_through and not rule.exact
    return {"limits": limits_of(rule, request)} if rule and is_limited else {}


def with_limits(table: dict[str, Any], limits: Mapping[str, Any]) -> dict[str, Any]:
    """A drafted rule, narrowed by another's limits. It keeps its own action."""
    own = {name: values for name, values in table.get("fields", {}).items() if values != [ANY_VALUE]}
    kept = {"fields": table.get("fields", {}) | limits["fields"] | own, "max": limits["max"]}
    return table | {key: value for key, value in kept.items() if value not in (None, {})}
