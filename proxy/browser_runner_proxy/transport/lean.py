"""Importing any of mitmproxy's layers imports them all. Those that the gate never uses take a third of that time."""

import sys
from types import ModuleType

_UNUSED = (
    "mitmproxy.proxy.layers.dns",
    "mitmproxy.proxy.layers.http._http3",
    "mitmproxy.proxy.layers.quic",
    "ruamel.yaml",
)


class _Placeholder(ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


def leave_out_unused_layers() -> None:
    """Only for a process that is all ours: nothing in it can use QUIC, DNS or YAML through mitmproxy afterwards."""
    for name in _UNUSED:
        sys.modules.setdefault(name, _Placeholder(name))
