"""`browser_ask_person`: a person drives the agent's page through the live view, while the agent's tools are locked."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from browser_runner.mcp.arguments import Arguments
from browser_runner.mcp.browser import Browser, HostTool
from browser_runner.mcp.questions import LINK_FIELD
from browser_runner.mcp.reply import Outcome, Refusal
from browser_runner.mcp.tools import Tool, text
from browser_runner.run.plan import Plan
from browser_runner_proxy.interfaces import Answer, ApprovalRequest, Event

if TYPE_CHECKING:
    from browser_runner.run.run import Run
    from browser_runner.run.view.view import Control

# Makes a run's live view reachable, and gives a link to it where the question should show one.
type OfferView = Callable[["Run"], AbstractAsyncContextManager[str | None]]


class Console(Protocol):
    """For a transport that has no service, and so brings its own."""

    def note_start(self, run: "Run") -> None: ...

    def offer_view(self, run: "Run") -> AbstractAsyncContextManager[str]: ...

    async def aclose(self) -> None: ...


TOOL = Tool(
    "browser_ask_person",
    "Ask a person to do a step on the current page that only they can, such as a CAPTCHA or a confirmation, and wait "
    "until they hand it back. Not for signing in: the gate asks for that by itself.",
    {"reason": text("What the person should do, in a sentence") | {"minLength": 1, "maxLength": 500}},
    ("reason",),
    acts=False,
)

_LOCKED = "A person has this page. Wait for browser_ask_person to return."
_WHY = "Do the step in the console's live view, then answer yes to hand the page back. Type no password there."
_NOT_DONE = {
    "denied": "The person declined",
    "expired": "Nobody handed the page back",
    "too_many": "Nobody can be asked",
}
# A question is put again, rather than left to expire, if there was input this recently.
_STILL_DRIVING = 60.0


def takeover_tools(plan: Plan, offer_view: OfferView) -> list[HostTool]:
    """None where there is nobody to ask."""

    async def handle(browser: Browser, arguments: Arguments) -> Outcome:
        session = await browser.session()
        await session.until_idle()
        async with offer_view(session.run) as link:
            answer = await _hand_over(session.run, arguments["reason"], link)
        if answer.outcome != "approved":
            raise Refusal(f"{_NOT_DONE[answer.outcome]}. Do not ask again: tell the user. The page may have changed.")
        return (await session.call("browser_snapshot", {})).noting("A person has handed the page back.")

    return [] if plan.approvals == "deny" else [HostTool(TOOL, handle, locks=_LOCKED)]


async def _hand_over(run: "Run", reason: str, link: str | None) -> Answer:
    from browser_runner.run.view.view import Control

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
