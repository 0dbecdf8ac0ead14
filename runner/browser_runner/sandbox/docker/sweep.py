"""Removing containers whose runner is gone.

A running container ends by itself when its pipe closes or falls silent. What is left to sweep is mostly one whose
runner was killed between creating and starting it.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import docker
from docker.errors import APIError, NotFound

from browser_runner.sandbox.ownership import RUN_LABEL, owner_is_gone

# Far longer than a start takes, and than the clocks of two machines should differ.
GRACE = 600


def is_abandoned(container: Mapping[str, Any]) -> bool:
    if owner_is_gone(container["Labels"]):
        return True
    return container["State"] in ("created", "exited", "dead") and time.time() - container["Created"] > GRACE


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
