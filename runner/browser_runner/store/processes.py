"""Telling at once that a process on this machine has died, without waiting for its heartbeat to go stale."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def pid_space() -> str:
    """A name shared by exactly those processes that see the same process ids."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return os.uname().nodename


def is_gone(space: str, pid: int) -> bool:
    """True only when that is certain."""
    if space != pid_space():
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    return False
