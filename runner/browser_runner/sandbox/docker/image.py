"""The sandbox image: whether the engine has it, and the images that users build on it."""

from typing import Any

import docker
from docker.errors import NotFound

from browser_runner.errors import InputError
from browser_runner.sandbox.recipe import image_name
from browser_runner_guest.protocol import layout


def _inspect(api: docker.APIClient, image: str) -> dict[str, Any] | None:
    try:
        return dict(api.inspect_image(image))  # type: ignore[no-untyped-call]
    except NotFound:
        return None


def image_id(api: docker.APIClient, image: str) -> str | None:
    found = _inspect(api, image)
    return found["Id"] if found else None


def check_custom(api: docker.APIClient, image: str) -> tuple[str, list[str]]:
    """The id of an image that is built on ours, and the volumes that it declares."""
    if (found := _inspect(api, image)) is None:
        raise InputError(f"--image {image}: Docker has no such image. Build it, or run `docker pull {image}`.")
    version = (found["Config"].get("Labels") or {}).get(layout.PIPE_LABEL)
    if version != str(layout.PIPE_VERSION):
        cause = "it is not built on the sandbox image" if version is None else "it was built for another runner version"
        advice = f"Run `runner image build`, and build yours `FROM {image_name()}`."
        raise InputError(f"--image {image}: {cause}.\n{advice}")
    return found["Id"], list(found["Config"].get("Volumes") or ())
