"""An OAuth grant: the tokens that one sign-in gave, and the state of their refresh."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from browser_runner_proxy.secrets.login import OriginStorage
from browser_runner_proxy.secrets.oauth.find_tokens import Place, Token, stored_tokens

REFRESH = "refresh"
# The name of the grant whose refresh token is a cookie of the token endpoint.
COOKIE_GRANT = "refresh cookie"


@dataclass(frozen=True, slots=True)
class Reply:
    """A token endpoint's answer, kept for the next run that asks. `life` is 0 if the answer did not give one."""

    status: int
    headers: list[list[str]] = field(repr=False)
    body: str = field(repr=False)
    asked_at: float
    life: float


@dataclass(frozen=True, slots=True)
class Grant:
    """`tokens` are by role. `replies` are by the scope that was asked for, in the order first asked.

    `pending` is set before a refresh is sent, and cleared when its answer is stored. If it is set while nobody
    holds the refresh lock, that answer was lost, and the refresh token may have been spent.
    """

    tokens: Mapping[str, str] = field(default_factory=dict, repr=False)
    endpoint: str | None = None
    replies: Mapping[str, Reply] = field(default_factory=dict, repr=False)
    pending: bool = False
    rotates: bool = True

    def role_for(self, role: str, scope: str) -> str:
        """One refresh token can fetch access tokens for several scopes, and those must not replace each other."""
        return role if role == REFRESH or scope == next(iter(self.replies), scope) else f"{role} for {scope}"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Grant":
        return cls(**{**data, "replies": {scope: Reply(**reply) for scope, reply in data["replies"].items()}})


def stored_grants(origins: Iterable[OriginStorage]) -> dict[str, Grant]:
    """The grants in a login's storage. Each is named for its place, which is the same after a new sign-in."""
    by_value: dict[str, Token] = {}
    for token in (token for storage in origins for token in stored_tokens(storage)):
        if token.value not in by_value or (token.role == REFRESH != by_value[token.value].role):
            by_value[token.value] = token
    loose = [token for token in by_value.values() if token.role != REFRESH]
    grants = {}
    for refresh in (token for token in by_value.values() if token.role == REFRESH):
        tokens = {REFRESH: refresh.value}
        for role, found_as in (("access", "access"), ("access", "other"), ("id", "id")):
            if role not in tokens and (partner := _nearest(refresh, [t for t in loose if t.role == found_as])):
                tokens[role] = partner.value
                loose.remove(partner)
        grants[json.dumps(refresh.place)] = Grant(tokens)
    return grants | {json.dumps(token.place): Grant({"access": token.value}) for token in loose}


def _nearest(refresh: Token, candidates: list[Token]) -> Token | None:
    """The one token that is stored closest to the refresh token, in the same origin."""
    shared = [_shared_start(token.place, refresh.place) for token in candidates]
    best = max(shared, default=0)
    return candidates[shared.index(best)] if best > len(refresh.place[0]) and shared.count(best) == 1 else None


def _shared_start(one: Place, other: Place) -> int:
    """Counted in characters: libraries keep the tokens of one grant under names with a common prefix."""
    pairs = zip("\0".join(one), "\0".join(other), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
