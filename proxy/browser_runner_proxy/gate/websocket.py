"""Relays a WebSocket message by message, so that each can be judged on its way out and scrubbed on its way in."""

from collections.abc import Callable

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from browser_runner_proxy.gate.ends import Channel
from browser_runner_proxy.net.streams import first_of

MAX_MESSAGE = 64 * 1024 * 1024

# Gives the message to pass on, or None to drop it.
type Filter = Callable[[bytes], bytes | None]


class _End:
    def __init__(self, channel: Channel, role: ConnectionType) -> None:
        self.channel = channel
        self.protocol = Connection(role)
        self._output: list[bytes] = []

    def queue(self, event: Event) -> None:
        if self.protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._output.append(self.protocol.send(event))

    async def flush(self) -> None:
        data, self._output = b"".join(self._output), []
        if data:
            await self.channel.send(data)


async def relay(client: Channel, site: Channel, outbound: Filter, inbound: Filter) -> None:
    near, far = _End(client, ConnectionType.SERVER), _End(site, ConnectionType.CLIENT)
    await first_of(_forward(near, far, outbound), _forward(far, near, inbound))


async def _forward(source: _End, sink: _End, check: Filter) -> None:
    message = bytearray()
    while source.protocol.state is ConnectionState.OPEN and (data := await source.channel.read()):
        source.protocol.receive_data(data)
        for event in source.protocol.events():
            if isinstance(event, Message):
                message += event.data.encode() if isinstance(event, TextMessage) else event.data
                if len(message) > MAX_MESSAGE:
                    _close(source, sink, CloseConnection(CloseReason.MESSAGE_TOO_BIG))
                    break
                if event.message_finished:
                    if (passed := check(bytes(message))) is not None:
                        is_text = isinstance(event, TextMessage)
                        sink.queue(TextMessage(passed.decode()) if is_text else BytesMessage(passed))
                    message.clear()
            elif isinstance(event, Ping):
                # Answered here: a ping's payload would be a message that nobody judged.
                source.queue(event.response())
            elif isinstance(event, CloseConnection):
                reason = check(event.reason.encode()) if event.reason else None
                _close(source, sink, CloseConnection(event.code, reason.decode() if reason else None))
                break
        await sink.flush()
        await source.flush()


def _close(source: _End, sink: _End, event: CloseConnection) -> None:
    source.queue(event)
    sink.queue(event)
