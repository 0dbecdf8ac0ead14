"""Starting a container on any engine. A start has its own thread, so that it overlaps the host's imports."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Protocol

from browser_runner.errors import RunnerError
from browser_runner.sandbox.emulation import Emulation, choose_emulation
from browser_runner.sandbox.forms import Form
from browser_runner.sandbox.packages import Packages
from browser_runner.settings import Settings
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import encode
from browser_runner_guest.protocol.pipe import Pipe

KEPT_STDERR = 2000
SWEEP_INTERVAL = 60


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    run_id: str
    image: str | None = None
    harness: Form | None = Form.SYNC  # Which Playwright to warm up beside Chromium.
    emulation: Emulation = field(default_factory=choose_emulation)
    packages: Packages | None = None  # To add to our image, where the engine can build.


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


class Discarded(RunnerError):
    def __init__(self) -> None:
        super().__init__("The sandbox was discarded.")


class BaseLaunch:
    """The thread resolves `_started` with a socket to the guest, on which the boot config comes first."""

    def __init__(self, settings: Settings, spec: SandboxSpec) -> None:
        self._settings = settings
        self._spec = spec
        self._authority: Future[tuple[str, str] | None] = _promise()
        self._started: Future[socket.socket] = _promise()
        self._socket: socket.socket | None = None

    def trust(self, ca_pem: str, ca_spki: str) -> None:
        self._settle_authority((ca_pem, ca_spki))

    def _settle_authority(self, authority: tuple[str, str] | None) -> None:
        """The first call counts. None releases a thread that waits for a CA that will never come."""
        with suppress(InvalidStateError):
            self._authority.set_result(authority)

    def _wait_for_authority(self) -> tuple[str, str]:
        if (authority := self._authority.result()) is None:
            raise Discarded
        return authority

    def _boot_config(self) -> bytes:
        authority = self._wait_for_authority()
        return encode(
            {
                "version": layout.PIPE_VERSION,
                "ca_pem": authority[0],
                "ca_spki": authority[1],
                "harness": self._spec.harness,
                "heartbeat_limit": layout.HEARTBEAT_LIMIT,
                "chromium_sandbox": self._settings.chromium_sandbox,
                **asdict(self._spec.emulation),
            }
        )

    async def _join(self, protocol: Callable[[], asyncio.Protocol]) -> None:
        sock = await asyncio.wrap_future(self._started)
        self._socket = None  # The loop closes it from here on.
        await asyncio.get_running_loop().create_connection(protocol, sock=sock)


def _promise[T]() -> Future[T]:
    """A future that stays as it is when a task that waits for it is cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    return future
