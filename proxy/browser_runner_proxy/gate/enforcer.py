"""The policy's decision, with what only a live run knows: counts so far, and what a person has answered."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from browser_runner_proxy.gate.history import History
from browser_runner_proxy.gate.questions import Questions
from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.interfaces import Answer, Approval, Approver
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Decision, Reason, Tier, Verdict
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import Site

_NOT_APPROVED = {
    "denied": (Reason.PERSON_DENIED, "a person said no"),
    "expired": (Reason.QUESTION_EXPIRED, "nobody answered in time"),
    "too_many": (Reason.TOO_MANY_QUESTIONS, "too many other questions were open"),
}


def refused(decision: Decision, reason: Reason, why: str) -> Decision:
    return replace(decision, verdict=Verdict.DENIED, reason=reason, why=why)


class PolicyEnforcer:
    def __init__(
        self,
        policy: Policy,
        is_token_refresh: Callable[[HttpRequest], bool],
        approver: Approver | None,
        *,
        writes_ask: bool,
        history: History,
        signs_in_at: Sequence[Site] = (),
    ) -> None:
        self._policy = policy
        self._is_token_refresh = is_token_refresh
        self._questions = Questions(approver, history) if approver else None
        self._writes_ask = writes_ask
        self._signs_in_at = signs_in_at
        self._used = history.rule_uses
        self._visits: dict[Origin, Policy] = {}

    def decide(self, request: Request) -> Decision:
        if any(site.matches(request.http.origin) for site in self._signs_in_at):
            return self._decide_for_a_person(request)
        decision = decide(self._visits.get(request.http.origin, self._policy), request, self._used)
        if decision.reason is Reason.SITE_NOT_ALLOWED:
            opens_page = request.is_navigation and request.method == "GET"
            return replace(decision, verdict=Verdict.ASK) if opens_page and self._questions else decision
        if decision.verdict is not Verdict.DENIED and self._is_token_refresh(request.http):
            why = "the gate renews the login's token"
            return replace(decision, verdict=Verdict.ALLOWED, tier=Tier.READ, reason=Reason.TOKEN_REFRESH, why=why)
        if self._writes_ask and decision.verdict is Verdict.ALLOWED and decision.tier is Tier.WRITE:
            why = "this login was lent from a person's own browser, so every write asks"
            return replace(decision, verdict=Verdict.ASK, tier=Tier.HIGH, reason=Reason.GRANTED_SESSION, why=why)
        if decision.verdict is Verdict.ALLOWED:
            self._used.update(decision.counted)
        return decision

    def _decide_for_a_person(self, request: Request) -> Decision:
        """In a sign-in's sandbox there is no agent, so what goes to one of its sites is the person's own doing."""
        decision = decide(self._policy.with_sites([Site.of(request.http.origin)]), request)
        if decision.verdict is Verdict.ASK or decision.reason is Reason.BEACON:
            return Decision(Verdict.ALLOWED, Tier.WRITE, Reason.SIGN_IN, why="a person is signing in")
        return decision

    async def ask(
        self, request: Request, decision: Decision, on_hold: Callable[[], None]
    ) -> tuple[Decision, Approval | None]:
        """Turn ASK into ALLOWED or DENIED."""
        if self._questions is None:
            why = f"{decision.why}; that needs a person's approval, and there is nobody to ask"
            return refused(decision, Reason.NOBODY_TO_ASK, why), None
        on_hold()
        if decision.reason is Reason.SITE_NOT_ALLOWED:
            return await self._ask_to_visit(self._questions, request, decision)
        answer, used = await self._questions.about_request(request, decision.why)
        if answer.outcome != "approved":
            return _not_approved(decision, answer), answer.approval
        if used:
            why = "an identical request was approved and sent just now, and an approval counts once"
            return refused(decision, Reason.ALREADY_SENT, why), answer.approval
        return replace(decision, verdict=Verdict.ALLOWED), answer.approval

    async def _ask_to_visit(
        self, questions: Questions, request: Request, decision: Decision
    ) -> tuple[Decision, Approval | None]:
        answer = await questions.about_site(request)
        if answer.outcome != "approved":
            return _not_approved(decision, answer), answer.approval
        # The injector still has the run's own policy, so it gives this site none of the login's secrets.
        origin = request.http.origin
        self._visits[origin] = self._policy.with_sites([Site.of(origin)])
        decision = self.decide(request)
        if decision.verdict is Verdict.ASK:
            return await self.ask(request, decision, lambda: None)
        if decision.verdict is Verdict.ALLOWED:
            decision = replace(decision, reason=Reason.SITE_APPROVED, why="a person allowed the site for this run")
        return decision, answer.approval


def _not_approved(decision: Decision, answer: Answer) -> Decision:
    reason, why = _NOT_APPROVED[answer.outcome]
    return refused(decision, reason, f"{decision.why}; {why}")
