"""The signals that stop a run cleanly."""

import signal
from collections.abc import Callable

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def on_stop_signal(stop: Callable[[], object]) -> None:
    """In the running event loop, in place of any earlier handler."""
    import asyncio

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop)
