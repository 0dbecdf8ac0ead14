"""For a request that was held or refused, the flag or the policy's lines that would let it through."""

import shlex
from typing import Any

from browser_runner_proxy.policy.decision import Decision, Reason
from browser_runner_proxy.policy.drafts import ASSET_DESTINATIONS, draft_rule, rule_lines, suggested_tier, toml_value
from browser_runner_proxy.policy.globs import Match
from browser_runner_proxy.policy.messages import send_pattern
from browser_runner_proxy.policy.near_miss import exceeded_limits, limits_of, with_limits
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule, Tier
from browser_runner_proxy.policy.schema import rule_from_table, rule_to_table
from browser_runner_proxy.policy.shape import PLAIN_NAME
from browser_runner_proxy.policy.sites import site_text
from browser_runner_proxy.policy.tripwires.trip import TOO_MUCH, FoundIn
from browser_runner_proxy.policy.tripwires.waivers import standing_trips

_WANTS_A_RULE = (
    *(Reason.NO_RULE, Reason.OVER_MAX, Reason.CANNOT_TELL, Reason.TRIPWIRE, Reason.BEACON, Reason.NOBODY_TO_ASK),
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
        case Reason.OVER_MAX if decision.rule and not decision.rule.exact:
            return f'a higher max in the rule "{decision.rule}"'
    is_held_by_rule = decision.rule is not None and decision.rule.tier in (Tier.HIGH, Tier.DENY)
    near = decision.near or (decision.rule if decision.rule and not decision.rule.exact else None)
    return _rule_hint(request, near) if decision.reason in _WANTS_A_RULE and not is_held_by_rule else None


def message_hint(decision: Decision, message: bytes) -> str:
    """What would admit a message that a WebSocket's `read` rule drops."""
    if pattern := send_pattern(message):
        return f'send = [{toml_value(pattern)}]  # in the rule "{decision.rule}"'
    return f'a send pattern for each kind of message in the rule "{decision.rule}", or tier = "write"'


def _rule_hint(request: Request, near: Rule | None) -> str | None:
    if near and near.match_url(request) and (limits := exceeded_limits(near, request)):
        names = " and ".join(f'"{pattern.name}"' for pattern in limits)
        return _toml(rule_to_table(near), f'the rule "{near}" as it is: only a wider {names} in it would admit this')
    shape, words = request.outline, {trip.word for trip in request.trips}
    is_covered = near and near.match_request(request) is Match.YES and not request.is_safe
    tier = near.tier if near and is_covered else suggested_tier(shape, words, request)
    table = draft = draft_rule(shape, tier, words)
    try:
        if rule_from_table(table).match_request(request) is not Match.YES:
            return None
        table = with_limits(table, limits_of(near, request)) if near else table
        rule = rule_from_table(table)
        comment = f'with the limits of the rule "{near}"' if table != draft else ""
    except ValueError:
        return None
    trips = standing_trips(request, [rule])
    if emails := [str(glob) for pattern in rule.fields for glob in pattern.emails]:
        # Another recipient field gets the same limit, not a waiver.
        recipients = [trip for trip in trips if trip.place is FoundIn.NAME and "sending" in trip.kinds]
        table["fields"] |= {
            f"{trip.at}{trip.inner}": {"emails": emails, "absent": True}
            for trip in recipients
            if PLAIN_NAME.fullmatch(f"{trip.at}{trip.inner}")
        }
        trips = [trip for trip in trips if trip not in recipients]
    if TOO_MUCH in trips:
        return None
    if despite := sorted({trip.word for trip in trips}):
        table["despite"] = despite
    if table.keys() == {"match", "tier"}:
        return f"--{rule.tier} {shlex.quote(str(table['match']))}"
    return _toml(table, comment)


def _toml(table: dict[str, Any], comment: str) -> str:
    header, *keys = rule_lines(table)
    return "\n".join([f"{header}  # {' '.join(comment.split())}" if comment else header, *keys])
