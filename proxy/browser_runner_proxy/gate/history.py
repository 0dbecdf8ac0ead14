"""What a gate remembers. It can outlive one sandbox, so that an agent gains nothing by asking for a fresh one."""

from collections import Counter
from dataclasses import dataclass, field

from browser_runner_proxy.gate.assets import AssetsBudget
from browser_runner_proxy.http import Origin
from browser_runner_proxy.interfaces import Answer
from browser_runner_proxy.policy.rules import Rule


@dataclass(slots=True)
class History:
    rule_uses: Counter[Rule] = field(default_factory=Counter)
    # Those that last for this run only.
    taught_rules: tuple[Rule, ...] = ()
    approved_sites: frozenset[Origin] = frozenset()
    denied_sites: dict[Origin, Answer] = field(default_factory=dict)
    # Their fingerprints.
    approved_requests: set[bytes] = field(default_factory=set)
    assets_budget: AssetsBudget = field(default_factory=AssetsBudget)
    # The names of the sessions whose sites have been read.
    sessions_read: set[str] = field(default_factory=set)
    unanswered_questions: int = 0
