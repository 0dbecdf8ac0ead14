"""A decision is a value. Its reason is a code that the audit log, the 403 page and the tests share."""

from dataclasses import dataclass
from enum import StrEnum

from browser_runner_proxy.policy.rules import Rule, Tier
from browser_runner_proxy.policy.tripwires.trip import Trip

__all__ = ["Decision", "Reason", "Tier", "Verdict"]


class Verdict(StrEnum):
    ALLOWED = "allowed"
    DENIED = "denied"
    ASK = "ask"


class Reason(StrEnum):
    # From `decide`.
    RULE = "rule"
    SAFE_METHOD = "safe_method"
    ASSETS = "assets"
    TUNNEL = "tunnel"
    NO_RULE = "no_rule"
    CANNOT_TELL = "cannot_tell"
    OVER_MAX = "over_max"
    TRIPWIRE = "tripwire"
    BEACON = "beacon"
    SITE_NOT_ALLOWED = "site_not_allowed"
    ASSETS_READ_ONLY = "assets_read_only"
    TUNNEL_ONLY = "tunnel_only"
    PRIVATE_ADDRESS = "private_address"
    FORBIDDEN_ADDRESS = "forbidden_address"
    MESSAGE_NOT_ADMITTED = "message_not_admitted"
    PLANNED = "planned"
    NOT_PLANNED = "not_planned"
    GRAPHQL_QUERY = "graphql_query"
    PREFETCH = "prefetch"
    TAUGHT = "taught"
    STANDING_NO = "standing_no"
    MISPLACED_STAND_IN = "misplaced_stand_in"
    TOKEN_REFRESH = "token_refresh"
    SITE_APPROVED = "site_approved"
    GRANTED_SESSION = "granted_session"
    SIGN_IN = "sign_in"

    # From the gate.
    HOST_MISMATCH = "host_mismatch"
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    NOBODY_TO_ASK = "nobody_to_ask"
    PERSON_DENIED = "person_denied"
    QUESTION_EXPIRED = "question_expired"
    QUESTION_WITHDRAWN = "question_withdrawn"
    TOO_MANY_QUESTIONS = "too_many_questions"
    ALREADY_SENT = "already_sent"
    STOPPED = "stopped"


@dataclass(frozen=True, slots=True)
class Decision:
    """`why` is a phrase for people, made of the policy's words and ours: it quotes nothing from the request.

    `credentials` says whether secrets may go with the request. `counted` holds each `read` or `write` rule that
    matched, once for every use: add these to the run's count when the request goes. `trips` are the tripwires that
    hold it, and `near` is the rule that nearly let it through.
    """

    verdict: Verdict
    tier: Tier
    reason: Reason
    rule: Rule | None = None
    why: str = ""
    credentials: bool = True
    counted: tuple[Rule, ...] = ()
    trips: tuple[Trip, ...] = ()
    near: Rule | None = None

    @classmethod
    def refusal(cls, reason: Reason, why: str, rule: Rule | None = None) -> "Decision":
        return cls(Verdict.DENIED, Tier.DENY, reason, rule, why, credentials=False)
