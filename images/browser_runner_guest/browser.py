"""The signed-in Chromium: its process, and what each new page is told."""

import asyncio
import os
import re
import signal
from contextlib import suppress
from typing import Self

from browser_runner_guest import boot
from browser_runner_guest.devtools import DevTools, DevToolsError
from browser_runner_guest.downloads import Downloads
from browser_runner_guest.emulation import overrides
from browser_runner_guest.processes import Reaper, pipe_reader, pipe_writer
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import MAX_STORAGE, Message
from browser_runner_guest.storage import Storage

_AUTO_ATTACH = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
_TIME_TO_LOOK = 5.0
_SHOWS_SIGN_IN_FORM = """(fields => fields.length == 1 && fields[0].autocomplete != "new-password")(
    [...document.querySelectorAll("input[type=password]")]
        .filter(field => field.checkVisibility({visibilityProperty: true})))"""


class Browser:
    def __init__(self, pid: int, exited: asyncio.Future[int], devtools: DevTools, downloads: Downloads) -> None:
        self._reminders: list[asyncio.TimerHandle] = []
        self.exited = exited
        self.storage = Storage(devtools)
        self._pid = pid
        self._devtools = devtools
        self._overrides: dict[str, Message] = {}
        self._user_agent: Message | None = None
        devtools.on("Browser.downloadWillBegin", lambda event, _: downloads.on_begin(event))
        devtools.on("Browser.downloadProgress", lambda event, _: downloads.on_progress(event))
        devtools.on("Target.attachedToTarget", self._on_attached)
        self.up = asyncio.create_task(self._set_up())  # Gives the path of the browser's WebSocket.

    @classmethod
    async def attach(cls, process: boot.Chromium, reaper: Reaper, downloads: Downloads) -> Self:
        exited = reaper.watch(process.pid)
        # In a reply, each character of a store can take six.
        devtools = DevTools(await pipe_reader(process.replies, 8 * MAX_STORAGE), await pipe_writer(process.commands))
        return cls(process.pid, exited, devtools, downloads)

    async def kill(self) -> None:
        os.killpg(self._pid, signal.SIGKILL)
        await self.exited
        self._devtools.close()

    async def shows_a_page(self) -> bool:
        targets = (await self._devtools.call("Target.getTargets"))["targetInfos"]
        return any(target["type"] == "page" and target["url"] != "about:blank" for target in targets)

    async def sign_in_pages(self) -> list[str]:
        """The URLs of the signed-in context's first tabs, where they show one password field, not for a new one."""
        found = []
        with suppress(TimeoutError, DevToolsError):  # A tab that is busy or has a dialog open does not answer.
            async with asyncio.timeout(_TIME_TO_LOOK):
                targets = (await self._devtools.call("Target.getTargets"))["targetInfos"]
                others = (await self._devtools.call("Target.getBrowserContexts"))["browserContextIds"]
                tabs = [each for each in targets if each["type"] == "page" and each["browserContextId"] not in others]
                for tab in [each for each in tabs if each["url"].startswith("http")][:3]:
                    attached = await self._devtools.call(
                        "Target.attachToTarget", targetId=tab["targetId"], flatten=True
                    )
                    if await self._devtools.evaluate(attached["sessionId"], _SHOWS_SIGN_IN_FORM):
                        found.append(tab["url"][:2000])
        return found

    async def prepare_pages(self, user_agent: str | None, device: Message | None) -> None:
        """Give each page, frame and worker its user agent, device and sessionStorage, as it appears."""
        self._user_agent, self._overrides = overrides(user_agent, device)
        if self._user_agent or self.storage.has_session_storage:
            await self._devtools.call("Target.setAutoAttach", **_AUTO_ATTACH)
            await self._devtools.call("Browser.getVersion")  # By now the first page's own commands have been taken.

    def keep_allowing_downloads(self) -> None:
        """Chromium denies them again when a job's Playwright disconnects, soon after the job ends, and tells no one."""
        delays = (0, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4)
        self._reminders += [asyncio.get_running_loop().call_later(delay, self._allow_downloads) for delay in delays]

    def leave_downloads_to_the_job(self) -> None:
        """A job may choose its own folder for them, which a reminder from the last job would undo."""
        if self._reminders:
            self._allow_downloads()
        while self._reminders:
            self._reminders.pop().cancel()

    def _allow_downloads(self) -> None:
        behavior = {"behavior": "allowAndName", "downloadPath": layout.DOWNLOADS, "eventsEnabled": True}
        self._devtools.send("Browser.setDownloadBehavior", **behavior)

    async def _set_up(self) -> str:
        send = self._devtools.send
        send("Target.setDiscoverTargets", discover=True)
        self._allow_downloads()
        for name in layout.PERMISSIONS:
            send("Browser.setPermission", permission={"name": name}, setting="granted")
        while True:
            targets = (await self._devtools.call("Target.getTargets"))["targetInfos"]
            listening = re.search("DevTools listening on ws://[^/]+(/.+)\n", read_log())
            if listening and (page := next((target for target in targets if target["type"] == "page"), None)):
                self.storage.context = page["browserContextId"]
                return listening[1]
            await asyncio.sleep(0.005)

    def _on_attached(self, event: Message, _: str | None) -> None:
        session, target, send = event["sessionId"], event["targetInfo"], self._devtools.send
        if target["type"] == "page" and target["browserContextId"] == self.storage.context:
            self.storage.prepare_tab(session)
            for method, parameters in self._overrides.items():
                send(method, session, **parameters)
        if self._user_agent:
            send("Network.setUserAgentOverride", session, **self._user_agent)
            send("Target.setAutoAttach", session, **_AUTO_ATTACH)
        send("Runtime.runIfWaitingForDebugger", session)


def read_log() -> str:
    """What Chromium logged as it started."""
    with suppress(OSError), os.fdopen(os.open(layout.CHROMIUM_LOG, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:
        return log.read(65536).decode(errors="replace")[-4000:]
    return ""
