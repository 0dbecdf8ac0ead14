"""A command's start-up is almost all imports, and a run waits for them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from browser_runner_proxy.transport.lean import leave_out_unused_layers


@contextmanager
def starting_up() -> Iterator[None]:
    leave_out_unused_layers()
    # The thread that talks to the engine would wait 5 ms for the importing one after each of its system calls.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    # What imports make is never garbage. Frozen, it is passed over by later collections, and at exit.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(interval)
