"""Responses that last: a run's events, and WebSockets."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from browser_runner.client.connection import EVENTS
from browser_runner_proxy.transport.streams import first_of

STALLED_AFTER = 60.0


async def while_connected[T](receive: Receive, work: Coroutine[object, object, T]) -> T:
    """Do the work, or cancel it and raise ClientDisconnect. The request's body must not be needed any more."""

    async def until_gone() -> T:
        while (await receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    return await first_of(work, until_gone())


class EventResponse(StreamingResponse):
    """`on_close` is closed however the response ends. A client that reads nothing for long counts as gone."""

    def __init__(
        self,
        content: AsyncIterator[bytes],
        status: int = 200,
        headers: Mapping[str, str] = {"content-type": EVENTS},
    ) -> None:
        # The header tells nginx not to gather the events.
        super().__init__(content, status, {**headers, "x-accel-buffering": "no"})
        self.on_close = AsyncExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Scope) -> None:
            async with asyncio.timeout(STALLED_AFTER):
                await send(message)

        async with self.on_close:
            with suppress(ClientDisconnect, OSError):
                await while_connected(receive, self.stream_response(send_in_time))
