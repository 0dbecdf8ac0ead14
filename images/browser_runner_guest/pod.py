"""The start of a Kubernetes Pod, which makes it what a Docker container is from the outset, then becomes the guest.

A node writes whatever PID 1 prints to its disk, but not what an exec'd process prints. So the runner execs `lend`,
which hands its own three streams to PID 1, and PID 1 never writes to those that it was born with.
A Pod also always has a network. PID 1 leaves it for an empty one, and all that it starts is born there.
"""

# ruff: noqa: PTH108, PTH112, PTH123 - pathlib is slow to import

import ctypes
import fcntl
import os
import resource
import socket
import struct
import sys
import time

from browser_runner_guest import boot
from browser_runner_guest.protocol import layout

_HANDOVER_SOCKET = "/tmp/pipe"
_RUNNER_WAIT = 120
_PR_CAPBSET_DROP = 24
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
# Where their module is loaded, the kernel puts these in every namespace. They are down, and lead nowhere.
_IDLE_TUNNELS = {"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0"}
_NOT_ON_DISK = {"tmpfs", "devtmpfs", "devpts", "mqueue", "proc", "sysfs", "cgroup", "cgroup2"}


def become_guest(pids: int) -> None:
    _take_streams()
    try:
        _set_limits(pids)
        _leave_network()
    except OSError as error:
        sys.exit(f"it could not enter an empty network namespace ({error.strerror})")
    if others := {name for _, name in socket.if_nameindex()} - {"lo"} - _IDLE_TUNNELS:
        sys.exit(f"it still has a network ({', '.join(sorted(others))})")
    with open("/proc/self/mounts") as mounts:
        if on_disk := writable_on_disk(mounts.read()):
            sys.exit(f"a job could write to the node's disk at {on_disk[0]}")
    os.write(1, layout.POD_GREETING)
    # Not being root, the process loses here the capabilities that its new user namespace gave it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    os.execve(layout.PYTHON, layout.GUEST_COMMAND, environment)


def lend() -> None:
    """Stays until the Pod ends, because the runtime closes the streams of a process that has gone."""
    boot.set_dumpable(False)
    with socket.socket(socket.AF_UNIX) as handover:
        deadline = time.monotonic() + _RUNNER_WAIT
        while handover.connect_ex(_HANDOVER_SOCKET):
            if time.monotonic() > deadline:
                sys.exit("its guest does not answer")
            time.sleep(0.005)
        socket.send_fds(handover, [b"\0"], [0, 1, 2])
    os.closerange(0, 3)
    while True:
        time.sleep(3600)


def writable_on_disk(mounts: str) -> list[str]:
    """Of the mounts that /proc/self/mounts lists. An image's VOLUME is one, and so is the termination log."""
    found = []
    for _, escaped, kind, options, *_ in map(str.split, mounts.splitlines()):
        path = escaped.replace("\\040", " ")
        if kind in _NOT_ON_DISK or "ro" in options.split(",") or path in ("/tmp", layout.JOB):
            continue
        if os.access(path, os.X_OK if os.path.isdir(path) else os.W_OK):
            found.append(path)
    return found


def _take_streams() -> None:
    with socket.socket(socket.AF_UNIX) as handover:
        handover.settimeout(_RUNNER_WAIT)
        handover.bind(_HANDOVER_SOCKET)
        handover.listen()
        try:
            lender = handover.accept()[0]
        except TimeoutError:
            sys.exit("no runner came")
    os.unlink(_HANDOVER_SOCKET)
    with lender:
        for target, fd in zip(range(3), socket.recv_fds(lender, 1, 3)[1], strict=True):
            os.dup2(fd, target)
            os.close(fd)


def _set_limits(pids: int) -> None:
    """A Pod has no fields for these. Its uid is its own, so a limit on the user's processes is one on the Pod's."""
    for kind, wanted in ((resource.RLIMIT_NPROC, pids), (resource.RLIMIT_NOFILE, 16384), (resource.RLIMIT_CORE, 0)):
        most = resource.getrlimit(kind)[1]
        limit = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
        resource.setrlimit(kind, (limit, limit))


def _leave_network() -> None:
    uid, gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    prctl = ctypes.CDLL(None).prctl
    for capability in range(64):
        prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)


if __name__ == "__main__":
    if sys.argv[1] == "lend":
        lend()
    else:
        become_guest(int(sys.argv[1]))
