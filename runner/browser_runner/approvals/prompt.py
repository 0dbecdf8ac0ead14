"""Asking at the terminal. It uses /dev/tty, never stdin or stdout, which belong to the job."""

import asyncio
import os
import termios
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from browser_runner.approvals.dialogue import Dialogue, Replies
from browser_runner.approvals.display import grouped, waiting_notice
from browser_runner.approvals.queue import Question, Reply
from browser_runner.terminal import say

_TERMINAL = "/dev/tty"
_POLL_INTERVAL = 0.02
# The questions of one burst arrive within this time.
_GATHERING_SECONDS = 0.1
# A job could withdraw a harmless question and ask another just as the person types y.
_WARY_SECONDS = 10.0
_SCROLLBACK_ROWS = 200
# A job could print a false question, and ask its real one just as the person answers that.
_READING_SECONDS = 0.75
# Output that was piped on to this terminal is unfiltered. This ends any open sequence, and restores the style, the
# character set, wrapping, the scrolling region and the colours. Then it erases what lies below the cursor.
_SANE = "\x18\x1b\\\x1b[0m\x0f\x1b(B\x1b[4l\x1b[?7h\x1b7\x1b[?69l\x1b[r\x1b8\x1b]110\x07\x1b]111\x07\x1b[J"


def has_terminal() -> bool:
    """Whether this process is in the foreground of a terminal, where it can read an answer."""
    try:
        with _opened() as terminal:
            return _in_foreground(terminal)
    except OSError:
        return False


class TerminalPrompt:
    """An approval client that shows one question, or one list of them, at a time.

    Each of `outputs` waits for one of the job's outputs to reach the screen, and says whether all of it has.
    """

    def __init__(self, *outputs: Callable[[], Awaitable[bool]]) -> None:
        self._outputs = outputs
        self._job_has_written = False
        self._waiting: dict[str, tuple[Question, asyncio.Future[Reply | None]]] = {}
        self._asking: asyncio.Task[None] | None = None
        self._free = asyncio.Event()
        self._free.set()
        self._wary_until = 0.0

    async def screen_free(self) -> None:
        """Return when no question is on screen. Write at once, with no await in between."""
        while not self._free.is_set():
            await self._free.wait()
        self._job_has_written = True

    async def __call__(self, question: Question) -> Reply | None:
        reply: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self._waiting[question.id] = question, reply
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask_all())
        try:
            return await reply
        finally:
            del self._waiting[question.id]

    def _open(self) -> list[Question]:
        return [question for question, reply in self._waiting.values() if not reply.done()]

    async def _ask_all(self) -> None:
        while self._open():
            await asyncio.sleep(_GATHERING_SECONDS)
            for questions in grouped(self._open())[:1]:
                replies = {question.id: self._waiting[question.id][1] for question in questions}
                try:
                    given = await self._show(questions, list(replies.values()))
                except Exception as error:
                    for reply in replies.values():
                        if not reply.done():
                            reply.set_exception(error)
                else:
                    for question_id, answer in given.items():
                        if not replies[question_id].done():
                            replies[question_id].set_result(answer)

    async def _show(self, questions: Sequence[Question], replies: list[asyncio.Future[Reply | None]]) -> Replies:
        """Ask until the person has answered, or all of the questions have closed. No later one joins them."""
        with _opened() as terminal:
            if not _in_foreground(terminal):
                say(waiting_notice(questions[0]))
                return dict.fromkeys(question.id for question in questions)
            self._free.clear()
            talking = asyncio.create_task(self._converse(terminal, questions))
            closed = asyncio.create_task(asyncio.wait(replies))
            try:
                await asyncio.wait([talking, closed], return_when=asyncio.FIRST_COMPLETED)
                if talking.done():
                    return talking.result()
                self._wary_until = time.monotonic() + _WARY_SECONDS
                with suppress(OSError, termios.error):
                    termios.tcflush(terminal, termios.TCIFLUSH)
                    os.write(terminal, b"\nThat question is closed: answered elsewhere, expired or withdrawn.\n")
                return {}
            finally:
                talking.cancel()
                closed.cancel()
                self._free.set()

    async def _converse(self, terminal: int, questions: Sequence[Question]) -> Replies:
        columns, rows = os.get_terminal_size(terminal)
        dialogue = Dialogue(questions, columns or 80)
        lines = dialogue.lines()
        wary = time.monotonic() < self._wary_until
        if wary:
            lines.append("This is a NEW question: the one before it was closed.")
        if not all([await settle() for settle in self._outputs]):
            wary = True
            lines.append("The job's piped output may still write over this. Check it with `runner approvals`.")
        if len(lines) >= (rows or 24):
            lines.append(f"This question has {len(lines)} lines. Scroll up, or read it with `runner approvals`.")
        await _write(terminal, "\n".join([_SANE if self._job_has_written else "", *lines, ""]))
        if self._job_has_written:
            await asyncio.sleep(_READING_SECONDS)
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed before the question is no answer to it.

        async def ask(text: str) -> str:
            await _write(terminal, text)
            if not (typed := await _read_line(terminal)):
                raise EOFError
            return typed

        try:
            return await dialogue.replies(ask, needs_code=wary or len(lines) > _SCROLLBACK_ROWS)
        except EOFError:
            ids = " ".join(question.id for question in questions)
            await _write(terminal, f"\nLeft for `runner approve {ids}` or `runner deny {ids}`.\n")
            return dict.fromkeys(question.id for question in questions)


@contextmanager
def _opened() -> Iterator[int]:
    terminal = os.open(_TERMINAL, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield terminal
    finally:
        os.close(terminal)


def _in_foreground(terminal: int) -> bool:
    return os.tcgetpgrp(terminal) == os.getpgrp()


async def _read_line(terminal: int) -> str:
    """Read one line. It is empty at the end of input (Ctrl-D). It polls: macOS cannot watch /dev/tty."""
    typed = b""
    while not typed.endswith((b"\n", b"\r")):
        try:
            if not (more := os.read(terminal, 1024)):
                return ""
            typed += more
        except BlockingIOError:
            await asyncio.sleep(_POLL_INTERVAL)
    return typed.decode(errors="replace")


async def _write(terminal: int, text: str) -> None:
    data = memoryview(text.encode())
    while data:
        try:
            data = data[os.write(terminal, data) :]
        except BlockingIOError:
            await asyncio.sleep(_POLL_INTERVAL)
