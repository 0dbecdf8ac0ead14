"""The Enter key, with which a person at the terminal says that they are done in the browser."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def enter_key() -> Iterator[asyncio.Event]:
    """An event that Enter sets. The end of stdin is not Enter: with no keyboard, the browser has its own way to end."""
    loop, pressed = asyncio.get_running_loop(), asyncio.Event()

    def read() -> None:
        typed = b""
        with suppress(OSError):
            typed = os.read(0, 4096)
        if not typed:
            loop.remove_reader(0)
        elif b"\n" in typed:
            pressed.set()

    with suppress(OSError):  # A file or /dev/null cannot be waited on.
        loop.add_reader(0, read)
    try:
        yield pressed
    finally:
        loop.remove_reader(0)
