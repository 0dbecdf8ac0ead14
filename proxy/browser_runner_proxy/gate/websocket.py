"""Relays a WebSocket message by message, so that each can be judged on its way out and scrubbed on its way in."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from browser_runner_proxy.gate.flow import Flow
from browser_runner_proxy.gate.record import AuditRecorder
from browser_runner_proxy.policy.decide import admits_message
from browser_runner_proxy.transport.interfaces import Channel
from browser_runner_proxy.transport.limits import MemoryBudget, Share, Throttle
from browser_runner_proxy.transport.streams import first_of

MAX_MESSAGE = 64 * 1024 * 1024
# A message that a `send` list must admit is parsed, which takes time.
MAX_JUDGED_MESSAGE = 1024 * 1024
MAX_LOGGED_DROPS = 20
_CLOSE_TIMEOUT = 20.0

# Gives the message to pass on, or None to drop it.
type Filter = Callable[[bytes], bytes | None]


class _End:
    def __init__(self, channel: Channel, role: ConnectionType) -> None:
        self.channel = channel
        self.protocol = Connection(role)
        self._output: list[bytes] = []
        self._sending = asyncio.Lock()

    def queue(self, event: Event) -> None:
        state = self.protocol.state
        is_reply = state is ConnectionState.REMOTE_CLOSING and isinstance(event, CloseConnection)
        if state is ConnectionState.OPEN or is_reply:
            self._output.append(self.protocol.send(event))

    async def flush(self) -> None:
        # One at a time, or a pong could land inside a long message.
        if self._output:
            async with self._sending:
                data, self._output = b"".join(self._output), []
                # What this end sent before it went is still to be read.
                with contextlib.suppress(OSError):
                    await self.channel.send(data)


class WebSockets:
    def __init__(
        self, record: AuditRecorder, check_live: Callable[[], None], throttle: Throttle, memory: MemoryBudget
    ) -> None:
        self._record = record
        self._check_live = check_live
        self._throttle = throttle
        self._memory = memory

    async def relay(self, flow: Flow, client: Channel, site: Channel, scrub: Filter) -> None:
        drops = itertools.count()

        def admit(message: bytes) -> bytes | None:
            self._check_live()
            if (flow.is_write or len(message) <= MAX_JUDGED_MESSAGE) and admits_message(flow.decision, message):
                return message
            if next(drops) < MAX_LOGGED_DROPS:
                self._record.dropped_message(flow)
            return None

        near, far = _End(client, ConnectionType.SERVER), _End(site, ConnectionType.CLIENT)
        await first_of(self._one_way(near, far, admit), self._one_way(far, near, scrub))

    async def _one_way(self, source: _End, sink: _End, check: Filter) -> None:
        with contextlib.closing(Share(self._memory)) as held:
            close = await self._forward(source, sink, check, held)
            if close is None:
                return
            if source.protocol.state is ConnectionState.OPEN:
                # The source has not asked to close: it has broken the protocol or a limit.
                source.queue(close)
            sink.queue(close)
            await sink.flush()
            await source.flush()
        if source.protocol.state is ConnectionState.REMOTE_CLOSING:
            # The sink's reply ends the relay, and shows that it has every message.
            await asyncio.sleep(_CLOSE_TIMEOUT)

    async def _forward(self, source: _End, sink: _End, check: Filter, held: Share) -> CloseConnection | None:
        """Pass messages on, and give the close frame that is to follow them."""
        message = bytearray()
        while data := await source.channel.read():
            source.protocol.receive_data(data)
            for event in source.protocol.events():
                await self._throttle.wait()
                if isinstance(event, Message):
                    piece = event.data.encode() if isinstance(event, TextMessage) else event.data
                    message += piece
                    if not held.resize(held.size + len(piece)) or len(message) > MAX_MESSAGE:
                        return CloseConnection(CloseReason.MESSAGE_TOO_BIG)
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
                    return CloseConnection(event.code, reason.decode() if reason else None)
            await sink.flush()
            await source.flush()
            held.resize(len(message))
        return None
