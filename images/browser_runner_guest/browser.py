"""The guest's own line to the signed-in Chromium: the DevTools protocol, over a pair of pipes."""

import asyncio
import itertools
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from browser_runner_guest.downloads import Downloads
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import Message

_COOKIE_FIELDS = ("name", "value", "domain", "path", "secure", "httpOnly", "sameSite")


class BrowserError(Exception):
    """Chromium refused a command."""


class Browser:
    def __init__(self, replies: asyncio.StreamReader, commands: asyncio.StreamWriter) -> None:
        self.downloads = Downloads()
        self.visited: set[str] = set()  # Origins.
        self._replies = replies
        self._commands = commands
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self._user_agent = ""

    async def listen(self) -> None:
        """Returns when Chromium has gone."""
        with suppress(asyncio.IncompleteReadError):
            while True:
                message = json.loads((await self._replies.readuntil(b"\0"))[:-1])
                if "method" in message:
                    self._on_event(message["method"], message["params"])
                elif (reply := self._waiting.pop(message["id"], None)) and not reply.done():
                    reply.set_result(message)

    async def set_up(self) -> str:
        """Wait for the first page. Returns the path of the browser's WebSocket."""
        self._send("Target.setDiscoverTargets", discover=True)
        self._send(
            "Browser.setDownloadBehavior", behavior="allowAndName", downloadPath=layout.DOWNLOADS, eventsEnabled=True
        )
        while True:
            targets = (await self._call("Target.getTargets"))["targetInfos"]
            listening = re.search("DevTools listening on ws://[^/]+(/.+)\n", read_log())
            if listening and any(target["type"] == "page" for target in targets):
                return listening[1]
            await asyncio.sleep(0.005)

    async def add_cookies(self, cookies: list[Message]) -> list[str]:
        """Returns the names of those that Chromium will not take."""
        try:
            await self._call("Storage.setCookies", cookies=[_cookie_parameter(cookie) for cookie in cookies])
        except BrowserError:
            # One bad cookie fails its whole batch.
            if (middle := len(cookies) // 2) == 0:
                return [cookie["name"] for cookie in cookies]
            return await self.add_cookies(cookies[:middle]) + await self.add_cookies(cookies[middle:])
        return []

    async def use_user_agent(self, user_agent: str) -> None:
        """Chromium is already running, so each page, frame and worker is told as it appears."""
        self._user_agent = user_agent
        with Path(layout.CHROMIUM_FLAGS).open("a") as flags:
            flags.write(f"--user-agent={user_agent}\n")
        await self._call("Target.setAutoAttach", autoAttach=True, waitForDebuggerOnStart=True, flatten=True)
        await self._call("Browser.getVersion")  # By now the first page's own commands have been taken.

    def _on_event(self, name: str, event: Message) -> None:
        if name == "Browser.downloadWillBegin":
            self.downloads.begin(event["guid"], event["suggestedFilename"])
        elif name == "Browser.downloadProgress":
            self.downloads.progress(event["guid"], event["state"], event["receivedBytes"], event.get("filePath"))
        elif name == "Target.targetInfoChanged" and event["targetInfo"]["url"].startswith(("http://", "https://")):
            self.visited.add("/".join(event["targetInfo"]["url"].split("/", 3)[:3]))
        elif name == "Target.attachedToTarget" and self._user_agent:
            session = event["sessionId"]
            self._send("Network.setUserAgentOverride", session, userAgent=self._user_agent)
            self._send("Target.setAutoAttach", session, autoAttach=True, waitForDebuggerOnStart=True, flatten=True)
            self._send("Runtime.runIfWaitingForDebugger", session)

    def _send(self, method: str, session: str | None = None, **parameters: Any) -> int:
        command = {"id": (number := next(self._numbers)), "method": method, "params": parameters}
        self._commands.write(json.dumps(command | ({"sessionId": session} if session else {})).encode() + b"\0")
        return number

    async def _call(self, method: str, **parameters: Any) -> Message:
        reply = self._waiting[self._send(method, **parameters)] = asyncio.get_running_loop().create_future()
        message = await reply
        if "error" in message:
            raise BrowserError(f"{method}: {message['error']['message']}")
        return dict(message["result"])


def _cookie_parameter(cookie: Message) -> Message:
    """A storageState cookie, as the DevTools protocol spells it."""
    parameter = {name: cookie[name] for name in _COOKIE_FIELDS if name in cookie}
    if cookie.get("expires", -1) > 0:
        parameter["expires"] = cookie["expires"]
    if cookie.get("partitionKey"):
        parameter["partitionKey"] = {
            "topLevelSite": cookie["partitionKey"],
            "hasCrossSiteAncestor": cookie.get("_crHasCrossSiteAncestor", True),
        }
    return parameter


def read_log() -> str:
    """What Chromium logged as it started."""
    with suppress(OSError), os.fdopen(os.open(layout.CHROMIUM_LOG, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:
        return log.read(65536).decode(errors="replace")[-4000:]
    return ""
