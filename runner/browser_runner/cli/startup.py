"""Tunes the process of `runner run`, whose start-up is almost all imports. The Python API does none of this."""

import gc
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

_OPEN_FILES = 4096
# Importing any of mitmproxy's layers imports them all. These, which the gate never uses, take a quarter of that time.
_UNUSED_MODULES = (
    *("mitmproxy.proxy.layers.dns", "mitmproxy.proxy.layers.quic", "ruamel.yaml"),
    *("aioquic.h3.connection", "aioquic.h3.events", "aioquic.h3.exceptions"),
    *("aioquic.quic.configuration", "aioquic.quic.connection", "aioquic.quic.events", "aioquic.quic.packet"),
)


def _empty_class(_: object, name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _EmptyType(name, (), {})


class _EmptyType(type):
    __getattr__ = _empty_class


class _EmptyModule(ModuleType):
    __getattr__ = _empty_class


@contextmanager
def starting_up() -> Iterator[None]:
    """Make the block's imports quick. Afterwards, nothing in the process can use QUIC, or mitmproxy's DNS and YAML."""
    _raise_open_file_limit()
    for name in _UNUSED_MODULES:
        sys.modules.setdefault(name, _EmptyModule(name))
    # The thread that talks to the engine would wait 5 ms for the importing one after each of its system calls.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    # What imports make is never garbage. Frozen, it is passed over by later collections, and at exit.
    gc.disable()
    try:
        yield
        from browser_runner_proxy.transport._compat import skip_message_type_checks

        skip_message_type_checks()
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(interval)


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # The gate then keeps fewer connections.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
