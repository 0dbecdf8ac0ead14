"""Reaching the Docker engine, and saying what to do when that fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import docker
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException

from browser_runner.errors import RunnerError
from browser_runner.sandbox.docker._compat import set_api_version
from browser_runner.terminal import one_line


class Greeting(NamedTuple):
    api: docker.APIClient
    is_podman: bool


def connect() -> docker.APIClient:
    return greet().api


def greet() -> Greeting:
    """Reach the engine that the `docker` command would use: DOCKER_HOST, or else the current context."""
    with explained():
        api: docker.APIClient = docker.from_env(version=DEFAULT_DOCKER_API_VERSION).api
        # Before the first request: else HTTPS_PROXY would carry it, and REQUESTS_CA_BUNDLE replace the engine's CA.
        api.trust_env = False
        # The library would ask /version, for which the engine runs three programs.
        headers = api.get(f"{api.base_url}/_ping", timeout=api.timeout).headers
        set_api_version(api, headers.get("Api-Version", api.api_version))
    return Greeting(api, "Libpod-Api-Version" in headers)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise RunnerError(f"The engine refused: {one_line(str(error.explanation or error))}") from None
    except (DockerException, OSError) as error:
        raise RunnerError(_advice(error)) from None


def _advice(error: Exception) -> str:
    host = os.environ.get("DOCKER_HOST")
    where = f" at {one_line(host)} (DOCKER_HOST)" if host else ""
    cause: BaseException = error
    while deeper := cause.__cause__ or cause.__context__:
        cause = deeper
    if isinstance(cause, PermissionError) and os.path.isdir("/etc/browser-runner/clients"):  # noqa: PTH112
        # `runner service install` made that folder. An agent that reached the engine could read every login.
        return (
            f"This user may not use Docker{where}, and must not: a service is installed here. "
            "Leave out --server local, or have the operator run `sudo runner service install --user NAME`."
        )
    if isinstance(cause, PermissionError):
        return f"This user may not use Docker{where}. Run `sudo usermod -aG docker $USER`, and log in again."
    if isinstance(cause, FileNotFoundError) and not host and shutil.which("podman") and not shutil.which("dockerd"):
        return (
            "No engine answers. To use Podman, run `systemctl --user enable --now podman.socket`, "
            "and set DOCKER_HOST=unix://$XDG_RUNTIME_DIR/podman/podman.sock."
        )
    if isinstance(cause, FileNotFoundError) and not host and not shutil.which("docker"):
        return "Docker is not installed. Install it: https://docs.docker.com/get-docker/"
    if isinstance(cause, FileNotFoundError | ConnectionRefusedError):
        return f"Docker is not running{where}. Start Docker Desktop, or run `sudo systemctl start docker`."
    if "paramiko" in str(error):
        return f"Docker{where} is reached by SSH, which needs one more package. Run `pip install 'docker[ssh]'`."
    return f"Docker could not be reached{where}: {one_line(str(cause))}. Check that `docker info` works."
