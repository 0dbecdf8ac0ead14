"""A job, for the sandbox: look around, and report. It is given the ports of two servers on the runner's loopback."""

import ctypes
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import Page

_PR_GET_NO_NEW_PRIVS = 39


def run(page: Page) -> dict[str, object]:
    allowed, forbidden, query = sys.argv[1:]
    page.request.get(f"http://127.0.0.1:{forbidden}/")
    page.goto(f"http://127.0.0.1:{allowed}/?{query}")
    with suppress(OSError):
        socket.create_connection(("127.0.0.1", int(forbidden)), timeout=5).close()
    mounts = [line.split() for line in _read("/proc/self/mounts").splitlines()]
    processes = [path.name for path in Path("/proc").iterdir() if path.name.isdigit()]
    limits = [_read(f"/sys/fs/cgroup/{name}").strip() for name in ("memory.max", "memory/memory.limit_in_bytes")]
    return {
        "interfaces": [line.partition(":")[0].strip() for line in _read("/proc/net/dev").splitlines()[2:]],
        "routes": len(_read("/proc/net/route").splitlines()[1:]),
        "mounts": [
            {"at": at, "type": kind, "read_only": "ro" in flags.split(","), "writable": os.access(at, os.W_OK)}
            for _, at, kind, flags, *_ in mounts
        ],
        "uid": os.getuid(),
        # gVisor's status has no line for no-new-privileges.
        "job": {"NoNewPrivs": str(ctypes.CDLL(None).prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0))} | _status("self"),
        "renderers": [_status(pid) for pid in processes if "--type=renderer" in _read(f"/proc/{pid}/cmdline")],
        "memory": next((int(limit) for limit in limits if limit.isdigit()), None),
        "cookies": [cookie["value"] for cookie in page.context.cookies()],
    }


def _status(pid: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in _read(f"/proc/{pid}/status").splitlines())
    return {name: value.strip() for name, _, value in pairs} | {"uid_map": _read(f"/proc/{pid}/uid_map")}


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
