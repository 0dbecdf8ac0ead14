"""Commands and events on a DevTools connection. What comes back is the sandbox's word, and may have any shape."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from browser_runner.run.cdp import Channel

type Json = dict[str, Any]
type OnEvent = Callable[[str, Json, object], Awaitable[None]]


class Devtools:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}

    async def send(self, method: str, session: str | None = None, /, **params: Any) -> None:
        """Without waiting for the reply, which for a click comes only once a dialog that it opened has closed."""
        await self._send(next(self._numbers), method, session, params)

    async def call(self, method: str, session: str | None = None, /, **params: Any) -> Json:
        """The result; empty if the command failed. `listen` must be running."""
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            await self._send(number, method, session, params)
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def listen(self, on_event: OnEvent | None = None) -> None:
        """Returns when the browser has gone. An event is a name, its parameters and its session."""
        while (text := await self._channel.receive()) is not None:
            match message := json.loads(text):
                case {"id": int(number)} if (reply := self._waiting.get(number)) and not reply.done():
                    result = message.get("result")
                    reply.set_result(result if isinstance(result, dict) else {})
                case {"method": str(name), "params": dict(params)} if on_event:
                    await on_event(name, params, message.get("sessionId"))
            await asyncio.sleep(0)  # A flood of events must not keep the gate waiting.

    async def _send(self, number: int, method: str, session: str | None, params: Json) -> None:
        command = {"id": number, "method": method, "params": params}
        await self._channel.send(json.dumps(command | ({"sessionId": session} if session else {})))
