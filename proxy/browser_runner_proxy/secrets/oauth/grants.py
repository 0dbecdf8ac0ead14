"""An OAuth grant: the tokens that one sign-in gave, and the state of their refresh."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from browser_runner_proxy.secrets.values.classify import Value, Why
from browser_runner_proxy.secrets.values.guesses import role_of

REFRESH = "refresh"
# The name of the grant whose refresh token is a cookie of the token endpoint.
COOKIE_GRANT = "refresh cookie"
# The name of a grant starts with this if its token was found in an answer that was not known to hold one.
FOUND_GRANT = "found "


@dataclass(frozen=True, slots=True)
class KeptReply:
    """A token endpoint's answer, kept for the next run that asks. `life` is 0 if the answer did not give one."""

    status: int
    headers: list[list[str]] = field(repr=False)
    body: str = field(repr=False)
    asked_at: float
    life: float


@dataclass(frozen=True, slots=True)
class Grant:
    """`tokens` are by role, and `replies` by the scope that was asked for.

    `scope` is the one whose tokens replace those that were stored at sign-in, once a refresh has shown which it is.
    `pending` is set before a refresh is sent, and cleared when its answer is stored. If it is set while nobody
    holds the refresh lock, that answer was lost, and the refresh token may have been spent.
    """

    tokens: Mapping[str, str] = field(default_factory=dict, repr=False)
    endpoint: str | None = None
    replies: Mapping[str, KeptReply] = field(default_factory=dict, repr=False)
    pending: bool = False
    rotates: bool = True
    scope: str | None = None

    def role_for(self, role: str, scope: str) -> str:
        """One refresh token can fetch access tokens for several scopes, and those must not replace each other."""
        return role if role == REFRESH or scope == self.scope else f"{role} for {scope}"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Grant":
        """In format 1, the grant's own scope is the first that was asked for."""
        replies = {scope: KeptReply(**reply) for scope, reply in data["replies"].items()}
        return cls(**{"scope": next(iter(replies), None), **data, "replies": replies})


def role_in_grant(value: Value) -> str | None:
    if value.why is Why.OPAQUE:
        return None
    return role_of(value.leaf.label) or ("other" if value.why is Why.JWT else None)


def is_token(value: Value) -> bool:
    """A token that the operator made readable still belongs to its grant, and is renewed with it."""
    return value.shielded or (value.why is Why.READABLE and role_in_grant(value) is not None)


def grants_in(values: Iterable[Value]) -> dict[str, Grant]:
    """The grants that stored values make up. Each is named for its path, which is the same after a new sign-in."""
    by_text: dict[str, Value] = {}
    for value in filter(is_token, values):
        known = by_text.setdefault(value.leaf.text, value)
        if role_in_grant(value) == REFRESH != role_in_grant(known) or value.is_credential > known.is_credential:
            by_text[value.leaf.text] = value
    by_role: dict[str | None, list[Value]] = {}
    for value in by_text.values():
        by_role.setdefault(role_in_grant(value), []).append(value)
    grants = {}
    for refresh in by_role.pop(REFRESH, ()):
        tokens = {REFRESH: refresh.leaf.text}
        for role, found_as in (("access", "access"), ("access", "other"), ("id", "id")):
            if role not in tokens and (partner := _nearest(refresh, by_role.get(found_as, []))):
                tokens[role] = partner.leaf.text
                by_role[found_as].remove(partner)
        grants[json.dumps(refresh.leaf.path)] = Grant(tokens)
    loose = (value.leaf for values in by_role.values() for value in values)
    return grants | {json.dumps(leaf.path): Grant({"access": leaf.text}) for leaf in loose}


def _nearest(refresh: Value, candidates: list[Value]) -> Value | None:
    """The one token that is stored closest to the refresh token, in the same origin.

    Counted in characters: libraries keep the tokens of one grant under names with a common prefix.
    """
    # A job can write what it likes into an item that the operator made readable, such as `theme`.
    candidates = [v for v in candidates if v.shielded or v.leaf.item == refresh.leaf.item or role_of(v.leaf.path[2])]
    path = "\0".join(refresh.leaf.path)
    pairs = (zip(path, "\0".join(value.leaf.path), strict=False) for value in candidates)
    shared = [sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], each)) for each in pairs]
    best = max(shared, default=0)
    return candidates[shared.index(best)] if best > len(refresh.leaf.path[0]) and shared.count(best) == 1 else None
