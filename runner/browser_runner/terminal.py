"""Text on its way to a person's terminal. Whatever a page or a job wrote stays text."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache

# C0 and C1 controls, line separators, and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Spell out each control character, so that the text can neither move the cursor nor start a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    """Write the runner's own message to stderr. Pass untrusted parts through `one_line` first."""
    print(*map(one_line, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


@cache
def show_diagnostics() -> None:
    """Send our own debug lines to stderr. Those of libraries stay off, since they quote requests."""
    import logging

    class OneLine(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            clock = f"{self.formatTime(record, '%H:%M:%S')}.{int(record.msecs):03}"
            return one_line(f"{clock} {record.levelname.lower()} {record.name} {record.getMessage()}")

    handler = logging.StreamHandler()
    handler.setFormatter(OneLine())
    for logger in map(logging.getLogger, ("browser_runner", "browser_runner_proxy")):
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns to stdout, one line a row, so that `grep` works on them."""
    lines = [list(heads), *([one_line(cell) for cell in row] for row in rows)]
    widths = [min(60, max(map(len, column))) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
