"""A run's live view, and the one place that says whether it takes input."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from browser_runner.run.view.addresses import Addresses

if TYPE_CHECKING:
    from browser_runner.run.cdp import Channel
    from browser_runner.sandbox.sandbox import Sandbox

MAX_VIEWERS = 4
_TIME_FOR_LAST_WORDS = 5.0


@dataclass(slots=True)
class Control:
    """A time in which a person drives. `on_driver` is told each person's name before their first input goes.

    `notice` is for the person. `finishes` has (name, insists) for each time that one says a sign-in is complete.
    `strangers` are origins that they can add to a sign-in's sites, which `on_trust` then does.
    """

    kind: Literal["sign-in", "teach", "takeover"]
    subject: str
    on_driver: Callable[[str], None]
    on_trust: Callable[[str, str], None] = lambda origin, by: None
    strangers: list[str] = field(default_factory=list)
    stage: Literal["driving", "doubted", "saving", "saved"] = "driving"
    notice: str = ""
    drivers: list[str] = field(default_factory=list)
    last_input_at: float | None = None
    finishes: asyncio.Queue[tuple[str, bool]] = field(default_factory=asyncio.Queue)

    @property
    def takes_input(self) -> bool:
        return self.stage in ("driving", "doubted")

    def note_input(self, by: str) -> None:
        if by not in self.drivers:
            self.on_driver(by)
            self.drivers.append(by)
        self.last_input_at = time.monotonic()


class View:
    """It costs nothing until somebody looks. Input is dropped unless there is a `control` that takes it."""

    def __init__(self) -> None:
        self.addresses = Addresses()
        self.control: Control | None = None
        self.last_words = ""
        self.ended = False
        self._sandbox: Sandbox | None = None
        self._settled = asyncio.Event()
        self._viewers: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def showing(self, sandbox: "Sandbox") -> AsyncIterator[None]:
        self._sandbox = sandbox
        self._settled.set()
        try:
            yield
        finally:
            self.end()
            if self._viewers:
                await asyncio.wait(self._viewers, timeout=_TIME_FOR_LAST_WORDS)

    def end(self) -> None:
        self.ended, self.control = True, None
        self._settled.set()

    @contextmanager
    def handed_over(self, control: Control) -> Iterator[None]:
        self.control = control
        try:
            yield
        finally:
            self.control = None

    async def attend(self, channel: "Channel", by: str) -> None:
        """Serve a person whose credential has been checked, until they leave or the run ends."""
        from browser_runner.run.view.viewer import Viewer

        await self._settled.wait()
        viewer = Viewer(self, channel, by)
        with suppress(ConnectionError):
            if self.ended or self._sandbox is None:
                await viewer.say_goodbye(self.last_words)
            elif len(self._viewers) >= MAX_VIEWERS:
                await viewer.say_goodbye(f"A run takes {MAX_VIEWERS} viewers at once. Close one, and reload.")
            else:
                self._viewers.add(left := asyncio.get_running_loop().create_future())
                try:
                    await viewer.watch(self._sandbox)
                finally:
                    self._viewers.remove(left)
                    left.set_result(None)
