"""A client of Chromium's DevTools protocol, over a pair of pipes."""

import asyncio
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from browser_runner_guest.protocol.messages import Message

# Given an event's parameters, and the session that it came from: None for the browser's own.
type Listener = Callable[[Message, str | None], object]

_CRASHED = "Target crashed"  # As Chromium answers a command that comes after the crash.


class DevToolsError(Exception):
    """Chromium refused a command, or a script that it ran threw."""


class TabCrashed(DevToolsError):
    """The tab's process ended before it answered."""


class DevTools:
    def __init__(self, replies: asyncio.StreamReader, commands: asyncio.StreamWriter) -> None:
        self._replies = replies
        self._commands = commands
        self._numbers = itertools.count(1)
        self._waiting: dict[int, tuple[str | None, asyncio.Future[Message]]] = {}
        self._listeners: dict[str, list[Listener]] = {"Inspector.targetCrashed": [self._on_crash]}
        self._reading = asyncio.create_task(self._read())

    def on(self, event: str, listener: Listener) -> None:
        self._listeners.setdefault(event, []).append(listener)

    def send(self, method: str, session: str | None = None, /, **parameters: Any) -> asyncio.Future[Message]:
        """Send a command at once. Its reply, which may hold an error, can be ignored."""
        command = {"id": (number := next(self._numbers)), "method": method, "params": parameters}
        self._commands.write(json.dumps(command | ({"sessionId": session} if session else {})).encode() + b"\0")
        self._waiting[number] = session, (reply := asyncio.get_running_loop().create_future())
        return reply

    async def call(self, method: str, session: str | None = None, /, **parameters: Any) -> Message:
        message = await self.send(method, session, **parameters)
        if error := message.get("error"):
            raise (TabCrashed if error["message"] == _CRASHED else DevToolsError)(f"{method}: {error['message']}")
        return dict(message["result"])

    async def evaluate(self, session: str, script: str) -> Any:
        reply = await self.call("Runtime.evaluate", session, expression=script, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in reply:
            raise DevToolsError(reply["result"].get("description", "a script failed").partition("\n")[0])
        return reply["result"].get("value")

    def close(self) -> None:
        self._commands.close()

    async def _read(self) -> None:
        with suppress(asyncio.IncompleteReadError):
            while True:
                message = json.loads((await self._replies.readuntil(b"\0"))[:-1])
                for listener in self._listeners.get(message.get("method"), ()):
                    listener(message["params"], message.get("sessionId"))
                self._answer(message)

    def _answer(self, message: Message) -> None:
        if (waiting := self._waiting.pop(message.get("id", 0), None)) and not waiting[1].done():
            waiting[1].set_result(message)

    def _on_crash(self, _: Message, session: str | None) -> None:
        """Chromium keeps such a tab's commands until it is loaded again."""
        for number in [number for number, (tab, _) in self._waiting.items() if tab == session]:
            self._answer({"id": number, "error": {"message": _CRASHED}})
