"""The DevTools protocol (CDP) of a run's browser, for clients outside the sandbox.

What answers on the debugging port may be the job's own program, and CDP clients trust their browser. So no byte is
passed through: each side has its own WebSocket, and each message from the sandbox is parsed and checked.
"""

import asyncio
import hmac
import json
import re
import secrets
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from logging import Logger
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from websockets import ConnectionClosed, Frame, Opcode, Request, Response, State
from websockets.asyncio.server import ServerConnection, serve
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from browser_runner.errors import RunnerError
from browser_runner.run.own_ports import announce
from browser_runner.terminal import one_line
from browser_runner_guest.protocol import layout
from browser_runner_proxy.transport.streams import READ_SIZE, ByteStream, first_of

if TYPE_CHECKING:
    from browser_runner.sandbox.sandbox import Sandbox

MAX_MESSAGE = 64 * 1024 * 1024
MAX_CLIENTS = 8

_HANDSHAKE_TIME = 30.0
_DOWNLOAD_EVENT = re.compile(r"(Browser|Page)\.download(WillBegin|Progress)")
_GUID = re.compile(r"[0-9A-Fa-f-]{32,36}")
# The library's log lines quote URLs, which hold the token.
_SILENT = Logger(__name__, level=100)


class Channel(Protocol):
    """Whole text messages, both ways."""

    async def send(self, message: str) -> None:
        """Raises ConnectionError once the other side has gone."""

    async def receive(self) -> str | None:
        """None once the other side has gone."""


async def relay(one: Channel, other: Channel) -> None:
    """Pass messages both ways until either side goes."""

    async def copy(source: Channel, sink: Channel) -> None:
        with suppress(ConnectionError):
            while (message := await source.receive()) is not None:
                await sink.send(message)

    await first_of(copy(one, other), copy(other, one))


@asynccontextmanager
async def serve_cdp(sandbox: "Sandbox", home: Path) -> AsyncIterator[str]:
    """A loopback `ws://` URL of the run's browser. Whoever has the URL can drive that browser."""
    path = f"/devtools/browser/{secrets.token_hex(24)}"
    clients: set[asyncio.Task[None]] = set()

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        # A web page always names its origin, and one that has rebound its own name to loopback names that host.
        hosts = [[f"{name}:{connection.local_address[1]}"] for name in ("127.0.0.1", "localhost")]
        host, origin = request.headers.get_all("Host"), request.headers.get_all("Origin")
        is_ours = host in hosts and origin in ([], [f"http://{host[0]}"])
        if not (is_ours and hmac.compare_digest(request.path.encode(errors="replace"), path.encode())):
            return connection.respond(HTTPStatus.FORBIDDEN, "Use the run's CDP URL as it was given, from a program.\n")
        if len(clients) >= MAX_CLIENTS:
            return connection.respond(HTTPStatus.TOO_MANY_REQUESTS, f"A run takes {MAX_CLIENTS} CDP clients.\n")
        return None

    async def attend(connection: ServerConnection) -> None:
        with suppress(RunnerError, ConnectionError):
            async with open_devtools(sandbox) as browser:
                await relay(_Client(connection), browser)

    async def accept(connection: ServerConnection) -> None:
        clients.add(task := asyncio.create_task(attend(connection)))
        await asyncio.wait([task])
        clients.discard(task)

    options: dict[str, Any] = {"compression": None, "ping_interval": None, "close_timeout": 1, "max_queue": 2}
    async with serve(
        accept, "127.0.0.1", 0, process_request=admit, max_size=MAX_MESSAGE, logger=_SILENT, **options
    ) as server:
        port = next(iter(server.sockets)).getsockname()[1]
        try:
            with announce(home, port):
                yield f"ws://127.0.0.1:{port}{path}"
        finally:
            for task in clients:
                task.cancel()


@asynccontextmanager
async def open_devtools(sandbox: "Sandbox") -> AsyncIterator[Channel]:
    """A connection to the sandbox's browser. Raises ConnectionError if that does not answer as a browser."""
    stream, path = await sandbox.open_cdp()
    try:
        browser = DevToolsSocket(stream, path)
        await browser.shake_hands()
        yield browser
    finally:
        stream.abort()


class DevToolsSocket:
    """Our own WebSocket to the debugging port. It follows no redirect, and ends at the first message that is no CDP."""

    def __init__(self, stream: ByteStream, path: str) -> None:
        self._stream = stream
        uri = parse_uri(f"ws://127.0.0.1:{layout.CDP_PORT}{path}")
        self._protocol = ClientProtocol(uri, max_size=MAX_MESSAGE, logger=_SILENT)
        self._frames: deque[Frame] = deque()
        self._message = bytearray()

    async def shake_hands(self) -> None:
        self._protocol.send_request(self._protocol.connect())
        await self._flush()
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDSHAKE_TIME):
                while self._protocol.state is State.CONNECTING and not self._protocol.handshake_exc:
                    await self._read()
        if self._protocol.state is not State.OPEN:
            raise ConnectionRefusedError("the sandbox's browser did not accept a DevTools connection")

    async def send(self, message: str) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionResetError
        self._protocol.send_text(message.encode())
        await self._flush()

    async def receive(self) -> str | None:
        with suppress(ConnectionError, ValueError, RecursionError):
            while self._frames or self._protocol.state is State.OPEN:
                if not self._frames:
                    await self._read()
                elif (frame := self._frames.popleft()).opcode in (Opcode.TEXT, Opcode.CONT):
                    self._message += frame.data
                    if frame.fin:
                        message, self._message = self._message, bytearray()
                        return made_safe(message.decode())
        return None

    async def _read(self) -> None:
        if not (data := await self._stream.read(READ_SIZE)):
            raise ConnectionResetError
        self._protocol.receive_data(data)
        self._frames += [event for event in self._protocol.events_received() if isinstance(event, Frame)]
        await self._flush()

    async def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            self._stream.write(data)
            await self._stream.drain()


def made_safe(text: str) -> str:
    """The message, with nothing in it that a client would take as a path on its own machine. Raises ValueError.

    Clients join a download's `guid` and `suggestedFilename` to a folder of theirs, or open its `filePath`,
    and then read, copy or delete that file.
    """
    message = json.loads(text)
    if not isinstance(message, dict) or not isinstance(method := message.get("method", ""), str):
        raise ValueError("not a CDP message")
    is_wrapper = method == "Target.receivedMessageFromTarget"
    if not (is_wrapper or _DOWNLOAD_EVENT.fullmatch(method)):
        return text
    if not isinstance(event := message.get("params"), dict):
        raise ValueError("an event without parameters")
    if is_wrapper:
        event["message"] = made_safe(str(event.get("message")))
    elif not (isinstance(guid := event.get("guid"), str) and _GUID.fullmatch(guid)):
        raise ValueError("a download's id that is no id")
    event.pop("filePath", None)
    if "suggestedFilename" in event:
        name = re.sub(r"[/\\:]", "_", one_line(str(event["suggestedFilename"])))
        event["suggestedFilename"] = name.strip(". ") or "download"
    return json.dumps(message)


class _Client:
    def __init__(self, connection: ServerConnection) -> None:
        self._connection = connection

    async def send(self, message: str) -> None:
        try:
            await self._connection.send(message)
        except ConnectionClosed:
            raise ConnectionResetError from None

    async def receive(self) -> str | None:
        with suppress(ConnectionClosed):
            return await self._connection.recv(decode=True)
        return None
