"""Gathers the facts of a live run for `decide`, and turns a person's answers into more of them."""

from collections.abc import Callable
from dataclasses import replace

from browser_runner_proxy.gate.history import History
from browser_runner_proxy.gate.questions import HeldRequests, Turn
from browser_runner_proxy.interfaces import Answer, Approval, Approver
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Decision, Reason, Verdict
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.teaching import Offer, make_offer
from browser_runner_proxy.secrets.injectors import Injectors

_NOT_APPROVED = {
    "denied": (Reason.PERSON_DENIED, "a person said no"),
    "expired": (Reason.QUESTION_EXPIRED, "nobody answered in time"),
    "too_many": (Reason.TOO_MANY_QUESTIONS, "too many other questions were open"),
}


def refused(decision: Decision, reason: Reason, why: str) -> Decision:
    return replace(decision, verdict=Verdict.DENIED, reason=reason, why=why)


class PolicyEnforcer:
    """`facts` gives what the run's owner knows, such as the session's lasting rules. It is asked for each request."""

    def __init__(
        self,
        policy: Policy,
        injectors: Injectors,
        approver: Approver | None,
        history: History,
        facts: Callable[[], Facts],
    ) -> None:
        self._policy = policy
        self._injectors = injectors
        self._held = HeldRequests(approver, history, self._offer) if approver else None
        self._history = history
        self._given_facts = facts
        self._sources: object = None
        self._facts = Facts()

    def decide(self, request: Request) -> Decision:
        """Decide, and count an allowed request against its rules' `max`."""
        if self._held:
            self._held.burst.extend()
        decision = self._judge(request)
        if decision.verdict is Verdict.ALLOWED:
            self._history.rule_uses.update(decision.counted)
        return decision

    async def ask(
        self, request: Request, decision: Decision, on_hold: Callable[[], None]
    ) -> tuple[Decision, Approval | None]:
        """Turn ASK into ALLOWED or DENIED. That can take several questions: one for the site, one for the request."""
        if self._held is None:
            why = f"{decision.why}; that needs a person's approval, and there is nobody to ask"
            return refused(decision, Reason.NOBODY_TO_ASK, why), None
        on_hold()
        answer: Answer | None = None
        while decision.verdict is Verdict.ASK:
            if decision.reason is Reason.SITE_NOT_ALLOWED:
                answer, turn = await self._held.about_site(request), Turn.NOT_SHOWN
            else:
                answer, turn = await self._held.about_request(request, decision, self._settled_by_rule(request))
            decision = self._after(answer, turn, request, decision)
        return decision, answer.approval if answer else None

    def close(self) -> None:
        """Withdraw the questions on which no request waits."""
        if self._held:
            self._held.close()

    def _after(self, answer: Answer | None, turn: Turn, request: Request, asked: Decision) -> Decision:
        """The decision for one of the requests that were held on a question. ASK means that it needs its own."""
        if answer and answer.outcome != "approved":
            if answer.rule and (standing := self._judge(request)).verdict is Verdict.DENIED:
                return standing
            reason, why = _NOT_APPROVED[answer.outcome]
            return refused(asked, reason, f"{asked.why}; {why}")
        decision = self.decide(request)
        if answer is None or answer.rule or decision.verdict is not Verdict.ASK:
            return decision
        if turn is Turn.SHOWN:
            return replace(asked, verdict=Verdict.ALLOWED)
        if turn is Turn.COPY:
            why = "an identical request was approved and sent just now, and an approval counts once"
            return refused(asked, Reason.ALREADY_SENT, why)
        return decision

    def _settled_by_rule(self, request: Request) -> Callable[[], bool]:
        """A check of whether a rule that was taught meanwhile, in any run of the session, decides a held request."""
        seen = None

        def is_settled() -> bool:
            nonlocal seen
            is_new, seen = seen is not (facts := self._run_facts()), facts
            return is_new and self._judge(request).verdict is not Verdict.ASK

        return is_settled

    def _judge(self, request: Request) -> Decision:
        facts = self._run_facts()
        if self._injectors.is_token_refresh(request.http):
            facts = replace(facts, is_token_refresh=True)
        elif self._injectors.has_misplaced_stand_in(request.http):
            facts = replace(facts, misplaced_stand_in=True)
        return decide(self._policy, request, self._history.rule_uses, facts)

    def _offer(self, request: Request) -> Offer:
        """It may run in a thread, so it takes the facts that the request was decided with."""
        return make_offer(self._policy, request, self._history.rule_uses.copy(), self._facts)

    def _run_facts(self) -> Facts:
        """The same object for as long as nothing changes, since it holds an index of the taught rules."""
        given, history = self._given_facts(), self._history
        if self._sources != (sources := (given, history.taught_rules, history.approved_sites)):
            self._sources = sources
            self._facts = replace(
                given,
                taught=replace(given.taught, rules=given.taught.rules + history.taught_rules),
                approved_sites=history.approved_sites,
                can_ask=self._held is not None,
            )
        return self._facts
