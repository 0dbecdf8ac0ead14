"""The person behind a run: asking them, and waiting for them to sign in again."""

import asyncio
import time

from browser_runner.run.clock import Clock
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver
from browser_runner_proxy.secrets.store import LoginEnded, LoginStore
from browser_runner_proxy.transport.streams import first_of

# Time stands still during a question, so without this a job could keep a run alive for ever by asking.
MAX_UNANSWERED = 50
_POLL = 0.1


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


class SignIn:
    """A run never signs itself in. It waits for a person to do so in a clean browser, or ends."""

    def __init__(self, session: str | None, login: LoginStore | None, person: Approver | None) -> None:
        self._session = session
        self._login = login
        self._person = person
        self._known = self._current()
        self._renewed_at = 0.0
        self._asking = asyncio.Lock()

    async def wait(self, since: float) -> None:
        """Return once there is a sign-in that a request made at `since` did not have. Raises LoginEnded."""
        async with self._asking:
            while self._renewed_at < since and not self._notice_renewal():
                if self._session is None or self._login is None:
                    raise LoginEnded("the site has signed this login out. Sign in again, and give the new login.")
                site = str(self._login.read().login.sites[0])
                advice = f"Sign in again: runner session login {self._session} URL"
                signed_out = f"the site has signed session {self._session} out. {advice}"
                if self._person is None:
                    raise LoginEnded(signed_out)
                question = ApprovalRequest(
                    "sign-in", "", site, f"{signed_out}. The run then goes on by itself; no ends it."
                )
                answer = await first_of(self._person.ask(question), self._until_renewed())
                if answer and answer.outcome != "approved":
                    raise LoginEnded(signed_out)

    async def _until_renewed(self) -> Answer | None:
        while not self._notice_renewal():
            await asyncio.sleep(_POLL)
        return None

    def _notice_renewal(self) -> bool:
        known, self._known = self._known, self._current()
        if known != self._known:
            self._renewed_at = time.monotonic()
        return known != self._known

    def _current(self) -> str | None:
        return self._login.read().version.sign_in if self._login else None
