"""A callback as a client of the approval queue."""

import inspect
from collections.abc import Awaitable, Callable

import anyio.to_thread

from browser_runner.approvals.queue import Question, Reply, local_user
from browser_runner.errors import InputError

# True approves, False denies, and None leaves the question to `runner approve`.
type Approver = Callable[[Question], bool | Awaitable[bool | None] | None]


class Callback:
    """Whatever goes wrong in the approver goes to `on_error`, and approves nothing."""

    def __init__(self, approver: Approver, on_error: Callable[[Exception], None]) -> None:
        if not callable(approver):
            raise InputError("approver: give a function that takes a Question and returns True, False or None.")
        self._approver = approver
        self._on_error = on_error
        # The audit log must not pass a program's answer off as a person's.
        self._by = f"callback {getattr(approver, '__name__', type(approver).__name__)} of {local_user()}"

    async def __call__(self, question: Question) -> Reply | None:
        try:
            answer = await self._ask(question)
        except Exception as error:
            self._on_error(error)
            return None
        return None if answer is None else Reply(answer, self._by)

    async def _ask(self, question: Question) -> bool | None:
        # In a thread, since a plain function may wait for a person, and the gate must go on meanwhile.
        answer = await anyio.to_thread.run_sync(self._approver, question, abandon_on_cancel=True)
        if inspect.isawaitable(answer):
            answer = await answer
        if answer is not None and not isinstance(answer, bool):
            # The text "no" is true.
            raise TypeError(f"the approver must return True, False or None, not a {type(answer).__name__}")
        return answer
