"""A run's side of the queue: ask, tell the clients, and wait for the first answer from anywhere."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict

from browser_runner.approvals import queue
from browser_runner.approvals.queue import Question, Reply
from browser_runner.errors import RunnerError
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner.terminal import one_line, say
from browser_runner_proxy.interfaces import Answer, Approval, ApprovalRequest

__all__ = ["Client", "QueueApprover", "Reply"]

MAX_OPEN = 5  # Chromium has six connections to an HTTP/1.1 host: one stays free.
_POLL_INTERVAL = 0.04

# Told of a question, and cancelled when it closes. None leaves the answer to someone else.
type Client = Callable[[Question], Awaitable[Reply | None]]


class QueueApprover:
    """Asks for one registered run."""

    def __init__(
        self,
        store: Store,
        run_id: str,
        actor: str,
        task: str | None,
        account: str | None,
        timeout: float,
        clients: Sequence[Client] = (),
    ) -> None:
        self._store = store
        self._asker = (run_id, actor, task, account)
        self._timeout = timeout
        self._clients = clients
        self._open = 0

    async def ask(self, question: ApprovalRequest) -> Answer:
        if self._open >= MAX_OPEN:
            return Answer("too_many")
        now = self._store.now()
        waiting = Question(new_id(), *self._asker, **asdict(question), asked_at=now, expires_at=now + self._timeout)
        queue.add(self._store, waiting)
        self._open += 1
        telling = [asyncio.create_task(self._tell(client, waiting)) for client in self._clients]
        try:
            while queue.is_open(self._store, waiting.id) and self._store.now() < waiting.expires_at:
                await asyncio.sleep(_POLL_INTERVAL)
        except BaseException:
            with suppress(RunnerError):
                queue.settle(self._store, waiting.id, "withdrawn")
            raise
        finally:
            self._open -= 1
            for task in telling:
                task.cancel()
        if (settled := queue.settle(self._store, waiting.id, "expired")) is None:
            return Answer("expired")
        reply, at = settled
        return Answer("approved" if reply.approved is True else "denied", Approval(waiting.id, reply.by, at))

    async def _tell(self, client: Client, waiting: Question) -> None:
        try:
            if reply := await client(waiting):
                with suppress(RunnerError):  # Someone else was first, or `ask` is about to fail too.
                    queue.answer(self._store, waiting.id, reply)
        except Exception as error:
            # The error's text is left out: it may hold a webhook's URL, or the question's fields.
            say(one_line(f"runner: an approval client failed ({type(error).__name__}); see `runner approvals`."))
