"""Records the traffic of a sandbox as it passes between the gate and the sites. It changes nothing."""

from collections.abc import Callable

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import Message

from browser_runner.sessions.login.traffic import Recorded, Traffic
from browser_runner_proxy.http import HttpRequest, HttpResponse, Origin
from browser_runner_proxy.transport.interfaces import Network, Response
from browser_runner_proxy.transport.streams import ByteStream


class TappedNetwork:
    def __init__(self, network: Network, traffic: Traffic) -> None:
        self._network = network
        self._traffic = traffic

    async def check(self, origin: Origin) -> None:
        await self._network.check(origin)

    def connect_early(self, origin: Origin) -> None:
        self._network.connect_early(origin)

    async def tunnel(self, origin: Origin) -> ByteStream:
        return await self._network.tunnel(origin)

    async def send(
        self, request: HttpRequest, *, repeatable: bool, on_send: Callable[[], None], dedicated: bool
    ) -> Response:
        recorded = self._traffic.add(request)
        response = await self._network.send(request, repeatable=repeatable, on_send=on_send, dedicated=dedicated)
        recorded.response = HttpResponse(response.status, response.headers)
        return _TappedResponse(response, recorded, self._traffic)


class _TappedResponse:
    def __init__(self, response: Response, recorded: Recorded, traffic: Traffic) -> None:
        self.status, self.headers, self.is_framed = response.status, response.headers, response.is_framed
        self._response = response
        self._recorded = recorded
        self._traffic = traffic
        self._frames = Connection(ConnectionType.SERVER)

    def close(self) -> None:
        self._response.close()

    async def read(self) -> bytes:
        data = await self._response.read()
        self._traffic.add_body(self._recorded, data)
        return data

    async def send(self, data: bytes) -> None:
        """Only a WebSocket sends, and the gate writes each of its messages whole."""
        if self._frames.state is ConnectionState.OPEN:
            self._frames.receive_data(data)
            for message in (event.data for event in self._frames.events() if isinstance(event, Message)):
                self._traffic.add_message(
                    self._recorded, message.encode() if isinstance(message, str) else bytes(message)
                )
        await self._response.send(data)
