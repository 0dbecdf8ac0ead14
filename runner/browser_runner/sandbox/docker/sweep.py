"""Removing containers whose runner is gone.

A running container ends by itself when its pipe closes or falls silent. What is left to sweep is mostly one whose
runner was killed between creating and starting it.
"""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound

from browser_runner.sandbox.docker.container import OWNER_LABEL, RUN_LABEL

# Far longer than a start takes, and than the clocks of two machines should differ.
GRACE = 600


def this_runner() -> str:
    return f"{_pid_space()} {os.getpid()}"


def _pid_space() -> str:
    """Process ids can be compared only within one boot of one machine, and one PID namespace."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return socket.gethostname()


def is_abandoned(container: Mapping[str, Any]) -> bool:
    space, _, pid = container["Labels"].get(OWNER_LABEL, "").rpartition(" ")
    if space == _pid_space() and pid.isdecimal() and not _is_alive(int(pid)):
        return True
    return container["State"] in ("created", "exited", "dead") and time.time() - container["Created"] > GRACE


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # Another user's.
    return True


def sweep(api: docker.APIClient) -> int:
    abandoned = [one for one in api.containers(all=True, filters={"label": RUN_LABEL}) if is_abandoned(one)]
    for container in abandoned:
        remove(api, container["Id"])
    return len(abandoned)


def remove(api: docker.APIClient, container: str) -> None:
    """Kill and remove it, and return when it is gone."""
    with suppress(NotFound):
        try:
            api.remove_container(container, force=True, v=True)
        except APIError as error:
            if error.status_code != 409:
                raise
            api.wait(container, timeout=30, condition="removed")  # The engine is already removing it.
