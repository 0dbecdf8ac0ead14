"""The runner's own servers and the engine's, which no run may reach whatever its policy allows."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from urllib.parse import urlsplit

_ENGINE_PORTS = (2375, 2376)


@contextmanager
def announce(home: Path, port: int) -> Iterator[None]:
    """Tell every run under this state folder that we listen on the port. The lock goes when the process does."""
    folder = home / "ports"
    for each in (home, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / str(port)).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_ours(home: Path, address: IPv4Address | IPv6Address, port: int) -> bool:
    """Raises OSError if that cannot be told, as when no more files can be opened."""
    address = getattr(address, "ipv4_mapped", None) or address
    return port in _ENGINE_PORTS or _is_engine(address, port) or (_is_announced(home, port) and _is_local(address))


def _is_announced(home: Path, port: int) -> bool:
    try:
        with (home / "ports" / str(port)).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _is_engine(address: IPv4Address | IPv6Address, port: int) -> bool:
    engine = urlsplit(os.environ.get("DOCKER_HOST", ""))
    if engine.scheme not in ("tcp", "http", "https") or engine.port != port:
        return False
    found = socket.getaddrinfo(engine.hostname, port, type=socket.SOCK_STREAM)
    return _is_local(address) or str(address) in {entry[4][0] for entry in found}


def _is_local(address: IPv4Address | IPv6Address) -> bool:
    """Only this machine's own addresses can be bound. Binding sends nothing."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        return address.is_loopback
    return True
