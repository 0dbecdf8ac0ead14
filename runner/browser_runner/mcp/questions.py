"""The run's open questions, for whichever tool call can put them to the person."""

import asyncio
import secrets
from dataclasses import dataclass, field, replace

from browser_runner.approvals.display import question_lines, waiting_notice
from browser_runner.approvals.queue import Question, Reply
from browser_runner.terminal import say

LINK_FIELD = "live view"

_WIDTH = 100
_LINK_IS_ELSEWHERE = "it opens in your browser; if not, `runner approvals` shows its link"


@dataclass(eq=False, slots=True)
class OpenQuestion:
    """`key` names it to the client. The queue's id is kept from the client, since `runner approve` takes that."""

    message: str
    reply: asyncio.Future[Reply]
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    offered: bool = False


class Questions:
    def __init__(self) -> None:
        self.open: list[OpenQuestion] = []
        self.client_asks = False

    async def client(self, waiting: Question) -> Reply:
        """A client of the approval queue, which cancels it when the question is settled elsewhere."""
        title, *lines = question_lines(_without_link(waiting), _WIDTH)
        message = "\n".join([f"The agent's {title.partition(': ')[2]}", *lines])
        question = OpenQuestion(message, asyncio.get_running_loop().create_future())
        say(waiting_notice(waiting))
        self.open.append(question)
        try:
            return await question.reply
        finally:
            self.open.remove(question)

    def take_unoffered(self) -> list[OpenQuestion]:
        fresh = [question for question in self.open if not question.offered]
        for question in fresh:
            question.offered = True
        return fresh


def _without_link(waiting: Question) -> Question:
    """A take-over's link unlocks the console, where any run's question can be answered."""
    if waiting.kind != "takeover":
        return waiting
    fields = tuple((name, _LINK_IS_ELSEWHERE if name == LINK_FIELD else value) for name, value in waiting.fields)
    return replace(waiting, fields=fields)
