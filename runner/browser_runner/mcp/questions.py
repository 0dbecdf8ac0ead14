"""The run's open questions: how long a call waits for them, and when they go to the console."""

import asyncio
import math
import time
from dataclasses import dataclass, replace

from browser_runner.approvals.display import waiting_notice
from browser_runner.approvals.queue import Question, Reply
from browser_runner.terminal import say

LINK_FIELD = "live view"
# Seconds. Some clients cancel a call after 60, and until it returns the agent cannot tell the user anything.
LONGEST_HOLD = 12.0
TIME_FOR_A_FORM = 10.0

_TIME_FOR_A_BURST = 0.2
_LINK_IS_ELSEWHERE = "it opens in your browser; if not, `runner approvals` shows its link"


@dataclass(eq=False, slots=True)
class OpenQuestion:
    question: Question
    reply: asyncio.Future[Reply]
    offer_at: float
    offered: bool = False  # As a form.
    reported: bool = False  # As HELD, to the agent.
    console_at: float = 0.0  # When to stop counting on a form, and open the console.


class Questions:
    def __init__(self) -> None:
        self.open: list[OpenQuestion] = []
        self.client_has_forms = self.may_use_forms = False
        self.in_console = self.had_takeover = False
        self.calls_in_line = 0
        self._hold_until = 0.0

    @property
    def client_asks(self) -> bool:
        return self.client_has_forms and self.may_use_forms

    async def client(self, question: Question) -> Reply:
        """A client of the approval queue, which cancels it when the question is settled elsewhere."""
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        waiting = OpenQuestion(_without_link(question), reply, time.monotonic() + _TIME_FOR_A_BURST)
        self.had_takeover |= question.kind == "takeover"
        say(waiting_notice(question))
        if self.client_asks:  # Some clients declare forms and draw none.
            waiting.console_at = time.monotonic() + TIME_FOR_A_FORM
        self.open.append(waiting)
        try:
            return await waiting.reply
        finally:
            self.open.remove(waiting)

    def take_unoffered(self) -> list[OpenQuestion]:
        """The questions to put in forms now. A page's burst of requests is given a moment to make one list."""
        fresh = [waiting for waiting in self.open if self.client_asks and not waiting.offered]
        if fresh and all(waiting.question.listable for waiting in fresh) and time.monotonic() < fresh[0].offer_at:
            return []
        for waiting in fresh:
            waiting.offered = True
        return fresh

    def start_hold(self, seconds: float = LONGEST_HOLD) -> None:
        """Let the call that is under way wait this long for a person."""
        self._hold_until = time.monotonic() + seconds

    def hold_for_form(self) -> None:
        """The client has the call back, and returns it with the form: there is nobody to tell HELD."""
        self.start_hold(math.inf)

    @property
    def overdue(self) -> float:
        """Seconds since the call should have stopped waiting for a person."""
        return time.monotonic() - self._hold_until

    def are_worth_waiting_for(self, *, on_request: bool) -> bool:
        """A question that the agent has been told of holds up only a call that asks to wait."""
        is_news = not self.open or not all(waiting.reported for waiting in self.open)
        return self.overdue < 0 and not self.calls_in_line and (on_request or is_news)

    def need_console(self) -> bool:
        """A take-over opens the console by itself."""
        now = time.monotonic()
        return any(waiting.console_at <= now and waiting.question.kind != "takeover" for waiting in self.open)

    def report(self) -> tuple[str, ...]:
        """What to tell the agent while a question is open."""
        if not self.open:
            return ()
        for waiting in self.open:
            waiting.reported = True
        where = "in the page that has opened in their browser, or " if self.in_console else ""
        return (
            f"HELD: {len(self.open)} question(s) wait for a person, and you may not answer them. Tell the user to "
            f"answer {where}by running `runner approvals` in a terminal of their own. "
            "Then call browser_wait_for with no arguments, which waits for the outcome. Other tools work meanwhile.",
        )


def _without_link(question: Question) -> Question:
    """A take-over's link unlocks the console, where any run's question can be answered."""
    if question.kind != "takeover":
        return question
    fields = tuple((name, _LINK_IS_ELSEWHERE if name == LINK_FIELD else value) for name, value in question.fields)
    return replace(question, fields=fields)
