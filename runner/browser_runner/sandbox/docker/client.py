"""Reaching the Docker engine, and saying what to do when that fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import docker
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException

from browser_runner.errors import RunnerError
from browser_runner.terminal import one_line


def connect() -> docker.APIClient:
    """The engine that the `docker` command would use: DOCKER_HOST, or else the current context."""
    with explained():
        api: docker.APIClient = docker.from_env(version=DEFAULT_DOCKER_API_VERSION).api
        # Before the first request: else HTTPS_PROXY would carry it, and REQUESTS_CA_BUNDLE replace the engine's CA.
        api.trust_env = False
        # The library would ask /version, for which the engine runs three programs.
        greeting = api.get(f"{api.base_url}/_ping", timeout=api.timeout)
        api._version = greeting.headers.get("Api-Version", api.api_version)  # type: ignore[attr-defined]
    return api


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise RunnerError(f"Docker refused: {one_line(str(error.explanation or error))}") from None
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
    if isinstance(cause, FileNotFoundError) and not host and not shutil.which("docker"):
        return "Docker is not installed. Install it: https://docs.docker.com/get-docker/"
    if isinstance(cause, FileNotFoundError | ConnectionRefusedError):
        return f"Docker is not running{where}. Start Docker Desktop, or run `sudo systemctl start docker`."
    if "paramiko" in str(error):
        return f"Docker{where} is reached by SSH, which needs one more package. Run `pip install 'docker[ssh]'`."
    return f"Docker could not be reached{where}: {one_line(str(cause))}. Check that `docker info` works."
