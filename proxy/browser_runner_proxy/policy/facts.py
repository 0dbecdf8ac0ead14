"""All that a decision depends on besides the policy, the request and the count of each rule's uses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.rules import Rule, RuleIndex
from browser_runner_proxy.policy.sites import Site


@dataclass(frozen=True, slots=True)
class Background:
    """Tripwire words that every request of an app carries, such as its module's name. They say nothing there."""

    site: Site
    words: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"site": str(self.site), "words": list(self.words)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Background":
        return cls(Site.parse(data["site"]), tuple(data["words"]))


@dataclass(frozen=True)
class Taught:
    """What a person has taught by answering questions. A standing no is a `deny` rule."""

    rules: tuple[Rule, ...] = ()
    background: tuple[Background, ...] = ()

    @cached_property
    def index(self) -> RuleIndex:
        return RuleIndex(self.rules)

    def background_words(self, origin: Origin) -> set[str]:
        return {word for known in self.background if known.site.matches(origin) for word in known.words}


@dataclass(frozen=True, slots=True)
class Facts:
    """The defaults describe a run that has just begun, with nobody to ask."""

    taught: Taught = Taught()
    # Sites outside the policy that a person has allowed for this run. They get none of the login's secrets.
    approved_sites: frozenset[Origin] = frozenset()
    # Whether a page on any other site raises a question.
    can_ask: bool = False
    # The login was lent from a person's own browser.
    granted: bool = False
    # Only in a sandbox that no agent drives: what goes to these sites is the person's own doing.
    sign_in_sites: tuple[Site, ...] = ()

    # About this one request, from the code that holds the secrets.
    is_token_refresh: bool = False
    misplaced_stand_in: bool = False
