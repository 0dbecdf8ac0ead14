"""For a request that was held or refused, the flag or the policy's lines that would let it through."""

import shlex

from browser_runner_proxy.policy.decision import Decision, Reason
from browser_runner_proxy.policy.drafts import ASSET_DESTINATIONS, draft_rule, rule_lines, suggested_tier
from browser_runner_proxy.policy.globs import Match
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.schema import rule_from_table
from browser_runner_proxy.policy.sites import site_text
from browser_runner_proxy.policy.tripwires.waivers import standing_trips

_WANTS_A_RULE = (
    *(Reason.NO_RULE, Reason.CANNOT_TELL, Reason.TRIPWIRE, Reason.BEACON, Reason.NOBODY_TO_ASK),
    *(Reason.PERSON_DENIED, Reason.QUESTION_EXPIRED, Reason.QUESTION_WITHDRAWN, Reason.TOO_MANY_QUESTIONS),
)


def hint(request: Request, decision: Decision) -> str | None:
    """None where the policy already says what it wants, or where nothing would help. May have several lines."""
    site = site_text(request.http.origin)
    if site is None:
        return None
    match decision.reason:
        case Reason.SITE_NOT_ALLOWED if request.is_safe and request.destination in ASSET_DESTINATIONS:
            return f"--assets {shlex.quote(site)}"
        case Reason.SITE_NOT_ALLOWED | Reason.ASSETS_READ_ONLY:
            return f"--allow {shlex.quote(site)}"
        case Reason.PRIVATE_ADDRESS:
            return f"--private {shlex.quote(site)}"
        case Reason.OVER_MAX:
            return f'a higher max in the rule "{decision.rule}"'
        case Reason.MESSAGE_NOT_ADMITTED:
            return 'a pattern for this message in the rule\'s send list, or tier = "write"'
    is_held_by_rule = decision.rule is not None and decision.rule.tier in (Tier.HIGH, Tier.DENY)
    return _rule_hint(request) if decision.reason in _WANTS_A_RULE and not is_held_by_rule else None


def _rule_hint(request: Request) -> str | None:
    shape, words = request.outline, {trip.word for trip in request.trips}
    table = draft_rule(shape, suggested_tier(shape, words), words)
    try:
        rule = rule_from_table(table)
    except ValueError:
        return None
    if rule.match_request(request) is not Match.YES:
        return None
    if despite := sorted({trip.word for trip in standing_trips(request, [rule])}):
        table["despite"] = despite
    if table.keys() == {"match", "tier"}:
        return f"--{rule.tier} {shlex.quote(str(table['match']))}"
    return "\n".join(rule_lines(table))
