"""The byte stream that both sides of the gate are reduced to."""

import asyncio
import contextlib
import socket
import ssl
import struct
from collections.abc import Coroutine
from typing import Literal, Protocol

READ_SIZE = 256 * 1024

# Set where a site asked for a client certificate: whether we had one for it.
type CertificateRequest = Literal["missing", "presented"]


class ByteStream(Protocol):
    async def read(self, n: int, /) -> bytes: ...

    def write(self, data: bytes, /) -> None: ...

    async def drain(self) -> None: ...

    def close(self) -> None: ...


class SocketStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self.client_certificate: CertificateRequest | None = None

    @classmethod
    async def over(
        cls, connected: socket.socket, tls: ssl.SSLContext | None = None, name: str | None = None
    ) -> "SocketStream":
        return cls(*await asyncio.open_connection(sock=connected, ssl=tls, server_hostname=name, limit=READ_SIZE))

    @property
    def alpn(self) -> str | None:
        tls = self.writer.get_extra_info("ssl_object")
        return tls.selected_alpn_protocol() if tls else None

    async def read(self, n: int) -> bytes:
        return await self.reader.read(n)

    def write(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)

    async def drain(self) -> None:
        await self.writer.drain()

    def close(self) -> None:
        # Not a graceful close: what is still buffered when a run stops must not go on being sent.
        self.writer.transport.abort()

    def reset_on_close(self) -> None:
        """Make the peer see an error where it would have seen an end."""
        if not self.writer.is_closing():
            with contextlib.suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)


async def splice(one: ByteStream, other: ByteStream) -> None:
    """Copy bytes both ways until either side ends."""

    async def copy(source: ByteStream, sink: ByteStream) -> None:
        while data := await source.read(READ_SIZE):
            sink.write(data)
            await sink.drain()

    await first_of(copy(one, other), copy(other, one))


async def first_of[T](*work: Coroutine[object, object, T]) -> T:
    """Run all, return the first result, and cancel the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
