"""The sandbox image: its name, which is a hash of its inputs, and the images that users build on it."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import docker
from docker.errors import NotFound
from playwright._repo_version import version as playwright_version

import browser_runner_guest
from browser_runner.errors import InputError
from browser_runner_guest import layout

GUEST = Path(browser_runner_guest.__file__).parent
PLAYWRIGHT = playwright_version


def inputs() -> list[Path]:
    return sorted(path for path in GUEST.iterdir() if path.suffix in (".py", ".js", ".sh") or path.name == "Dockerfile")


@cache
def name() -> str:
    digest = hashlib.sha256(PLAYWRIGHT.encode())
    for path in inputs():
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"browser-runner:{digest.hexdigest()[:12]}"


def _inspect(api: docker.APIClient, image: str) -> dict[str, Any] | None:
    try:
        return dict(api.inspect_image(image))  # type: ignore[no-untyped-call]
    except NotFound:
        return None


def exists(api: docker.APIClient, image: str) -> bool:
    return _inspect(api, image) is not None


def build(api: docker.APIClient, *, refresh: bool) -> str:
    if refresh or not exists(api, name()):
        from browser_runner.sandbox.docker.build import build_image

        build_image(api, refresh=refresh)
    return name()


def check_custom(api: docker.APIClient, image: str) -> tuple[str, list[str]]:
    """The id of an image that is built on ours, and the volumes that it declares."""
    if (found := _inspect(api, image)) is None:
        raise InputError(f"--image {image}: Docker has no such image. Build it, or run `docker pull {image}`.")
    version = (found["Config"].get("Labels") or {}).get(layout.PIPE_LABEL)
    if version != str(layout.PIPE_VERSION):
        cause = "it is not built on the sandbox image" if version is None else "it was built for another runner version"
        raise InputError(f"--image {image}: {cause}.\nRun `runner image build`, and build yours `FROM {name()}`.")
    return found["Id"], list(found["Config"].get("Volumes") or ())
