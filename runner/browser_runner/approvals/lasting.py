"""A session's lasting rules, as `decide` takes them."""

from collections.abc import Callable, Sequence

from browser_runner.store import taught_rules
from browser_runner.store.database import Store
from browser_runner.store.taught_rules import TaughtRule, WriteScope
from browser_runner_proxy.policy.facts import Background, Taught
from browser_runner_proxy.policy.schema import rule_from_table


class LastingRules:
    """The rules that apply to a run with this `scope`. `on_change` is told of them whenever they differ."""

    def __init__(
        self,
        store: Store,
        session: str,
        scope: WriteScope | None,
        on_change: Callable[[Sequence[TaughtRule]], None] = lambda rules: None,
    ) -> None:
        self._store = store
        self._session = session
        self._scope = scope
        self._on_change = on_change
        self._revision: bytes | None = None
        self._rules: list[TaughtRule] = []
        self._taught = Taught()

    def current(self) -> Taught:
        """What is stored now. It is the same object for as long as that stays the same."""
        if (revision := taught_rules.revision(self._store, self._session)) != self._revision:
            rules = [rule for rule in taught_rules.read(self._store, self._session) if rule.applies_to(self._scope)]
            if rules != self._rules:
                self._on_change(rules)
                self._rules, self._taught = rules, _parse(rules)
            self._revision = revision
        return self._taught


def _parse(rules: Sequence[TaughtRule]) -> Taught:
    tables = [dict(rule.table) for rule in rules]
    return Taught(
        tuple(rule_from_table(table) for table in tables if "background" not in table),
        tuple(Background.from_json(table["background"]) for table in tables if "background" in table),
    )
