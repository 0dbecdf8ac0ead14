"""A run's side of the queue: ask, tell the clients, and wait for the first answer from anywhere."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import NamedTuple

from browser_runner.approvals import queue
from browser_runner.approvals.queue import Question, Reply
from browser_runner.errors import RunnerError
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner.terminal import one_line, say
from browser_runner_proxy.interfaces import Answer, Approval, ApprovalRequest

__all__ = ["Client", "QueueApprover", "Reply"]

# Open questions of one run: those that are shown singly, and those that are lines of a list.
MAX_OPEN = 5
MAX_LISTED = 20
_POLL_INTERVAL = 0.04

# Told of a question, and cancelled when it closes. None leaves the answer to someone else.
type Client = Callable[[Question], Awaitable[Reply | None]]


class Whose(NamedTuple):
    """The fields of a `Question` that depend on which login it is about."""

    account: str | None
    session: str | None = None
    policy: str | None = None


class QueueApprover:
    """Puts one registered run's questions in the queue. Without `whose`, they can teach no session."""

    def __init__(
        self,
        store: Store,
        run_id: str,
        actor: str,
        task: str | None,
        account: str | None,
        timeout: float,
        clients: Sequence[Client] = (),
        *,
        needs_terminal: bool = False,
        whose: Callable[[ApprovalRequest], Whose] | None = None,
    ) -> None:
        self._store = store
        self._question = partial(Question, run_id=run_id, actor=actor, task=task, needs_terminal=needs_terminal)
        self._whose = whose or (lambda question: Whose(account))
        self._timeout = timeout
        self._clients = clients
        self._open: Counter[bool] = Counter()

    async def ask(self, question: ApprovalRequest) -> Answer:
        if self._open[question.listable] >= (MAX_LISTED if question.listable else MAX_OPEN):
            return Answer("too_many")
        now = self._store.now()
        asked = {item.name: getattr(question, item.name) for item in fields(question) if item.name != "held"}
        asked |= self._whose(question)._asdict()
        waiting = self._question(new_id(), **asked, count=question.held(), asked_at=now, expires_at=now + self._timeout)
        queue.add(self._store, waiting)
        self._open[question.listable] += 1
        telling = [asyncio.create_task(self._tell(client, waiting)) for client in self._clients]
        try:
            while queue.is_open(self._store, waiting.id) and self._store.now() < waiting.expires_at:
                await asyncio.sleep(_POLL_INTERVAL)
                if question.held() != waiting.count:
                    waiting = replace(waiting, count=question.held())
                    queue.update(self._store, waiting)
        except BaseException:
            with suppress(RunnerError):
                queue.settle(self._store, waiting.id, "withdrawn")
            raise
        finally:
            self._open[question.listable] -= 1
            for task in telling:
                task.cancel()
        if (settled := queue.settle(self._store, waiting.id, "expired")) is None:
            return Answer("expired")
        reply, at = settled
        approval = Approval(waiting.id, reply.by, at)
        return Answer("approved" if reply.approved else "denied", approval, reply.like, waiting.rule_for(reply))

    async def _tell(self, client: Client, waiting: Question) -> None:
        try:
            if reply := await client(waiting):
                self._answer(waiting, reply)
        except Exception as error:
            # The error's text is left out: it may hold a webhook's URL, or the question's fields.
            say(one_line(f"runner: an approval client failed ({type(error).__name__}); see `runner approvals`."))

    def _answer(self, waiting: Question, reply: Reply) -> None:
        try:
            queue.answer(self._store, waiting.id, reply)
        except RunnerError as error:
            with suppress(RunnerError):  # `ask` is about to fail with it.
                if queue.is_open(self._store, waiting.id):
                    say(one_line(f"runner: an answer was not taken. {error} See `runner approvals`."))
