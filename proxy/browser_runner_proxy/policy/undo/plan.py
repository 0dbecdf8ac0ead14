"""What the gate lets through during `runner undo`: the plan that a person has read and agreed to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from browser_runner_proxy.policy.globs import Match
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule
from browser_runner_proxy.policy.tripwires.waivers import standing_trips

# A request's methods, URL and body.
type Exact = tuple[tuple[str, ...], str, bytes]

# Nothing in it can end a field of a form, a query or JSON.
_TOKEN = r"[\w%+/=.:~$|-]{1,2048}"


def exactly(request: Request) -> Exact:
    return request.methods, request.http.url, request.http.body


@dataclass(frozen=True, slots=True)
class UndoPlan:
    """Either `requests`, and then nothing else goes, or the rules for what a job `sends`, beside the policy's own.

    Where `placeholder` stands in a request, an anti-CSRF token may.
    """

    requests: Mapping[Exact, Rule] = field(default_factory=dict, repr=False)
    placeholder: str = ""
    sends: tuple[Rule, ...] = ()

    def rules_for(self, request: Request) -> list[Rule]:
        if rule := self.requests.get(exactly(request)):
            return [rule]
        with_token = [rule for planned, rule in self.requests.items() if self.fits(planned, request)]
        return with_token + [rule for rule in self.sends if _covers(rule, request)]

    def fits(self, planned: Exact, request: Request) -> bool:
        methods, url, body = planned
        pairs = ((url, request.http.url), (body.decode("latin-1"), request.http.body.decode("latin-1")))
        return methods == request.methods and all(self._is_filled_in(*pair) for pair in pairs)

    def _is_filled_in(self, planned: str, sent: str) -> bool:
        if not self.placeholder or self.placeholder not in planned:
            return planned == sent
        before, _, after = planned.partition(self.placeholder)
        token = sent[len(before) : len(sent) - len(after)]
        return sent == before + token + after and re.fullmatch(_TOKEN, token, re.ASCII) is not None


def _covers(rule: Rule, request: Request) -> bool:
    """The person saw the rule and not the request, so a tripwire that the rule does not spell out still counts."""
    steps = [rule.match_step(method, root) for method in request.methods for root in request.roots or [None]]
    return min(rule.match_request(request), *steps) is Match.YES and not standing_trips(request, [rule])
