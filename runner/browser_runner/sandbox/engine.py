"""What a sandbox needs of a container engine."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from browser_runner.errors import InputError
from browser_runner.sandbox.emulation import Emulation, choose_emulation
from browser_runner.sandbox.forms import Form, form_of

if TYPE_CHECKING:
    from browser_runner.settings import Settings
    from browser_runner_guest.protocol.pipe import Pipe


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    run_id: str
    image: str | None = None
    harness: bool = True
    script: str | None = None
    emulation: Emulation = field(default_factory=choose_emulation)

    @property
    def harness_form(self) -> Form | None:
        """Which Playwright to warm up beside Chromium. With the job still unknown, the commoner one."""
        if not self.harness:
            return None
        form = Form.SYNC if self.script is None else form_of(self.script)
        return None if form is Form.PROGRAM else form


class Launch(Protocol):
    """A container that is starting in the background."""

    def trust(self, ca_pem: str, ca_spki: str) -> None:
        """Give the run's CA, which Chromium waits for. Returns at once, in any thread."""

    async def connect(self, pipe: Pipe) -> None:
        """Join `pipe` to the guest, once the container runs. Raises RunnerError if it could not start."""

    def last_words(self) -> str:
        """The end of the guest's own stderr. Hostile."""

    def discard(self) -> None:
        """End the container and have it removed. Docker's is gone when this returns. Safe to repeat."""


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
