"""The engine's attach connection, as the bytes of the pipe."""

import asyncio
import select
import socket
import ssl
import struct
import threading
from contextlib import closing, suppress
from typing import Any

from browser_runner.sandbox.docker._compat import unwrap_attached
from browser_runner.sandbox.launch import KEPT_STDERR
from browser_runner_guest.protocol.pipe import MAX_FRAME, Pipe

_HEADER = struct.Struct("!B3xI")
_STDOUT = 1


def plain_socket(attached: Any) -> socket.socket:
    """The docker library returns another type for each transport. asyncio can take only a plain socket."""
    channel, response = unwrap_attached(attached)
    channel.settimeout(None)
    if type(channel) is socket.socket:
        ours = channel.dup()
        response.close()
        return ours
    ours, theirs = socket.socketpair()
    threading.Thread(target=_pump, args=(channel, response, theirs), name="docker-attach", daemon=True).start()
    return ours


def _pump(channel: Any, response: Any, local: socket.socket) -> None:
    """TLS or SSH. One thread does both directions, because a TLS connection may not be shared by two.

    Sending may block, but never for good: both ends of the pipe always read.
    """
    with suppress(OSError), local, closing(response), closing(channel):
        poller = select.poll()
        for end in (channel, local):
            poller.register(end, select.POLLIN)
        while True:
            buffered = isinstance(channel, ssl.SSLSocket) and channel.pending()
            for fd in [channel.fileno()] if buffered else dict(poller.poll()):
                source, target = (local, channel) if fd == local.fileno() else (channel, local)
                if not (data := source.recv(MAX_FRAME)):
                    return
                target.sendall(data)


class Demultiplexer(asyncio.Protocol):
    """Undoes Docker's own framing. The guest's stdout is the pipe; of its stderr, only the end is kept."""

    def __init__(self, pipe: Pipe) -> None:
        self.stderr = b""
        self._pipe = pipe
        self._header = b""
        self._kind = self._left = 0

    def data_received(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            size = self._left or _HEADER.size - len(self._header)
            part, rest = rest[:size], rest[size:]
            if not self._left:
                self._header += part
                if len(self._header) == _HEADER.size:
                    (self._kind, self._left), self._header = _HEADER.unpack(self._header), b""
                continue
            self._left -= len(part)
            if self._kind == _STDOUT:
                self._pipe.data_received(part)
            else:
                self.stderr = (self.stderr + part)[-KEPT_STDERR:]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._pipe.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pipe.connection_lost(exc)

    def pause_writing(self) -> None:
        self._pipe.pause_writing()

    def resume_writing(self) -> None:
        self._pipe.resume_writing()
