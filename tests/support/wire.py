"""Peers that send exactly what a test tells them to."""

import asyncio

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import ConnectionTerminated, RequestReceived, ResponseReceived, StreamReset
from wsproto.connection import Connection, ConnectionType
from wsproto.events import Message


async def keep_alive(reader, writer):
    """A raw site's handler that answers every request, and leaves closing to the other end."""
    while await reader.readuntil(b"\r\n\r\n"):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


class Http2:
    def __init__(self, reader, writer, *, client):
        config = H2Configuration(
            client, validate_outbound_headers=False, normalize_outbound_headers=False, header_encoding="latin-1"
        )
        self.h2, self.reader, self.writer = H2Connection(config), reader, writer
        self.h2.initiate_connection()
        self._events = []

    @classmethod
    async def through(cls, gate, site):
        return cls(*await gate.open(site.name, site.host, alpn="h2"), client=True)

    def flush(self):
        self.writer.write(self.h2.data_to_send())

    def request(self, site, path="/", method="GET", headers=(), end=True, **pseudo):
        pseudo = {"method": method, "scheme": "https", "authority": site.name, "path": path, **pseudo}
        stream_id = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream_id, [*((f":{k}", v) for k, v in pseudo.items()), *headers], end_stream=end)
        return stream_id

    def answer(self, stream_id, body=b"ok", headers=()):
        self.h2.send_headers(stream_id, [(":status", "200"), *headers])
        self.h2.send_data(stream_id, body, end_stream=True)
        self.flush()

    async def next(self, *kinds):
        """The next event of those kinds, or None once the connection has closed."""
        while True:
            while self._events:
                if isinstance(event := self._events.pop(0), kinds):
                    return event
            self.flush()
            try:
                data = await self.reader.read(65536)
            except OSError:
                return None
            if not data:
                return None
            self._events = self.h2.receive_data(data)

    async def next_request(self):
        return await self.next(RequestReceived)

    async def status(self):
        """Of the next response; None if the stream or the connection ends first."""
        event = await self.next(ResponseReceived, StreamReset, ConnectionTerminated)
        return int(dict(event.headers)[":status"]) if isinstance(event, ResponseReceived) else None


def handshake(site, path="/", method="GET", more=""):
    return (
        f"{method} {path} HTTP/1.1\r\nHost: {site.name}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n{more}\r\n"
    ).encode()


class WebSocket:
    def __init__(self, reader, writer, role=ConnectionType.CLIENT):
        self.reader, self.writer, self.protocol = reader, writer, Connection(role)

    @classmethod
    async def through(cls, gate, site, path="/", more=""):
        reader, writer = await gate.open(site.name, site.host if site.scheme == "https" else None)
        writer.write(handshake(site, path, more=more))
        assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
        return cls(reader, writer)

    @classmethod
    async def accept(cls, reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        return cls(reader, writer, ConnectionType.SERVER)

    def send(self, *events):
        self.writer.write(b"".join(map(self.protocol.send, events)))

    async def receive(self):
        """A whole message's data, another event, or None once the connection has closed."""
        parts = []
        while True:
            for event in self.protocol.events():
                if not isinstance(event, Message):
                    return event
                parts.append(event.data)
                if event.message_finished:
                    return "".join(parts) if isinstance(event.data, str) else b"".join(parts)
            if not (data := await asyncio.wait_for(self.reader.read(1 << 20), 60)):
                return None
            self.protocol.receive_data(data)
