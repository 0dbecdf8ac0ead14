"""The one decision that every request gets.

Invariants:
- Only a `read` or `write` rule that matches for certain can let through what the defaults would hold, but for the
  confirmation page of a POST that a `high` rule covers.
- The order of the rules makes no difference. A taught rule is one of them, so `high` and `deny` rules beat it.
- A request has a step for each method that it could be taken as and each GraphQL root field. The strictest step
  decides for the whole.
- What the browser says about a request can make the answer stricter, never looser.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from browser_runner_proxy.policy.addresses import is_forbidden_host
from browser_runner_proxy.policy.decision import Decision, Reason, Verdict
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.globs import Match
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.near_miss import exceeded_limits, is_over_its_limits, nearest_rule
from browser_runner_proxy.policy.parsing.graphql import Root
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule, RuleIndex, Tier
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.policy.tripwires.trip import CSRF_TOKEN, Trip
from browser_runner_proxy.policy.tripwires.waivers import spelt_out, standing_trips

MAX_ASSET_URL = 8 * 1024

_VERDICTS = {Tier.READ: Verdict.ALLOWED, Tier.WRITE: Verdict.ALLOWED, Tier.HIGH: Verdict.ASK, Tier.DENY: Verdict.DENIED}
_READ = Decision(Verdict.ALLOWED, Tier.READ, Reason.SAFE_METHOD, why="it only reads")
_ASSET = Decision(Verdict.ALLOWED, Tier.READ, Reason.ASSETS, why="it reads from an assets site", credentials=False)
_QUERY = Decision(Verdict.ALLOWED, Tier.READ, Reason.GRAPHQL_QUERY, why="it holds only GraphQL queries")
_APPROVED = Decision(Verdict.ALLOWED, Tier.READ, Reason.SITE_APPROVED, why="a person allowed the site for this run")
_SIGN_IN = Decision(Verdict.ALLOWED, Tier.WRITE, Reason.SIGN_IN, why="a person is signing in")
_TAUGHT = {
    Tier.READ: (Reason.TAUGHT, "a person allowed requests like it as reads"),
    Tier.WRITE: (Reason.TAUGHT, "a person allowed requests like it as writes"),
    Tier.DENY: (Reason.STANDING_NO, "a person said no to requests like it"),
}
TUNNELLED = Decision(
    Verdict.ALLOWED,
    Tier.READ,
    Reason.TUNNEL,
    why="the site is a tunnel, so its requests pass unread",
    credentials=False,
)
NO_USES: Mapping[Rule, int] = MappingProxyType({})
NO_FACTS = Facts()


def decide(policy: Policy, request: Request, used: Mapping[Rule, int] = NO_USES, facts: Facts = NO_FACTS) -> Decision:
    """Allow the request, deny it, or leave it to a person. `used` counts what each rule has let through in this run."""
    decision = _decide_by_site(policy, request, used, facts)
    if decision.verdict is Verdict.DENIED or decision.reason is Reason.SITE_NOT_ALLOWED:
        return decision
    if facts.is_token_refresh:
        why = "the gate renews the login's token"
        return Decision(Verdict.ALLOWED, Tier.READ, Reason.TOKEN_REFRESH, decision.rule, why, decision.credentials)
    if facts.misplaced_stand_in and decision.tier is not Tier.READ:
        why = "it carries a stand-in where the real secret is not put in, so the site would store nonsense"
        return replace(decision, verdict=Verdict.DENIED, reason=Reason.MISPLACED_STAND_IN, why=why, counted=())
    if facts.granted and decision.tier is Tier.WRITE:
        why = "this login was lent from a person's own browser, so every write asks"
        return replace(decision, verdict=Verdict.ASK, tier=Tier.HIGH, reason=Reason.GRANTED_SESSION, why=why)
    return decision


def _decide_by_site(policy: Policy, request: Request, used: Mapping[Rule, int], facts: Facts) -> Decision:
    origin = request.http.origin
    if is_forbidden_host(origin.host):
        return Decision.refusal(Reason.FORBIDDEN_ADDRESS, "link-local and metadata addresses are never reachable")
    if policy.is_tunnel_site(origin):
        return Decision.refusal(Reason.TUNNEL_ONLY, "the site is a tunnel, so only unopened TLS reaches it")
    if any(site.matches(origin) for site in facts.sign_in_sites):
        decision = _decide_by_rules(policy, request, used, facts)
        is_held = decision.verdict is Verdict.ASK or decision.reason is Reason.BEACON
        return _SIGN_IN if is_held else decision
    if policy.serves_assets(origin):
        return _decide_asset(policy, request)
    if policy.allows(origin):
        return _decide_by_rules(policy, request, used, facts)
    if origin in facts.approved_sites:
        decision = _decide_by_rules(policy, request, used, facts)
        return _APPROVED if decision is _READ else decision
    refusal = Decision.refusal(Reason.SITE_NOT_ALLOWED, "the site is not allowed")
    opens_page = request.is_navigation and request.method == "GET"
    return replace(refusal, verdict=Verdict.ASK) if opens_page and facts.can_ask else refusal


def _decide_asset(policy: Policy, request: Request) -> Decision:
    if not {"GET", "HEAD"}.issuperset(request.methods) or request.http.body:
        return Decision.refusal(Reason.ASSETS_READ_ONLY, "an assets site takes only GET and HEAD")
    if len(request.http.url) > MAX_ASSET_URL:
        return Decision.refusal(Reason.TOO_LARGE, f"an assets site takes URLs of up to {MAX_ASSET_URL >> 10} KB")
    decision = _apply_rules(_matching(policy.index, request), request)
    return _ASSET if decision.tier.lets_through else replace(decision, credentials=False)


def _decide_by_rules(policy: Policy, request: Request, used: Mapping[Rule, int], facts: Facts) -> Decision:
    written = _matching(policy.index, request)
    if policy.undo_plan and _apply_rules(written, request).tier is not Tier.DENY:
        # A person has agreed to the plan, so `high` rules have nothing to add.
        for rule in policy.undo_plan.rules_for(request):
            uses = (rule,) * (len(request.roots) if rule.graphql else 1)
            if used.get(rule, 0) + len(uses) <= (rule.max or 0):
                return Decision(Verdict.ALLOWED, rule.tier, Reason.PLANNED, rule, "it is in the plan", counted=uses)
        if policy.undo_plan.requests:
            return Decision.refusal(Reason.NOT_PLANNED, "it is not in the plan")

    taught = _matching(facts.taught.index, request)
    if taught and any(is_over_its_limits(rule, request) for rule in policy.index.near(request)):
        # No yes lifts what the operator's own rule for this action says of a field.
        taught = {rule: answer for rule, answer in taught.items() if not rule.tier.lets_through}
    # A taught rule that is used up gives way, so that a person can teach its shape again.
    spent = [rule for rule in taught if rule.max is not None and used.get(rule, 0) >= rule.max]
    decision = _apply_rules({rule: it for rule, it in taught.items() if rule not in spent} | written, request)
    if decision.reason is Reason.RULE and decision.rule not in written and decision.tier in _TAUGHT:
        reason, why = _TAUGHT[decision.tier]
        decision = replace(decision, reason=reason, why=why)
    if decision.tier.lets_through:
        decision = _apply_max(decision, used)
    if request.trips and decision.tier is not Tier.DENY:
        decision = _apply_tripwires(decision, policy, request, facts)
    if decision.verdict is not Verdict.ASK or decision.reason is Reason.RULE:
        return decision
    if request.is_prefetch:
        return Decision.refusal(Reason.PREFETCH, f"it is a prefetch, and {decision.why}")
    if spent:
        return _apply_max(replace(decision, counted=tuple(spent)), used)
    decision = _with_near_rule(decision, policy, request)
    # One that a rule is about is part of the task, and must not be lost quietly.
    if request.is_beacon and decision.reason is Reason.NO_RULE and not decision.near:
        return Decision.refusal(Reason.BEACON, "it is a beacon that no rule lets through")
    return decision


def _with_near_rule(decision: Decision, policy: Policy, request: Request) -> Decision:
    """This changes only what is said about a request that no rule lets through."""
    if decision.rule or not (near := nearest_rule(policy.rules, request)):
        return decision
    if not (near.match_url(request) and (limits := exceeded_limits(near, request))):
        return replace(decision, near=near)
    names = " and ".join(f'"{pattern.name}"' for pattern in limits[:3])
    why = f'it does not keep to what the rule "{near}" says of {names}'
    others = [trip for trip in standing_trips(request, [near]) if trip in decision.trips]
    return replace(decision, near=near, why=f"{why}, and {_signs(others)}" if others else why)


def _matching(rules: RuleIndex, request: Request) -> dict[Rule, Match]:
    return {rule: answer for rule in rules.near(request) if (answer := rule.match_request(request))}


def _apply_rules(near: Mapping[Rule, Match], request: Request) -> Decision:
    if not near and request.is_safe:
        return _READ
    default = _QUERY if request.only_queries else None
    steps: list[Decision] = []
    uses: Counter[Rule] = Counter()
    for root, times in Counter(request.roots or [None]).items():
        of_root = [_decide_step(near, method, root, default) for method in request.methods]
        uses.update(dict.fromkeys((rule for step in of_root for rule in step.counted), times))
        steps += of_root
    # Without a `graphql` key, a rule is about the request and not about each of its fields.
    counted = tuple(rule for rule in sorted(uses, key=_precedence) for _ in range(uses[rule] if rule.graphql else 1))
    return replace(max(steps, key=lambda step: (step.tier.strictness, step.rule is not None)), counted=counted)


def _decide_step(near: Mapping[Rule, Match], method: str, root: Root | None, default: Decision | None) -> Decision:
    answers = {rule: min(answer, rule.match_step(method, root)) for rule, answer in near.items()}
    applying = [
        rule for rule, answer in answers.items() if answer is Match.YES or (answer and not rule.tier.lets_through)
    ]
    if applying:
        rule = min(applying, key=_precedence)
        doubt = "" if answers[rule] is Match.YES else ", and this request could be read as matching it"
        counted = tuple(rule for rule in applying if rule.tier.lets_through)
        why = f'the rule "{rule}" is {rule.tier}{doubt}'
        return Decision(_VERDICTS[rule.tier], rule.tier, Reason.RULE, rule, why, counted=counted)
    if default or method in SAFE_METHODS:
        return default or _READ
    if method != "WS" and (unsure := [rule for rule, answer in answers.items() if answer]):
        why = f'it cannot be told whether the rule "{min(unsure, key=_precedence)}" covers it'
        return Decision(Verdict.ASK, Tier.HIGH, Reason.CANNOT_TELL, why=why)
    what = "WebSocket" if method == "WS" else f"GraphQL {root.kind}" if root and root.name else "request"
    return Decision(Verdict.ASK, Tier.HIGH, Reason.NO_RULE, why=f"no rule covers this {what}")


def _precedence(rule: Rule) -> tuple[object, ...]:
    """The strictest first; among equals, the operator's own, and then the one that says the most."""
    detail = len(rule.fields) + len(rule.graphql) + len(rule.path.literals)
    return -rule.tier.strictness, rule.exact, rule.max is None, rule.undo is None, -detail, str(rule), rule.match


def _apply_max(decision: Decision, used: Mapping[Rule, int]) -> Decision:
    for rule, uses in Counter(decision.counted).items():
        if rule.max is not None and used.get(rule, 0) + uses > rule.max:
            why = f'the rule "{rule}" allows only {rule.max} in a run'
            return Decision(Verdict.ASK, Tier.HIGH, Reason.OVER_MAX, rule, why)
    return decision


def _apply_tripwires(decision: Decision, policy: Policy, request: Request, facts: Facts) -> Decision:
    background = facts.taught.background_words(request.http.origin)
    trips = tuple(standing_trips(request, list(dict.fromkeys(decision.counted)), background))
    if trips and request.is_safe and CSRF_TOKEN not in request.trips:
        rules = [rule for index in (policy.index, facts.taught.index) for rule in index.near(request, any_method=True)]
        confirmed = {trip for rule in rules if rule.is_posted_from(request) for trip in spelt_out(rule, request)}
        trips = tuple(trip for trip in trips if not (trip in confirmed and trip.names_a_step))
    if not trips:
        return decision
    signs = _signs(trips)
    if request.body.problem:
        signs += f" ({request.body.problem})"
    if decision.tier is Tier.HIGH:
        return replace(decision, why=f"{decision.why}, and {signs}", trips=trips)
    why = f"{decision.why}, but {signs}" if decision.rule else signs
    return replace(decision, verdict=Verdict.ASK, tier=Tier.HIGH, reason=Reason.TRIPWIRE, why=why, trips=trips)


def _signs(trips: Sequence[Trip]) -> str:
    return "; ".join(list(dict.fromkeys(map(str, trips)))[:3])
