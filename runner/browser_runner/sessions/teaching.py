"""Teaching by showing: what an app sent while a person only looked around is offered as `read` rules."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from browser_runner_proxy.policy.facts import Background, Facts, Taught
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.schema import rule_to_table
from browser_runner_proxy.policy.teaching import Offer, find_background, offers_for
from browser_runner_proxy.secrets.learning import Observation
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import Snapshot


@dataclass(frozen=True, slots=True)
class Lesson:
    """`reads` can be taught, and `still_asking` cannot. `background` has words that are not known for the app yet."""

    reads: Sequence[Offer]
    background: Sequence[Background]
    still_asking: Sequence[Offer]

    def tables(self, left_out: Collection[int] = ()) -> list[Mapping[str, Any]]:
        """What to store. The reads are numbered from 1, and the background after them."""
        tables = [rule_to_table(offer.rule(Tier.READ, always=True)) for offer in self.reads]
        tables += [{"background": each.to_json()} for each in self.background]
        return [table for number, table in enumerate(tables, 1) if number not in left_out]


def find_lesson(login: Login, observations: Sequence[Observation], known: Taught) -> Lesson:
    """What a run on this login, with no policy of its own, would still ask about among these requests."""
    # The gate makes a refresh itself, and a rule for it would let a job's own requests through to the endpoint.
    endpoints = {each.url for each in Snapshot.first(login).token_endpoints}
    messages: dict[Request, Sequence[bytes]] = {}
    for each in observations:
        if login.covers(each.request.origin) and each.request.url.partition("?")[0] not in endpoints:
            with suppress(ValueError):  # The gate refuses what it cannot parse, whatever the rules.
                messages[Request.parse(each.request)] = each.messages
    background = [each for each in find_background(messages) if each not in known.background]
    facts = Facts(taught=replace(known, background=(*known.background, *background)))
    offers = offers_for(Policy(allow=login.sites), messages, facts, messages)
    return Lesson(
        reads=[offer for offer in offers if not offer.why_not(Tier.READ, always=True)],
        background=background,
        still_asking=[offer for offer in offers if offer.why_not(Tier.READ, always=True)],
    )
