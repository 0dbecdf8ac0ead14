"""The person behind a run: asking them, and what they have told it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from browser_runner.approvals.approver import Client, QueueApprover
from browser_runner.approvals.lasting import LastingRules
from browser_runner.audit.masking import mask_url
from browser_runner.errors import RunnerError
from browser_runner.run.clock import Clock
from browser_runner.run.plan import Plan
from browser_runner.store.database import Store
from browser_runner.store.taught_rules import TaughtRule, WriteScope
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver, AuditLog, Event, RuleTable
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.schema import policy_digest
from browser_runner_proxy.policy.sites import Site, parse_url

# Time stands still during a question, so without this a job could keep a run alive for ever by asking.
MAX_UNANSWERED = 50


class Person:
    """An Approver that stops the run's clock while it waits, and logs each rule that is taught."""

    def __init__(self, approver: Approver, clock: Clock, history: History, log: AuditLog) -> None:
        self._approver = approver
        self._clock = clock
        self._history = history
        self._log = log

    async def ask(self, question: ApprovalRequest) -> Answer:
        if self._history.unanswered_questions >= MAX_UNANSWERED:
            return Answer("too_many")
        self._history.unanswered_questions += 1
        with self._clock.held():
            answer = await self._approver.ask(question)
        if answer.approval:
            self._history.unanswered_questions = 0
        if answer.rule:
            origin, path = parse_url(question.url)
            details = {"like": answer.like, "rule": _masked(answer.rule)}
            self._log.write(Event(origin.site, "rule.taught", path, human_approval=answer.approval, details=details))
        return answer


def find_person(
    plan: Plan, store: Store, run_id: str, clock: Clock, log: AuditLog, clients: Sequence[Client]
) -> Person | None:
    """None if the run has nobody to ask."""
    if plan.approvals == "deny":
        return None
    scope = _write_scope(plan)
    approver = QueueApprover(
        *(store, run_id, plan.actor, plan.task, plan.login.account, plan.approval_timeout, clients),
        needs_terminal=plan.needs_terminal,
        session=plan.login.session,
        policy=scope.policy if scope else None,
    )
    return Person(approver, clock, plan.history, log)


class RunFacts:
    """The inputs of `decide` that come from outside the gate: the session's lasting rules, and a sign-in's sites.

    If the rules cannot be read, `on_failure` is told, and the request that needed them is not decided.
    """

    def __init__(self, plan: Plan, store: Store, log: AuditLog, on_failure: Callable[[RunnerError], None]) -> None:
        session = plan.login.session
        self._log = log
        self._on_failure = on_failure
        self._lasting = LastingRules(store, session, _write_scope(plan), self._log_rules) if session else None
        self._facts = Facts(granted=plan.login.granted, sign_in_sites=plan.signs_in_at)

    def current(self) -> Facts:
        try:
            if self._lasting and (taught := self._lasting.current()) is not self._facts.taught:
                self._facts = replace(self._facts, taught=taught)
        except RunnerError as error:
            self._on_failure(error)
            raise
        return self._facts

    def add_sign_in_site(self, site: Site) -> None:
        self._facts = replace(self._facts, sign_in_sites=(*self._facts.sign_in_sites, site))

    def _log_rules(self, rules: Sequence[TaughtRule]) -> None:
        details = {"numbers": [rule.number for rule in rules], "rules": [_masked(rule.table) for rule in rules]}
        self._log.write(Event("", "rules.loaded", "", details=details))


def _write_scope(plan: Plan) -> WriteScope | None:
    """Only a stored session keeps taught writes, and none applies to a login that was lent."""
    has_none = plan.login.session is None or plan.login.granted
    return None if has_none else WriteScope(policy_digest(plan.policy), plan.actor)


def _masked(rule: RuleTable) -> RuleTable:
    """A rule as the log may hold it: its path can have a token in it."""
    if "match" not in rule:
        return rule
    methods, _, place = rule["match"].partition(" ")
    return {**rule, "match": f"{methods} {mask_url(place)}"}
