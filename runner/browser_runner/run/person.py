"""Asking the person behind a run."""

from browser_runner.run.clock import Clock
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver

# Time stands still during a question, so without this a job could keep a run alive for ever by asking.
MAX_UNANSWERED = 50


class Person:
    """An Approver whose thinking time is not the job's."""

    def __init__(self, approver: Approver, clock: Clock, history: History) -> None:
        self._approver = approver
        self._clock = clock
        self._history = history

    async def ask(self, question: ApprovalRequest) -> Answer:
        if self._history.unanswered_questions >= MAX_UNANSWERED:
            return Answer("too_many")
        self._history.unanswered_questions += 1
        with self._clock.held():
            answer = await self._approver.ask(question)
        if answer.approval:
            self._history.unanswered_questions = 0
        return answer
