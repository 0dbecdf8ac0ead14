"""Engines that refuse, or that do less than they were asked, and the libraries whose private names we use."""

import asyncio
import importlib
import shutil
from pathlib import Path
from unittest.mock import Mock

import docker
import playwright
import pytest
from docker.errors import APIError

from browser_runner.errors import RunnerError
from browser_runner.sandbox.docker import _compat, build, engine
from browser_runner.sandbox.docker.client import Greeting
from browser_runner.sandbox.ownership import NAME_TRIES
from browser_runner.sandbox.sandbox import Sandbox
from browser_runner_guest.playwright_patches import install
from tests.support.sandbox import launch


@pytest.fixture
def api(monkeypatch):
    """An engine that creates a container, and fails as it is attached to."""
    api = Mock(**{"info.return_value": {}, "create_container_from_config.return_value": {"Id": "made"}})
    api.attach_socket.side_effect = conflict("cannot attach")
    monkeypatch.setattr(engine, "greet", lambda: Greeting(api, is_podman=False))
    return api


def conflict(text):
    return APIError(text, Mock(status_code=409), text)


def failure_to_start(**settings):
    async def start():
        async with Sandbox.open(launch(settings=settings)[1]):
            pass

    with pytest.raises(RunnerError) as failure:
        asyncio.run(start())
    return str(failure.value)


def test_only_a_name_clash_is_tried_again_and_not_for_ever(api):
    assert "cannot attach" in failure_to_start()
    assert api.create_container_from_config.call_count == api.remove_container.call_count == 1
    api.create_container_from_config.side_effect = conflict("The container name is already in use")
    assert "names tried" in failure_to_start()
    assert api.create_container_from_config.call_count == 1 + NAME_TRIES


@pytest.mark.threat("isolation-off")
def test_an_engine_that_drops_a_limit_starts_nothing_unless_that_is_accepted(api):
    api.create_container_from_config.return_value["Warnings"] = ["Limitation discarded."]
    limits = {"Memory": 0, "CpuQuota": 200_000, "PidsLimit": None}
    api.inspect_container.return_value = {"HostConfig": limits}
    said = failure_to_start()
    assert "memory or processes" in said and "RUNNER_REQUIRE_LIMITS=off" in said
    assert (api.attach_socket.called, api.remove_container.called) == (False, True)
    assert "cannot attach" in failure_to_start(require_limits=False)
    limits.update(Memory=1, PidsLimit=1)  # The warning was about something else, such as swap.
    assert "cannot attach" in failure_to_start()


def test_a_build_installs_nothing_on_the_host(monkeypatch):
    monkeypatch.setenv("PATH", "")
    api = Mock(**{"inspect_image.side_effect": docker.errors.NotFound("none")})
    api.pull.side_effect = [docker.credentials.StoreError("no helper"), conflict("no registry")]
    with pytest.raises(RunnerError, match="sudo apt-get install mmdebstrap"):
        build.build(api, "tag", {}, {}, refresh=False)
    assert api.pull.call_args.kwargs == {"auth_config": {}}


def test_a_moved_name_of_docker_fails_the_import(monkeypatch):
    monkeypatch.setattr(docker.APIClient, "build", lambda api: None)
    with pytest.raises(ImportError, match="_set_auth_headers"):
        importlib.reload(_compat)


def test_a_moved_name_of_playwright_fails_the_build(tmp_path):
    for name in install.TARGETS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(playwright.__file__).parent / name, tmp_path / name)
    install.check_targets(tmp_path)
    (tmp_path / "_impl/waiter.py").write_text("def wait_for_deadline(): ...")
    with pytest.raises(install.TargetMoved, match="wait_for_timeout"):
        install.check_targets(tmp_path)
