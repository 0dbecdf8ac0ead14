"""An exec's WebSocket, as the bytes of the pipe. Each message opens with the number of its stream."""

import asyncio
from contextlib import suppress

import aiohttp

from browser_runner.sandbox.launch import KEPT_STDERR
from browser_runner_guest.protocol.pipe import MAX_FRAME

_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))


class ExecChannel:
    """The guest's stdout is the pipe. Of its stderr, only the end is kept; `status` is the runtime's last word."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse[bool]) -> None:
        self.stderr = self.status = b""
        self._websocket = websocket

    async def read(self) -> bytes:
        """Empty at the end."""
        while (message := await self._websocket.receive()).type is aiohttp.WSMsgType.BINARY:
            stream, data = message.data[:1], message.data[1:]
            if stream == _STDOUT and data:
                return bytes(data)
            if stream == _STDERR:
                self.stderr = (self.stderr + data)[-KEPT_STDERR:]
            elif stream == _STATUS:
                self.status = (self.status + data)[:KEPT_STDERR]
        return b""

    async def write(self, data: bytes) -> None:
        await self._websocket.send_bytes(_STDIN + data)

    async def aclose(self) -> None:
        await self._websocket.close()

    async def join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Copy both ways until either side ends."""

        async def inwards() -> None:
            with suppress(OSError, aiohttp.ClientError):
                while data := await reader.read(MAX_FRAME):
                    await self.write(data)

        async def outwards() -> None:
            with suppress(OSError, aiohttp.ClientError):
                while data := await self.read():
                    writer.write(data)
                    await writer.drain()

        copies = [asyncio.create_task(inwards()), asyncio.create_task(outwards())]
        try:
            await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for copy in copies:
                copy.cancel()
            writer.close()
