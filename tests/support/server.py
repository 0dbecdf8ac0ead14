"""A loopback listener that counts its TCP connections. All of them share one background event loop."""

import asyncio
import contextlib
import itertools
import socket
import threading
from functools import cache

from tests.support import certificates

_numbers = itertools.count(1)


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="test-servers", daemon=True).start()
    return loop


def _in_background(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result(30)


class _CountingSocket(socket.socket):
    """Counts at accept(), so that a connection whose TLS handshake fails is seen too."""

    accepted = 0

    def accept(self):
        connection = super().accept()
        self.accepted += 1
        return connection


class Server:
    """`tls` is False, True, "rsa", or a kind of bad certificate: "wrong-name", "expired" or "unknown-ca"."""

    def __init__(self, host=None, *, tls=False, http2=False, port=0, configure_tls=None):
        self.host = host or f"site{next(_numbers)}.localhost"
        self.scheme = "https" if tls else "http"
        self._socket = _CountingSocket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.bind(("127.0.0.1", port))
        self.port = self._socket.getsockname()[1]
        self.name = f"{self.host}:{self.port}"
        self.origin = f"{self.scheme}://{self.name}"
        self._clients = {}
        context = certificates.server_context(self.host, "good" if tls is True else tls, http2=http2) if tls else None
        if configure_tls:
            configure_tls(context)
        self._server = _in_background(asyncio.start_server(self._accept, sock=self._socket, ssl=context, backlog=512))

    def __str__(self):
        return self.name

    @property
    def connections(self):
        """How many TCP connections were ever accepted."""
        return self._socket.accepted

    @property
    def open_connections(self):
        return len(self._clients)

    def url(self, path="/"):
        return self.origin + path

    def ws_url(self, path="/"):
        return "ws" + self.url(path).removeprefix("http")

    def direct_url(self, path="/"):
        """The URL for a client on the host, whose resolver may not know *.localhost."""
        return f"{self.scheme}://127.0.0.1:{self.port}{path}"

    async def serve(self, reader, writer):
        raise NotImplementedError

    async def _accept(self, reader, writer):
        self._clients[asyncio.current_task()] = writer
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                await self.serve(reader, writer)
        finally:
            del self._clients[asyncio.current_task()]
            writer.close()

    def close(self):
        _in_background(self._close())

    async def _close(self):
        self._server.close()
        for task, writer in list(self._clients.items()):
            writer.transport.abort()
            task.cancel()


class RawSite(Server):
    """Answers each connection with fixed bytes once a request's head is in, or with `async handler(reader, writer)`."""

    def __init__(self, reply, host=None, **options):
        self.received = []
        self._reply = reply
        super().__init__(host, **options)

    async def serve(self, reader, writer):
        if callable(self._reply):
            await self._reply(reader, writer)
        else:
            self.received.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(self._reply)
            await writer.drain()
