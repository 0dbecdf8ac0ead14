"""One viewer's line to the browser: which tabs there are, and the latest frame of the one that is shown."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from browser_runner.run.view.devtools import Devtools, Json
from browser_runner.run.view.frames import MAX_SIDE, Frame
from browser_runner.run.view.messages import Fit, InputEvent

MAX_TABS = 30
_LONGEST_ID = 100
_LONGEST_TEXT = 2000
_FRAME_INTERVAL = 0.06
_QUIET = 0.3
_RETRY = 1.5


@dataclass(slots=True)
class Tab:
    """`number` is ours, and is what the viewer knows it by. `url` is only the browser's claim."""

    number: int
    target: str
    url: str = field(repr=False)


class Screen:
    """It shows each new tab, and goes back when that closes. While `follows`, it also shows a tab that navigates.

    A frame that comes while `keeps_frames` says no is dropped. `page` grows with each change of tab or document, and
    `drawn_page` is what it was when `frame` came.
    """

    def __init__(
        self, devtools: Devtools, longest_side: int = MAX_SIDE, keeps_frames: Callable[[], bool] = lambda: True
    ) -> None:
        self.tabs: dict[str, Tab] = {}
        self.shown: Tab | None = None
        self.frame: Frame | None = None
        self.page = self.drawn_page = 0
        self.dialog: Json | None = None
        self.follows = True
        self.takes_new_tabs = True
        self._devtools = devtools
        self._longest_side = longest_side
        self._keeps_frames = keeps_frames
        self._numbers = itertools.count(1)
        self._session: str | None = None
        self._fit: Fit | None = None
        self._unanswered: list[int] = []
        self._frame_came = asyncio.Event()

    async def listen(self) -> None:
        await self._devtools.send("Target.setDiscoverTargets", discover=True, filter=[{"type": "page"}])
        await self._devtools.listen(self._on_event)

    async def throttle(self) -> None:
        """Chromium sends a few frames ahead of our answers, and then drops the rest, perhaps the last one too."""
        may_be_stale = False
        while True:
            try:
                await asyncio.wait_for(self._frame_came.wait(), _QUIET if may_be_stale else _RETRY)
            except TimeoutError:
                # Chromium also refuses to start while a tab is between two pages.
                if may_be_stale or self.frame is None:
                    await self._start_frames()
                may_be_stale = False
                continue
            await asyncio.sleep(_FRAME_INTERVAL)
            self._frame_came.clear()
            numbers, self._unanswered = self._unanswered, []
            may_be_stale |= len(numbers) > 1
            for number in numbers:
                await self._tell_page("Page.screencastFrameAck", sessionId=number)

    def tab_at(self, url: str) -> Tab | None:
        """A tab that claims to be at this URL, or else at its origin. Among equals, the one that is shown."""
        tabs = sorted(self.tabs.values(), key=lambda tab: (tab.url.partition("#")[0] != url, tab is not self.shown))
        return next((tab for tab in tabs if tab.url.split("/", 3)[:3] == url.split("/", 3)[:3]), None)

    async def show(self, tab: Tab | None) -> None:
        if tab is self.shown:
            return
        left, self._session = self._session, None
        self.shown, self.frame, self.dialog, self._unanswered = tab, None, None, []
        self.page += 1
        if left:
            await self._devtools.send("Target.detachFromTarget", sessionId=left)
        if tab:
            await self._devtools.send("Target.attachToTarget", targetId=tab.target, flatten=True)

    async def give(self, given: InputEvent) -> None:
        """Input goes only to a page that the person has seen."""
        if self.frame or self.dialog:
            method, params = given.command(*((self.frame.width, self.frame.height) if self.frame else (0, 0)))
            await self._tell_page(method, **params)

    async def fit(self, size: Fit | None) -> None:
        self._fit = size
        if size:
            metrics = {"width": size.width, "height": size.height, "deviceScaleFactor": 0, "mobile": False}
            await self._tell_page("Emulation.setDeviceMetricsOverride", **metrics)

    async def _on_event(self, name: str, params: Json, session: object) -> None:
        match name, params:
            case "Target.attachedToTarget", {"sessionId": str(new), "targetInfo": {"targetId": str(target)}}:
                await self._attached(new[:_LONGEST_ID], target)
            case "Target.targetCreated" | "Target.targetInfoChanged", {
                "targetInfo": {"type": "page", "targetId": str(target), "url": str(url)}
            } if len(target) <= _LONGEST_ID:
                await self._note_tab(target, url[:_LONGEST_TEXT])
            case "Target.targetDestroyed", {"targetId": str(target)}:
                if self.tabs.pop(target, None) is self.shown:
                    await self.show(next(reversed(self.tabs.values()), None))
            case _ if self._session and session == self._session:
                self._on_page_event(name, params)

    def _on_page_event(self, name: str, params: Json) -> None:
        match name, params:
            case "Page.screencastFrame", {"sessionId": int(number)}:
                self._unanswered = [*self._unanswered[-8:], number]
                self._frame_came.set()
                with suppress(ValueError):
                    self.frame = Frame.parse(params) if self._keeps_frames() else None
                    self.drawn_page = self.page
            case "Page.frameNavigated", {"frame": dict(frame)} if "parentId" not in frame:
                self.page += 1
            case "Page.javascriptDialogOpening", {"type": str(kind), "message": str(text)}:
                self.dialog = {"text": text[:_LONGEST_TEXT], "asks_for_text": kind == "prompt"}
            case "Page.javascriptDialogClosed", _:
                self.dialog = None

    async def _note_tab(self, target: str, url: str) -> None:
        if tab := self.tabs.get(target):
            has_moved, tab.url = tab.url != url, url
            if has_moved and self.follows:
                await self.show(tab)
        elif self.takes_new_tabs and len(self.tabs) < MAX_TABS:
            tab = self.tabs[target] = Tab(next(self._numbers), target, url)
            # A job that opens a page of its own leaves the first one blank.
            if self.shown is None or url != "about:blank" or self.shown.url == url or not self.follows:
                await self.show(tab)

    async def _attached(self, session: str, target: str) -> None:
        if self._session or self.shown is None or self.shown.target != target:
            await self._devtools.send("Target.detachFromTarget", sessionId=session)
            return
        self._session = session
        await self._tell_page("Page.enable")
        await self._start_frames()

    async def _start_frames(self) -> None:
        await self._tell_page("Page.stopScreencast")
        await self.fit(self._fit)
        side = self._longest_side
        await self._tell_page("Page.startScreencast", format="jpeg", quality=75, maxWidth=side, maxHeight=side)

    async def _tell_page(self, method: str, /, **params: object) -> None:
        if self._session:
            await self._devtools.send(method, self._session, **params)
