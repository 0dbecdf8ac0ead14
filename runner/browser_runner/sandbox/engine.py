"""What a sandbox needs of a container engine."""

from typing import Protocol

from browser_runner.errors import InputError
from browser_runner.sandbox.launch import Launch, SandboxSpec
from browser_runner.settings import Settings


class Engine(Protocol):
    def launch(self, spec: SandboxSpec) -> Launch:
        """Returns at once, and needs no event loop."""

    def build_image(self, *, refresh: bool = False) -> str:
        """The name of our image, built if it is missing. `refresh` builds it anew, with today's packages."""

    def built_image(self) -> str | None:
        """The name of our image, if it has been built."""

    def describe(self) -> str: ...

    def sweep(self) -> int:
        """Remove the containers whose runner is gone, and count them."""


def open_engine(settings: Settings) -> Engine:
    if settings.engine == "docker":
        from browser_runner.sandbox.docker.engine import DockerEngine

        return DockerEngine(settings)
    try:
        from browser_runner.sandbox.kubernetes.engine import KubernetesEngine
    except ModuleNotFoundError:
        advice = "Run `pip install 'browser-runner[kubernetes]'`."
        raise InputError(f"RUNNER_ENGINE=kubernetes needs more packages. {advice}") from None
    return KubernetesEngine(settings)
