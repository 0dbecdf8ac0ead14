"""The container's isolation, as one request to the engine."""

import json
from collections.abc import Iterable
from typing import Any

from browser_runner.sandbox.recipe import SECCOMP
from browser_runner.settings import Settings
from browser_runner_guest.protocol import layout

# A rootless or remapping engine has only 65,536 uids, and maps them all to ids that no account has.
REMAPPED_UIDS = range(20_000, 60_000)


def seccomp_profile(*, chromium_sandbox: bool) -> str:
    profile = json.loads(SECCOMP.read_text())
    if not chromium_sandbox:
        rules = profile["syscalls"]
        profile["syscalls"] = [rule for rule in rules if not rule["comment"].startswith("Chromium's sandbox")]
    return json.dumps(profile)


def container_config(
    settings: Settings, *, image: str, volumes: Iterable[str], uid: int, labels: dict[str, str]
) -> dict[str, Any]:
    scratch = f"rw,exec,nosuid,nodev,mode=0700,uid={uid},gid={uid},size={settings.file_space}"
    return {
        "Image": image,
        "Labels": labels,
        # What an image built on ours may have changed.
        "Entrypoint": layout.GUEST_COMMAND,
        "Cmd": [],
        "User": f"{uid}:{uid}",
        "WorkingDir": "/",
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
            "SecurityOpt": [
                "no-new-privileges",
                f"seccomp={seccomp_profile(chromium_sandbox=settings.chromium_sandbox)}",
            ],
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
