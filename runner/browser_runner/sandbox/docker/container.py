"""The container's isolation, as one request to the engine."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from browser_runner.sandbox.recipe import SECCOMP
from browser_runner.settings import Settings
from browser_runner_guest.protocol import layout

# A rootless or remapping engine has only 65,536 uids, and maps them all to ids that no account has.
REMAPPED_UIDS = range(20_000, 60_000)
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
_LIMITS = {"Memory": "memory", "CpuQuota": "CPU", "PidsLimit": "processes"}


def seccomp_profile(*, chromium_sandbox: bool) -> str:
    profile = json.loads(SECCOMP.read_text())
    if not chromium_sandbox:
        rules = profile["syscalls"]
        profile["syscalls"] = [rule for rule in rules if not rule["comment"].startswith("Chromium's sandbox")]
    return json.dumps(profile)


@contextmanager
def seccomp_option(settings: Settings, *, is_podman: bool) -> Iterator[str]:
    """The profile as the engine takes it. Podman wants a path, which it reads as it creates the container."""
    profile = seccomp_profile(chromium_sandbox=settings.chromium_sandbox)
    if not is_podman:
        yield profile
        return
    with tempfile.NamedTemporaryFile("w", prefix="browser-runner-", suffix=".json") as file:
        print(profile, file=file, flush=True)
        os.fchmod(file.fileno(), 0o644)  # Podman may run under another account.
        yield file.name


def dropped_limits(host_config: Mapping[str, Any]) -> list[str]:
    """Which limits a created container lacks. An engine without cgroups accepts them, and then clears them."""
    return [name for field, name in _LIMITS.items() if (host_config.get(field) or 0) <= 0]


def container_config(
    settings: Settings,
    *,
    image: str,
    volumes: Iterable[str],
    uid: int,
    labels: dict[str, str],
    seccomp: str,
    is_podman: bool,
) -> dict[str, Any]:
    # Podman's tmpfs takes no owner. The container has only the one user in any case.
    owner = "mode=1777" if is_podman else f"mode=0700,uid={uid},gid={uid}"
    scratch = f"rw,exec,nosuid,nodev,{owner},size={settings.file_space}"
    return {
        "Image": image,
        "Labels": labels,
        # What an image built on ours may have changed.
        "Entrypoint": layout.GUEST_COMMAND,
        "Cmd": [],
        "User": f"{uid}:{uid}",
        "WorkingDir": "/",
        # Podman would copy in its own values of these, passwords and all.
        "Env": [f"{spell(name)}=" for name in _PROXY_VARIABLES for spell in (str.lower, str.upper)],
        "Healthcheck": {"Test": ["NONE"]},
        # With StdinOnce, the guest sees EOF as soon as this process's connection ends.
        "AttachStdin": True,
        "AttachStdout": True,
        "AttachStderr": True,
        "OpenStdin": True,
        "StdinOnce": True,
        # The network namespace is as empty either way; this spares the engine's slow set-up of it.
        "NetworkDisabled": True,
        "Hostname": "sandbox",
        "HostConfig": {
            "NetworkMode": "none",
            "IpcMode": "private",
            "ReadonlyRootfs": True,
            # An image's VOLUME would otherwise be a folder on the host's disk.
            "Tmpfs": dict.fromkeys(("/tmp", layout.JOB, *volumes), scratch),
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges", f"seccomp={seccomp}"],
            "Memory": settings.memory,
            "MemorySwap": settings.memory,
            # NanoCpus would be refused by an engine with fewer CPUs than this.
            "CpuPeriod": 100_000,
            "CpuQuota": round(settings.cpus * 100_000),
            "PidsLimit": settings.pids,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}, {"Name": "nofile", "Soft": 16384, "Hard": 16384}],
            "Init": False,
            "LogConfig": {"Type": "none"},
            "AutoRemove": True,
            "Runtime": settings.runtime or "",
        },
    }
