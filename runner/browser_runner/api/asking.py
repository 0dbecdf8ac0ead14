"""A callback as a client of the approval queue."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio.to_thread

from browser_runner.approvals.queue import Question, Reply, local_user
from browser_runner.errors import InputError

# True approves, False denies, a Reply can teach a rule, and None leaves the question to `runner approve`.
type Approver = Callable[[Question], bool | Reply | Awaitable[bool | Reply | None] | None]


class Callback:
    """Whatever goes wrong in the approver goes to `on_error`, and approves nothing."""

    def __init__(self, approver: Approver, on_error: Callable[[Exception], None]) -> None:
        if not callable(approver):
            raise InputError(
                "approver: give a function that takes a Question and returns True, False, a Reply or None."
            )
        self._approver = approver
        self._on_error = on_error
        # The audit log must not pass a program's answer off as a person's.
        self._by = f"callback {getattr(approver, '__name__', type(approver).__name__)} of {local_user()}"

    async def __call__(self, question: Question) -> Reply | None:
        try:
            return await self._ask(question)
        except Exception as error:
            self._on_error(error)
            return None

    async def _ask(self, question: Question) -> Reply | None:
        # In a thread, since a plain function may wait for a person, and the gate must go on meanwhile.
        answer = await anyio.to_thread.run_sync(self._approver, question, abandon_on_cancel=True)
        if inspect.isawaitable(answer):
            answer = await answer
        if answer is None:
            return None
        if not isinstance(answer, bool | Reply):
            # The text "no" is true.
            raise TypeError(f"the approver must return True, False, a Reply or None, not a {type(answer).__name__}")
        reply = replace(answer if isinstance(answer, Reply) else Reply(answer), by=self._by, from_operator=True)
        question.rule_for(reply)
        return reply
