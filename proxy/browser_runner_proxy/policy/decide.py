"""The one decision that every request gets.

Invariants:
- Only a `read` or `write` rule that matches for certain can let through what the defaults would hold.
- The order of the rules makes no difference.
- A request has a step for each method that it could be taken as and each GraphQL root field. The strictest step
  decides for the whole.
- What the browser says about a request can make the answer stricter, never looser.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from browser_runner_proxy.policy.addresses import is_forbidden_host
from browser_runner_proxy.policy.decision import Decision, Reason, Verdict
from browser_runner_proxy.policy.globs import Match
from browser_runner_proxy.policy.model import Policy, exactly
from browser_runner_proxy.policy.parsing.fields import JsonObject, Unreadable, looks_like_json, parse_json
from browser_runner_proxy.policy.parsing.graphql import Root
from browser_runner_proxy.policy.parsing.paths import fold
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule, Tier
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.policy.tripwires.spelt_out import standing_trips

_VERDICTS = {Tier.READ: Verdict.ALLOWED, Tier.WRITE: Verdict.ALLOWED, Tier.HIGH: Verdict.ASK, Tier.DENY: Verdict.DENIED}
_READ = Decision(Verdict.ALLOWED, Tier.READ, Reason.SAFE_METHOD, why="it only reads")
_ASSET = Decision(Verdict.ALLOWED, Tier.READ, Reason.ASSETS, why="it reads from an assets site", credentials=False)
TUNNELLED = Decision(
    Verdict.ALLOWED,
    Tier.READ,
    Reason.TUNNEL,
    why="the site is a tunnel, so its requests pass unread",
    credentials=False,
)


def decide(policy: Policy, request: Request, used: Mapping[Rule, int] = MappingProxyType({})) -> Decision:
    """`used` counts what each rule has let through so far in this run."""
    origin = request.http.origin
    if is_forbidden_host(origin.host):
        return Decision.refusal(Reason.FORBIDDEN_ADDRESS, "link-local and metadata addresses are never reachable")
    if policy.is_tunnel_site(origin):
        return Decision.refusal(Reason.TUNNEL_ONLY, "the site is a tunnel, so only unopened TLS reaches it")
    if policy.serves_assets(origin):
        return _decide_asset(policy, request)
    if not policy.allows(origin):
        return Decision.refusal(Reason.SITE_NOT_ALLOWED, "the site is not allowed")

    decision = _apply_rules(policy, request)
    if policy.only is not None and decision.tier is not Tier.DENY:
        return _decide_planned(policy.only.get(exactly(request)), used)
    if decision.tier.lets_through:
        decision = _apply_max(decision, used)
    decision = _apply_tripwires(decision, request)
    if decision.verdict is Verdict.ASK and decision.reason is not Reason.RULE and request.is_beacon:
        return Decision.refusal(Reason.BEACON, "it is a beacon that no rule lets through")
    return decision


def _decide_asset(policy: Policy, request: Request) -> Decision:
    if not {"GET", "HEAD"}.issuperset(request.methods) or request.http.body:
        return Decision.refusal(Reason.ASSETS_READ_ONLY, "an assets site takes only GET and HEAD")
    decision = _apply_rules(policy, request)
    return _ASSET if decision.tier.lets_through else replace(decision, credentials=False)


def _decide_planned(rule: Rule | None, used: Mapping[Rule, int]) -> Decision:
    """A person has seen the whole request in an undo's plan, so `high` rules and tripwires have nothing to add."""
    if rule is None or used.get(rule, 0) >= (rule.max or 0):
        return Decision.refusal(Reason.NOT_PLANNED, "it is not in the plan")
    return Decision(Verdict.ALLOWED, rule.tier, Reason.PLANNED, rule, "it is in the plan", counted=(rule,))


def _apply_rules(policy: Policy, request: Request) -> Decision:
    near = {rule: answer for rule in policy.rules_near(request) if (answer := rule.match_request(request))}
    if not near and request.is_safe:
        return _READ
    steps: list[Decision] = []
    uses: Counter[Rule] = Counter()
    for root, times in Counter(request.roots or [None]).items():
        of_root = [_decide_step(near, method, root) for method in request.methods]
        uses.update(dict.fromkeys((rule for step in of_root for rule in step.counted), times))
        steps += of_root
    # Without a `graphql` key, a rule is about the request and not about each of its fields.
    counted = tuple(rule for rule in sorted(uses, key=_precedence) for _ in range(uses[rule] if rule.graphql else 1))
    return replace(max(steps, key=lambda step: (step.tier.strictness, step.rule is not None)), counted=counted)


def _decide_step(near: Mapping[Rule, Match], method: str, root: Root | None) -> Decision:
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
    if method in SAFE_METHODS:
        return _READ
    if method != "WS" and (unsure := [rule for rule, answer in answers.items() if answer]):
        why = f'it cannot be told whether the rule "{min(unsure, key=_precedence)}" covers it'
        return Decision(Verdict.ASK, Tier.HIGH, Reason.CANNOT_TELL, why=why)
    what = "WebSocket" if method == "WS" else f"GraphQL {root.kind}" if root and root.name else "request"
    return Decision(Verdict.ASK, Tier.HIGH, Reason.NO_RULE, why=f"no rule covers this {what}")


def _precedence(rule: Rule) -> tuple[object, ...]:
    """The strictest first; among equals, the one that says the most."""
    detail = len(rule.fields) + len(rule.graphql) + len(rule.path.literals)
    return -rule.tier.strictness, rule.max is None, rule.undo is None, -detail, str(rule), rule.match


def _apply_max(decision: Decision, used: Mapping[Rule, int]) -> Decision:
    for rule, uses in Counter(decision.counted).items():
        if rule.max is not None and used.get(rule, 0) + uses > rule.max:
            why = f'the rule "{rule}" allows only {rule.max} in a run'
            return Decision(Verdict.ASK, Tier.HIGH, Reason.OVER_MAX, rule, why)
    return decision


def _apply_tripwires(decision: Decision, request: Request) -> Decision:
    if not request.trips or decision.tier is Tier.DENY:
        return decision
    trips = standing_trips(request, list(dict.fromkeys(decision.counted)))
    if not trips:
        return decision
    signs = "; ".join(list(dict.fromkeys(map(str, trips)))[:3])
    if request.body.problem:
        signs += f" ({request.body.problem})"
    if decision.tier is Tier.HIGH:
        return replace(decision, why=f"{decision.why}, and {signs}")
    return replace(decision, verdict=Verdict.ASK, tier=Tier.HIGH, reason=Reason.TRIPWIRE, why=signs)


def admits_message(decision: Decision, message: bytes) -> bool:
    """Whether the client may send this on a WebSocket that was opened under this decision."""
    if decision.tier is not Tier.READ:
        return decision.tier is not Tier.DENY
    text = message.decode(errors="replace")
    is_listed = any(glob.matches(text) for rule in decision.counted for glob in rule.send)
    return is_listed and _has_one_reading(message)


def _has_one_reading(message: bytes) -> bool:
    """`{"type":"ping"*` must admit neither a second "type" nor a second message after the first."""
    if not looks_like_json(message):
        return True
    try:
        waiting = [parse_json(message)]
    except Unreadable:
        return False
    for value in waiting:
        if isinstance(value, JsonObject):
            if len({fold(name) for name, _ in value}) < len(value):
                return False
            waiting += [member for _, member in value]
        elif isinstance(value, list):
            waiting += value
    return True
