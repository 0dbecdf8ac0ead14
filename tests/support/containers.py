"""What the engine holds for a run."""

import os
from functools import cache

from browser_runner.sandbox.launch import SWEEP_INTERVAL
from tests.support.waiting import wait_until


@cache
def engine():
    import docker

    return docker.from_env()


def containers_of(run_id):
    """The run's containers in any state, as the engine lists them."""
    if os.environ.get("RUNNER_ENGINE") == "kubernetes":
        from tests.support.cluster import pods_of

        return pods_of(run_id)
    return engine().api.containers(all=True, filters={"label": f"browser-runner.run={run_id}"})


def assert_no_container(run_id, timeout=15):
    """The engine removes a container a moment after its runner ends. A killed runner's Pod waits for a sweep."""
    assert run_id, "the run's id is not known"
    if os.environ.get("RUNNER_ENGINE") == "kubernetes" and timeout:
        timeout += 2 * SWEEP_INTERVAL
    wait_until(lambda: not containers_of(run_id), timeout, interval=0.1)


def owner_of(container):
    """The id of the process that made it."""
    return int(container["Labels"].get("browser-runner.owner", "0").split()[-1])


def containers_made_by(*pids):
    found = engine().api.containers(all=True, filters={"label": "browser-runner.run"})
    return [container for container in found if owner_of(container) in pids]
