"""The ways in which an agent with an account's shell could still get at a login."""

import grp
import json
import os
import pwd
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from browser_runner.installation import layout
from browser_runner.sessions.vault import Vault
from browser_runner.settings import DATABASE_FILE, load_store_settings
from browser_runner.store.database import Store

# Whoever can start a container as root can mount the service's state into it.
_ENGINE_SOCKETS = (
    "/var/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
    "/var/snap/lxd/common/lxd/unix.socket",
    "/var/lib/lxd/unix.socket",
    "/var/lib/incus/unix.socket",
)
_SUDO_TIME = 20.0


@dataclass(frozen=True, slots=True)
class Exposure:
    text: str
    fix: str


def find_exposures() -> Iterator[Exposure]:
    """Find the ways in which this process's account could get round the service. It connects to nothing."""
    name = layout.own_name() or f"uid {os.getuid()}"
    if os.getuid() == 0:
        yield Exposure("This account is root, which can reach the engine and read every login.", "Use another.")
        return
    yield from _engines(name)
    yield from _own_logins()
    if _has_free_sudo():
        yield Exposure(
            f"{name} can use sudo with no password, so an agent can too.",
            "Remove NOPASSWD from the rules that `sudo -l` shows, and run `sudo -K` to forget a typed password.",
        )


def _own_logins() -> Iterator[Exposure]:
    settings = load_store_settings()
    if not (settings.database_url or (settings.home / DATABASE_FILE).exists()):
        return
    with Store.open(settings) as store:
        names = [session.name for session in Vault(store).list()]
    if names:
        yield Exposure(
            f"This account has sessions of its own, which an agent can export: {', '.join(names)}.",
            "Sign in through the service instead, and run `runner --server local session revoke --all`.",
        )


def _engines(name: str) -> Iterator[Exposure]:
    host = os.environ.get("DOCKER_HOST", "")
    if host.startswith(("tcp://", "http://", "https://", "ssh://")):
        yield Exposure(
            f"{name} may reach an engine over the network, since DOCKER_HOST is set.",
            "If the service uses that engine, close it to this account. Then unset DOCKER_HOST.",
        )
    for socket in dict.fromkeys(Path(path).resolve() for path in (*_ENGINE_SOCKETS, *_service_socket())):
        with suppress(OSError):
            status = socket.stat()
            is_member = bool(status.st_mode & stat.S_IWGRP) and status.st_gid in _groups_of(name)
            if is_member or os.access(socket, os.W_OK):
                yield Exposure(
                    f"{name} can reach the engine at {socket}, and through it the service's logins.",
                    _leave_group(name, status.st_gid)
                    if is_member and status.st_uid != os.getuid()
                    else "Give the service an engine that only root and its own account can use.",
                )


def _service_socket() -> Iterator[str]:
    with suppress(OSError):
        yield layout.ENGINE.read_text().strip()


def _groups_of(name: str) -> set[int]:
    """Those that the account has now, and those that `newgrp` would give it."""
    with suppress(KeyError):
        return {*os.getgroups(), *os.getgrouplist(name, pwd.getpwnam(name).pw_gid)}
    return set(os.getgroups())


def _leave_group(name: str, gid: int) -> str:
    group = str(gid)
    with suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    command = f"dseditgroup -o edit -d {name} -t user {group}" if layout.IS_MACOS else f"gpasswd -d {name} {group}"
    return f"Run `sudo {command}`, then log out everywhere or restart: a process keeps its groups."


def _has_free_sudo() -> bool:
    """Listing the rules needs no password if any one of them needs none, or if one was typed a moment ago."""
    if not (sudo := shutil.which("sudo")):
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run([sudo, "-n", "-l"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_SUDO_TIME)
        return listing.returncode == 0
    return False


if __name__ == "__main__":  # The installer runs this as the person.
    print(json.dumps(list(map(asdict, find_exposures()))))
