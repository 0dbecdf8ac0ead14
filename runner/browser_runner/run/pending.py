"""A sandbox that is starting, with no secret and no policy yet."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Self

from browser_runner.errors import InputError
from browser_runner.sandbox.emulation import Emulation, choose_emulation
from browser_runner.sandbox.engine import open_engine
from browser_runner.sandbox.forms import Form
from browser_runner.sandbox.job import Job
from browser_runner.sandbox.launch import Launch, SandboxSpec
from browser_runner.settings import Settings
from browser_runner.store.ids import new_id

if TYPE_CHECKING:
    from browser_runner.run.head_start import Connections
    from browser_runner.sandbox.sandbox import Sandbox
    from browser_runner_proxy.transport.authority import Authority


@dataclass(frozen=True, slots=True)
class PendingSandbox:
    run_id: str
    launch: Launch
    # Makes the run's CA and gives it to the guest, which starts nothing until then. Each call returns the same one.
    boot: Callable[[], "Authority"]
    # Set by a pool, which has connected to the sandbox to warm it, and which removes it.
    opened: "Sandbox | None" = None
    has_job_packages: bool = False
    # Those that its preload has left open.
    connections: "Connections | None" = None

    def ignores_header(self, job: Job) -> bool:
        """Whether the job's `# /// script` header asks for packages that were not added to this sandbox's image."""
        try:
            return not self.has_job_packages and job.packages is not None
        except InputError:  # A header that is not used may name what we would refuse to install, such as a URL.
            return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """A run removes its own sandbox. This is for the case that no run got as far as opening it."""
        self.launch.discard()


def prestart_sandbox(
    settings: Settings, image: str | None, job: Job | None, *, harness: bool, emulation: Emulation | None = None
) -> PendingSandbox:
    """Start a container in the background, with no credentials or policy. Pass it to `start_run`, or close it."""
    pending = create_sandbox(settings, image, job, harness=harness, emulation=emulation)
    try:
        pending.boot()
    except BaseException:
        pending.launch.discard()
        raise
    return pending


def create_sandbox(
    settings: Settings, image: str | None, job: Job | None, *, harness: bool, emulation: Emulation | None
) -> PendingSandbox:
    """Like `prestart_sandbox`, but no browser starts and no image is built until `boot` is called."""
    run_id = new_id()
    form = job.form if job else Form.SYNC  # With the job still unknown, the commonest.
    warmed = form if harness and form in (Form.SYNC, Form.ASYNC) else None
    can_add_packages = settings.engine == "docker" and not (image or settings.image)
    packages = job.packages if job and can_add_packages else None
    spec = SandboxSpec(run_id, image, warmed, emulation or choose_emulation(), packages)
    launch = open_engine(settings).launch(spec)
    return PendingSandbox(run_id, launch, cache(partial(_boot, launch)), has_job_packages=packages is not None)


def _boot(launch: Launch) -> "Authority":
    from browser_runner_proxy.transport.authority import Authority

    authority = Authority()
    launch.trust(authority.pem, authority.spki)
    return authority
