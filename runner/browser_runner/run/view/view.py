"""A run's live view: it admits viewers, and hands control to a person."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING

from browser_runner.run.view.state import Control, ViewState

if TYPE_CHECKING:
    from browser_runner.run.cdp import Channel
    from browser_runner.sandbox.sandbox import Sandbox

MAX_VIEWERS = 4
_TIME_FOR_LAST_WORDS = 5.0


class View(ViewState):
    """It costs nothing until somebody looks. Input is dropped unless there is a `control` that takes it."""

    def __init__(self) -> None:
        super().__init__()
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
