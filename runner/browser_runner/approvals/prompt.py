"""Asking at the terminal. It uses /dev/tty, never stdin or stdout, which belong to the job."""

import asyncio
import os
import termios
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from browser_runner.approvals.display import question_lines
from browser_runner.approvals.queue import Question, Reply, local_user

_TERMINAL = "/dev/tty"
_POLL_INTERVAL = 0.02
_CODE_LENGTH = 4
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
    """An approval client that shows one question at a time.

    Each of `outputs` waits for one of the job's outputs to reach the screen, and says whether all of it has.
    """

    def __init__(self, *outputs: Callable[[], Awaitable[bool]]) -> None:
        self._outputs = outputs
        self._job_has_written = False
        self._turn = asyncio.Lock()
        self._free = asyncio.Event()
        self._free.set()
        self._wary_until = 0.0

    async def screen_free(self) -> None:
        """Return when no question is on screen. Write at once, with no await in between."""
        while not self._free.is_set():
            await self._free.wait()
        self._job_has_written = True

    async def __call__(self, question: Question) -> Reply | None:
        async with self._turn:
            with _opened() as terminal:
                if not _in_foreground(terminal):
                    return None
                self._free.clear()
                try:
                    return await self._converse(terminal, question)
                except asyncio.CancelledError:
                    self._wary_until = time.monotonic() + _WARY_SECONDS
                    with suppress(OSError, termios.error):
                        termios.tcflush(terminal, termios.TCIFLUSH)
                        os.write(terminal, b"\nThat question is closed: answered elsewhere, expired or withdrawn.\n")
                    raise
                finally:
                    self._free.set()

    async def _converse(self, terminal: int, question: Question) -> Reply | None:
        columns, rows = os.get_terminal_size(terminal)
        lines = question_lines(question, columns or 80)
        wary = time.monotonic() < self._wary_until
        if wary:
            lines.append("This is a NEW question: the one before it was closed.")
        if not all([await settle() for settle in self._outputs]):
            wary = True
            lines.append("The job's piped output may still write over this. Check it with `runner approvals`.")
        if len(lines) >= (rows or 24):
            lines.append(f"This question has {len(lines)} lines. Scroll up, or read it with `runner approvals`.")
        code = question.id[:_CODE_LENGTH] if wary or len(lines) > _SCROLLBACK_ROWS else None
        prompt = f"Type {code} to approve, or n to deny: " if code else "Approve? [y/N] "
        await _write(terminal, "\n".join([_SANE if self._job_has_written else "", *lines, ""]))
        if self._job_has_written:
            await asyncio.sleep(_READING_SECONDS)
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        await _write(terminal, prompt)
        while typed := await _read_line(terminal):
            word = typed.strip().lower()
            if word in ("", "n", "no"):
                return Reply(False, local_user())
            if word in ((code,) if code else ("y", "yes")):
                return Reply(True, local_user())
            await _write(terminal, prompt)
        await _write(terminal, f"\nLeft for `runner approve {question.id}` or `runner deny {question.id}`.\n")
        return None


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
    """Empty at the end of input (Ctrl-D). It polls, because macOS's event loop cannot watch /dev/tty."""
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
