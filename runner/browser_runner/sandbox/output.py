"""A job's output, on its way to a terminal."""

import codecs
import errno
import json
import os
import re
import select
from collections.abc import Callable
from typing import IO

from browser_runner.errors import RunnerError

# Removing whole sequences is for tidiness. Safety comes from the last alternative, which leaves no control
# character but tab and newline, and none of the marks that reorder text.
_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,8}[@-~]"
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
    r"|\x1b[ -/]{0,8}[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
)
_UNFINISHED = re.compile(
    r"(?:(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,8}|\x1b[\]PX^_][^\x07\x1b\n]{0,2048}\x1b?|\x1b[ -/]{0,8}|\r)\Z"
)
_LONGEST = 2052
_BAR_WIDTH = 20


class ControlFilter:
    """Strips control sequences from one stream, however it is split."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def feed(self, data: bytes) -> bytes:
        text = self._held + self._decoder.decode(data)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - _LONGEST))
        self._held = unfinished[0] if unfinished else ""
        return _strip(text.removesuffix(self._held))

    def end(self) -> bytes:
        text, self._held = self._held + self._decoder.decode(b"", final=True), ""
        return _strip(text)


def json_line(value: object) -> str:
    """One line of JSON, with nothing in it that a terminal would obey."""
    line = json.dumps(value, ensure_ascii=False, allow_nan=False)
    if line.isprintable():
        return line
    return line.translate({ord(c): c if c.isprintable() else json.dumps(c)[1:-1] for c in set(line)})


def _strip(text: str) -> bytes:
    # A lone carriage return would let the job write over a line, so a progress bar gets a line for each step.
    return _SEQUENCE.sub("", re.sub("\r\n?", "\n", text)).encode()


def progress_bar(done: int, total: int) -> str:
    filled = _BAR_WIDTH * min(done, total) // max(total, 1)
    return f"[{'#' * filled:<{_BAR_WIDTH}}] {min(done, total):,}/{total:,}"


def terminal_writer(file: IO[bytes]) -> Callable[[bytes], None]:
    """A function that writes a job's output to `file`, filtering control codes if that is a terminal.

    It bypasses the file's buffer, whose lock a stalled write would hold when Python exits.
    """
    controls = ControlFilter() if file.isatty() else None

    def write(data: bytes) -> None:
        rest = memoryview(controls.feed(data) if controls else data)
        while rest:
            try:
                rest = rest[os.write(file.fileno(), rest) :]
            except BlockingIOError:
                select.select([], [file], [])
            except OSError as error:
                # After `| head`, or a closed terminal, the job goes on and the rest of its output goes nowhere.
                if error.errno not in (errno.EPIPE, errno.ECONNRESET) and not (controls and error.errno == errno.EIO):
                    raise RunnerError(f"The job's output could not be written: {error.strerror}.") from None
                return

    return write
