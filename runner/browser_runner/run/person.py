"""The person behind a run: asking them, and what they have told it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from browser_runner.approvals.approver import Client, QueueApprover, Whose
from browser_runner.approvals.lasting import LastingRules
from browser_runner.audit.masking import mask_url
from browser_runner.errors import RunnerError
from browser_runner.run.clock import Clock
from browser_runner.run.login import PlannedLogin
from browser_runner.run.plan import Plan
from browser_runner.store.database import Store
from browser_runner.store.taught_rules import TaughtRule, WriteScope
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver, AuditLog, Event, RuleTable
from browser_runner_proxy.policy.facts import Facts, Taught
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
    approver = QueueApprover(
        *(store, run_id, plan.actor, plan.task, plan.account, plan.approval_timeout, clients),
        needs_terminal=plan.needs_terminal,
        whose=partial(_whose, plan),
    )
    return Person(approver, clock, plan.history, log)


def _whose(plan: Plan, question: ApprovalRequest) -> Whose:
    """The login that a question is about, and which others the run has read, since their data may be in it."""
    login, account = plan.login, plan.account
    if len(plan.logins) > 1 and question.kind == "request":
        login = plan.login_at(parse_url(question.url)[0])
        others = sorted(plan.history.sessions_read - {login.session})
        account = (
            f"{login.account}; the run has {f'also read session {", ".join(others)}' if others else 'read no other'}"
        )
    scope = _write_scope(plan, login)
    return Whose(account, login.session, scope.policy if scope else None)


class RunFacts:
    """The inputs of `decide` that come from outside the gate: the sessions' lasting rules, and a sign-in's sites.

    If the rules cannot be read, `on_failure` is told, and the request that needed them is not decided.
    """

    def __init__(self, plan: Plan, store: Store, log: AuditLog, on_failure: Callable[[RunnerError], None]) -> None:
        self._log = log
        self._on_failure = on_failure
        self._lasting = []
        for login in plan.logins:
            if login.session:
                others = [site for each in plan.logins if each is not login for site in each.sites]
                self._lasting.append(
                    LastingRules(store, login.session, _write_scope(plan, login), self._log_rules, others)
                )
        self._loaded: list[Taught] = []
        self._facts = Facts(granted=plan.granted, sign_in_sites=plan.signs_in_at)

    def current(self) -> Facts:
        try:
            loaded = [lasting.current() for lasting in self._lasting]
        except RunnerError as error:
            self._on_failure(error)
            raise
        if list(map(id, loaded)) != list(map(id, self._loaded)):
            rules = tuple(rule for each in loaded for rule in each.rules)
            background = tuple(words for each in loaded for words in each.background)
            self._loaded, self._facts = loaded, replace(self._facts, taught=Taught(rules, background))
        return self._facts

    def add_sign_in_site(self, site: Site) -> None:
        self._facts = replace(self._facts, sign_in_sites=(*self._facts.sign_in_sites, site))

    def _log_rules(self, rules: Sequence[TaughtRule]) -> None:
        details = {"numbers": [rule.number for rule in rules], "rules": [_masked(rule.table) for rule in rules]}
        self._log.write(Event("", "rules.loaded", "", details=details))


def _write_scope(plan: Plan, login: PlannedLogin) -> WriteScope | None:
    """Only a stored session keeps taught writes, and none applies to a login that was lent."""
    has_none = login.session is None or plan.granted
    return None if has_none else WriteScope(policy_digest(plan.policy), plan.actor)


def _masked(rule: RuleTable) -> RuleTable:
    """A rule as the log may hold it: its path can have a token in it."""
    if "match" not in rule:
        return rule
    methods, _, place = rule["match"].partition(" ")
    return {**rule, "match": f"{methods} {mask_url(place)}"}
