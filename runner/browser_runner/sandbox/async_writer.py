"""The runner's stdout or stderr as a job's output. A slow reader slows the job, and nothing else."""

import array
import asyncio
import fcntl
import os
import stat
import termios
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import IO

from browser_runner.sandbox.output import terminal_writer

_TIME_TO_TAKE = 1.0
_TIME_TO_PASS_ON = 0.1


class AsyncWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self.in_a_line = False
        self._file = file
        self._status = ""
        self._write = terminal_writer(file)
        self._last: Future[None] | None = None

    async def write(self, data: bytes) -> None:
        """Writes keep their order, even if this call is cancelled."""
        self.in_a_line = not data.endswith(b"\n")
        await self.show_status("")
        self._last = _after(self._last, lambda: self._write(data))
        await asyncio.wrap_future(self._last)

    async def show_status(self, text: str) -> None:
        """On a terminal, show a line of the runner's own, such as a progress bar, until the next write."""
        if text != self._status and self._file.isatty() and not (text and self.in_a_line):
            self._status = text
            self._last = _after(self._last, lambda: os.write(self._file.fileno(), f"\r\x1b[K{text}".encode()))
            await asyncio.wait([asyncio.wrap_future(self._last)])

    async def settle(self) -> bool:
        """Wait for what was written to reach the screen. False if some of it may still come later."""
        await self.show_status("")
        if self._last is None:
            return True
        if self._file.isatty():
            await asyncio.wait([asyncio.wrap_future(self._last)])
        elif not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            deadline = time.monotonic() + _TIME_TO_TAKE
            while not self._last.done() or _unread(self._file):
                if time.monotonic() > deadline:
                    return False
                await asyncio.sleep(0.01)
            await asyncio.sleep(_TIME_TO_PASS_ON)
        return True


def _after(earlier: Future[None] | None, work: Callable[[], object]) -> Future[None]:
    """In a daemon thread: an executor's would keep the process alive for as long as the reader stalls."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def run_in_turn() -> None:
        try:
            if earlier:
                earlier.exception()
            work()
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    threading.Thread(target=run_in_turn, name="job-output", daemon=True).start()
    return done


def _unread(pipe: IO[bytes]) -> int:
    count = array.array("i", [0])
    with suppress(OSError):
        fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]
