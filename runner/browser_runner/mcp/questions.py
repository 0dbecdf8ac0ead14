"""The run's open questions, for whichever tool call can put them to the person."""

import asyncio
import secrets
from dataclasses import dataclass, field

from browser_runner.approvals.display import question_lines
from browser_runner.approvals.queue import Reply, Waiting
from browser_runner.terminal import say

_WIDTH = 100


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

    async def client(self, waiting: Waiting) -> Reply:
        """A client of the approval queue, which cancels it when the question is settled elsewhere."""
        title, *lines = question_lines(waiting, _WIDTH)
        message = "\n".join([f"The agent's {title.partition(': ')[2]}", *lines])
        question = OpenQuestion(message, asyncio.get_running_loop().create_future())
        say(f"runner: run {waiting.run_id} waits for a person. See its question with `runner approvals`.")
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
