"""What a run does when its login has ended."""

import asyncio
import time

from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Approver
from browser_runner_proxy.secrets.store import LoginEnded, LoginStore
from browser_runner_proxy.transport.streams import first_of

_POLL = 0.1


class SignInWaiter:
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
