"""Joins sockets on the container's loopback to streams of the pipe."""

import asyncio

from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import copy
from browser_runner_guest.protocol.pipe import MAX_FRAME, MAX_STREAMS, Pipe, Stream


async def serve_proxy(pipe: Pipe) -> asyncio.Server:
    slots = asyncio.Semaphore(MAX_STREAMS)  # Connections past the host's limit wait here.

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with slots:
            await join(stream := pipe.open(), reader, writer)
            await stream.wait_released()

    return await asyncio.start_server(relay, "127.0.0.1", layout.PROXY_PORT, limit=MAX_FRAME, backlog=1024)


async def join(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy both ways until the host is done."""

    async def to_host() -> None:
        try:
            await copy(reader, stream)
        except OSError:
            if not stream.is_closing():  # If the host has closed it, its last bytes are still to be delivered.
                stream.abort()

    sending = asyncio.create_task(to_host())
    try:
        await copy(stream, writer)
        closed = asyncio.create_task(stream.wait_closing())
        await asyncio.wait([sending, closed], return_when=asyncio.FIRST_COMPLETED)
        closed.cancel()
    except OSError:
        stream.abort()
    finally:
        sending.cancel()
        stream.close()
        writer.close()
