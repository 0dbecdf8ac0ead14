"""A session's lasting rules, as `decide` takes them."""

from collections.abc import Callable, Sequence

from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner.store.taught_rules import TaughtRule, WriteScope
from browser_runner_proxy.policy.facts import Background, Taught
from browser_runner_proxy.policy.schema import rule_from_table
from browser_runner_proxy.policy.sites import Site


class LastingRules:
    """The rules that apply to a run with this `scope`. `on_change` is told of them whenever they differ.

    A rule that lets a request through is left out if it is for one of `other_sites`, which are other logins'.
    """

    def __init__(
        self,
        store: Store,
        session: str,
        scope: WriteScope | None,
        on_change: Callable[[Sequence[TaughtRule]], None] = lambda rules: None,
        other_sites: Sequence[Site] = (),
    ) -> None:
        self._store = store
        self._session = session
        self._scope = scope
        self._on_change = on_change
        self._other_sites = other_sites
        self._revision: bytes | None = None
        self._rules: list[TaughtRule] = []
        self._taught = Taught()

    def current(self) -> Taught:
        """What is stored now. It is the same object for as long as that stays the same."""
        if (revision := taught_rules.revision(self._store, self._session)) != self._revision:
            rules = [rule for rule in taught_rules.read(self._store, self._session) if rule.applies_to(self._scope)]
            if rules != self._rules:
                self._on_change(rules)
                self._rules, self._taught = rules, _parse(rules, self._other_sites)
            self._revision = revision
        return self._taught


def _parse(rules: Sequence[TaughtRule], other_sites: Sequence[Site]) -> Taught:
    tables = [dict(rule.table) for rule in rules]
    parsed = (rule_from_table(table) for table in tables if "background" not in table)
    return Taught(
        tuple(rule for rule in parsed if not (rule.tier.lets_through and any(map(rule.site.overlaps, other_sites)))),
        tuple(Background.from_json(table["background"]) for table in tables if "background" in table),
    )
