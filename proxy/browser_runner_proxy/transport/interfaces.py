"""What the transport gives the gate (a client in the sandbox, and the network), and what it needs of it."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse, Origin
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.transport.limits import MemoryBudget, Throttle
from browser_runner_proxy.transport.streams import ByteStream


@dataclass(eq=False)
class Malformed(Exception):
    """A request that cannot be judged, with as much of its address as is known. `why` quotes nothing from it."""

    why: str
    reason: Reason = Reason.MALFORMED
    origin: Origin | None = None
    method: str | None = None
    path: str | None = None


class ExplainedFailure(ConnectionError):
    """A failure to reach a site or to read its answer. The message is our own, and safe to show."""


class CutShort(ConnectionResetError):
    """The site's response broke off after its head."""


class ByteChannel(Protocol):
    """A body to read or write; after a 101, the connection's bytes. Both raise OSError once the peer is gone."""

    async def read(self) -> bytes:
        """The next bytes, or b"" at the end."""

    async def send(self, data: bytes) -> None:
        """Return when the peer has room for more."""


class Client(ByteChannel, Protocol):
    """Who asked. When it leaves, the task that serves it is cancelled."""

    def respond(self, status: int, headers: Headers) -> None: ...

    def finish(self) -> None:
        """End the response. One that is never finished reaches the client as broken off."""

    def uninterrupted(self) -> AbstractContextManager[None]:
        """Within the block, the client's leaving cancels nothing. It does so after the block, or a long wait."""


class Response(ByteChannel, Protocol):
    status: int
    headers: Headers
    # False if only the closing of the connection ends the body, so that a cut cannot be told from its end.
    is_framed: bool

    def close(self) -> None: ...


class Network(Protocol):
    async def check(self, origin: Origin) -> None:
        """Look the origin up. Raises AddressRefused if it is where no request may go, or another OSError."""

    async def send(
        self, request: HttpRequest, *, repeatable: bool, on_send: Callable[[], None], dedicated: bool
    ) -> Response:
        """`on_send` is called just before the first byte leaves, and may raise to prevent that.

        Only a `repeatable` request is sent again if the site refuses its stream or closes a kept connection.
        A `dedicated` request has a connection to itself.
        """

    def connect_early(self, origin: Origin) -> None:
        """Start opening a connection for a later request. A failure is left for that request to meet."""

    async def tunnel(self, origin: Origin) -> ByteStream: ...


class RequestHandler(Protocol):
    """The gate, as the proxy sees it."""

    stopped: asyncio.Future[BaseException]
    throttle: Throttle
    memory: MemoryBudget

    def note_abandoned(self, problem: Malformed) -> None:
        """Take note of a request whose client left before it could be judged."""

    def close_questions(self) -> None:
        """Withdraw the questions on which no request waits."""

    async def handle(self, http: HttpRequest, client: Client) -> None: ...

    def refuse_malformed(self, problem: Malformed) -> HttpResponse:
        """Log and report the refusal, and return the answer for the client."""

    def tunnels(self, origin: Origin) -> bool: ...

    async def tunnel(self, origin: Origin, stream: ByteStream, hello: bytes, *, names_agree: bool) -> None: ...

    def fail(self, error: BaseException) -> None: ...
