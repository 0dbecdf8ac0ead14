"""`--record`: a picture of the browser for each page and each write, sealed with the run's other records.

A picture is a frame of the live view, so it has passed the same checks, and taking one does nothing to the page.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from browser_runner.errors import RunnerError
from browser_runner.run.cdp import open_devtools
from browser_runner.run.view.devtools import Devtools
from browser_runner.run.view.frames import Frame
from browser_runner.run.view.pictures import add_picture
from browser_runner.run.view.screen import Screen
from browser_runner.run.view.view import View
from browser_runner.sandbox.sandbox import Sandbox
from browser_runner.store.database import Store
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Problem, ReportProblem
from browser_runner_proxy.transport.streams import first_of

MAX_PICTURES = 1000
MAX_MEGABYTES = 100
_LONGEST_SIDE = 1280
# A picture is taken this long after a page's answer or a write, unless the next page or write comes first.
_PAGE_DELAY = 5.0
_WRITE_DELAY = 0.3
_LAST_PAGE_DELAY = 0.5
_LONGEST_WAIT = 3.0
_TICK = 0.05


@dataclass(slots=True)
class _Wanted:
    """The picture for event `seq`, of the tab at `url`. `frame` is the best so far.

    A page's is of a later `Screen.page` than `after_page`. A write's stays with the page that sent it.
    """

    seq: int
    url: str
    due: float
    after_page: int | None = None
    frame: Frame | None = None
    page: int = 0

    def consider(self, screen: Screen) -> None:
        is_right = screen.page > self.after_page if self.after_page is not None else self.page in (0, screen.page)
        is_drawn = screen.frame and screen.drawn_page == screen.page
        if is_right and is_drawn and screen.tab_at(self.url) in (None, screen.shown):
            self.frame, self.page = screen.frame, screen.page


@asynccontextmanager
async def recording(
    sandbox: Sandbox, view: View, store: Store, run_id: str, last_seq: Callable[[], int], report: ReportProblem
) -> AsyncIterator["Recorder"]:
    """Take pictures until the block ends, and then report those that are missing."""
    recorder = Recorder(view, store, run_id, last_seq, report)
    following = asyncio.create_task(recorder.follow(sandbox))
    try:
        yield recorder
    finally:
        try:
            await recorder.finish(following)
        finally:
            following.cancel()


class Recorder:
    """`watch` is a watcher of the gate, and `last_seq` gives the number of the event that the gate has just written."""

    def __init__(
        self, view: View, store: Store, run_id: str, last_seq: Callable[[], int], report: ReportProblem
    ) -> None:
        self._view = view
        self._store = store
        self._run_id = run_id
        self._last_seq = last_seq
        self._report = report
        self._screen: Screen | None = None
        self._loading: dict[Flow, int] = {}
        self._wanted: _Wanted | None = None
        self._count = self._size = self._missed = 0

    def watch(self, flow: Flow) -> None:
        request, response = flow.request, flow.response
        if flow.stage in (Stage.ALLOWED, Stage.REFUSED) and self._is_on() and (flow.is_write or request.is_navigation):
            self._take()
            if flow.is_write:
                sender = request.http.headers.get("referer") or request.http.url
                self._wanted = _Wanted(self._last_seq(), sender, time.monotonic() + _WRITE_DELAY)
                self._look()
            else:
                self._loading[flow] = self._last_seq()
        elif flow.stage in (Stage.ANSWERED, Stage.DONE) and flow in self._loading:
            seq = self._loading.pop(flow)
            if self._is_on() and not (response and response.headers.get("location")):
                self._take()
                page = self._screen.page if self._screen else 0
                self._wanted = _Wanted(seq, request.http.url, time.monotonic() + _PAGE_DELAY, page)

    async def follow(self, sandbox: Sandbox) -> None:
        """Keep the newest frame at hand. Returns when the browser has gone."""
        with suppress(RunnerError, ConnectionError):
            async with open_devtools(sandbox) as browser:
                screen = self._screen = Screen(Devtools(browser), _LONGEST_SIDE, keeps_frames=self._is_on)
                try:
                    await first_of(screen.listen(), screen.throttle(), self._take_when_due(screen))
                finally:
                    self._screen = None

    async def finish(self, following: asyncio.Task[None]) -> None:
        """Give the last page a moment to appear."""
        if self._wanted:
            self._wanted.due = min(self._wanted.due, time.monotonic() + _LAST_PAGE_DELAY)
        deadline = time.monotonic() + _LONGEST_WAIT
        while self._wanted and not following.done() and time.monotonic() < deadline:
            await asyncio.sleep(_TICK)
        self._take()
        if self._missed:
            message = f"--record has no picture for {self._missed} of {self._missed + self._count} pages and writes"
            self._report(Problem("pictures_missed", f"{message}: the browser had not drawn them in time"))

    def _is_on(self) -> bool:
        return self._view.control is None and self._count < MAX_PICTURES and self._size < MAX_MEGABYTES * 1_000_000

    async def _take_when_due(self, screen: Screen) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if not self._is_on():
                self._wanted = screen.frame = None
            elif wanted := self._wanted:
                self._look()
                if time.monotonic() >= wanted.due + (0 if wanted.frame else _LONGEST_WAIT):
                    self._take()
                else:
                    await screen.show(screen.tab_at(wanted.url) or screen.shown)

    def _look(self) -> None:
        if self._wanted and self._screen:
            self._wanted.consider(self._screen)

    def _take(self) -> None:
        self._look()
        wanted, self._wanted = self._wanted, None
        if not (wanted and self._is_on()):
            return
        if not (frame := wanted.frame):
            self._missed += 1
            return
        try:
            add_picture(self._store, self._run_id, wanted.seq, frame.jpeg)
        except RunnerError as error:
            self._report(Problem("picture_not_stored", f"--record could not store a picture: {error}"))
            return
        self._count, self._size = self._count + 1, self._size + len(frame.jpeg)
        if not self._is_on():
            limits = f"{MAX_PICTURES:,} pictures or {MAX_MEGABYTES} MB"
            self._report(Problem("too_many_pictures", f"--record stopped at its limit of {limits}"))
