"""`browser_ask_person`: a person drives the agent's page through the live view, while the agent's tools are locked."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from browser_runner.mcp.playwright_client import PlaywrightMcp
from browser_runner.mcp.questions import LINK_FIELD
from browser_runner.mcp.reply import CallRefused
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Event

if TYPE_CHECKING:
    from browser_runner.run.run import Run
    from browser_runner.run.view.state import Control

# Makes a run's live view reachable, and gives a link to it where the question should show one.
type OfferView = Callable[["Run"], AbstractAsyncContextManager[str | None]]

_WHY = "Do the step in the console's live view, then answer yes to hand the page back. Type no password there."
_NOT_DONE = {
    "denied": "The person declined",
    "expired": "Nobody handed the page back",
    "too_many": "Nobody can be asked",
}
# A question is put again, rather than left to expire, if there was input this recently.
_STILL_DRIVING = 60.0


async def take_over(run: "Run", playwright: PlaywrightMcp, offer_view: OfferView, reason: str) -> None:
    """Give a person the page, once every earlier call has ended. Raises CallRefused unless they hand it back."""
    await playwright.until_idle()
    async with offer_view(run) as link:
        answer = await _hand_over(run, reason, link)
    if answer.outcome != "approved":
        raise CallRefused(f"{_NOT_DONE[answer.outcome]}. Do not ask again: tell the user. The page may have changed.")


async def _hand_over(run: "Run", reason: str, link: str | None) -> Answer:
    from browser_runner.run.view.state import Control

    control = Control("takeover", "", lambda by: run.log.write(Event("", "takeover.start", "", details={"by": by})))
    fields = (("the agent says", reason), *([(LINK_FIELD, link)] if link else []))
    run.log.write(Event("", "takeover.request", ""))
    answer = None
    try:
        with run.view.handed_over(control):
            answer = await _ask(run, ApprovalRequest("takeover", "", "", _WHY, fields), control)
        return answer
    finally:
        if not run.log.ended:
            run.log.write(_end_event(answer, control))


async def _ask(run: "Run", question: ApprovalRequest, control: "Control") -> Answer:
    assert run.person
    while True:
        answer = await run.person.ask(question)
        is_driving = control.last_input_at is not None and time.monotonic() - control.last_input_at < _STILL_DRIVING
        if answer.outcome != "expired" or not is_driving:
            return answer


def _end_event(answer: Answer | None, control: "Control") -> Event:
    outcome, approval = (answer.outcome, answer.approval) if answer else ("withdrawn", None)
    details = {"outcome": outcome, "driven_by": control.drivers}
    return Event("", "takeover.end", "", "allowed" if outcome == "approved" else "denied", approval, details=details)
