"""Relays a WebSocket message by message, so that each can be judged on its way out and scrubbed on its way in."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from browser_runner_proxy.gate.flow import Flow
from browser_runner_proxy.gate.record import AuditRecorder
from browser_runner_proxy.interfaces import Problem, ReportProblem
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.drafts import toml_value
from browser_runner_proxy.policy.messages import admits_message, send_pattern
from browser_runner_proxy.transport.interfaces import ByteChannel
from browser_runner_proxy.transport.limits import MemoryBudget, Share, Throttle
from browser_runner_proxy.transport.streams import first_of

MAX_MESSAGE = 64 * 1024 * 1024
# A message that a `send` list must admit is parsed, which takes time.
MAX_JUDGED_MESSAGE = 1024 * 1024
MAX_LOGGED_DROPS = 20
_CLOSE_TIMEOUT = 20.0
_AS_A_WRITE = 'No pattern can pick out such a message. With tier = "write", every message passes unjudged.'

# Gives the message to pass on, or None to drop it.
type Filter = Callable[[bytes], bytes | None]


class _End:
    """One side of a relay, with the filters for what it sends: messages, and the reason in a close frame."""

    def __init__(self, channel: ByteChannel, role: ConnectionType, check_message: Filter, check_reason: Filter) -> None:
        self.channel = channel
        self.check_message = check_message
        self.check_reason = check_reason
        self.protocol = Connection(role)
        self.overflowed = False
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
    """Each socket's messages are counted on its flow as they pass, and in the log when it closes."""

    def __init__(
        self,
        record: AuditRecorder,
        report: ReportProblem,
        check_live: Callable[[], None],
        throttle: Throttle,
        memory: MemoryBudget,
    ) -> None:
        self._record = record
        self._report = report
        self._check_live = check_live
        self._throttle = throttle
        self._memory = memory

    async def relay(
        self, flow: Flow, client: ByteChannel, site: ByteChannel, scrub: Filter, swap: Filter = lambda message: message
    ) -> None:
        """`scrub` is applied to what comes in, and `swap` to what goes out, once it has been admitted."""
        counts = flow.messages
        is_judged = not (flow.is_write or any(glob.is_anything for rule in flow.decision.counted for glob in rule.send))

        def admit(text: bytes) -> bytes | None:
            self._check_live()
            is_admitted = (flow.is_write or len(text) <= MAX_JUDGED_MESSAGE) and admits_message(flow.decision, text)
            return text if is_admitted else None

        def send(message: bytes) -> bytes | None:
            if admit(message) is None:
                self._drop(flow, message)
                return None
            if (swapped := swap(message)) is None:
                counts.dropped += 1
                return None
            counts.sent += 1
            counts.unjudged += not is_judged
            return swapped

        def receive(message: bytes) -> bytes | None:
            counts.received += 1
            return scrub(message)

        near, far = _End(client, ConnectionType.SERVER, send, admit), _End(site, ConnectionType.CLIENT, receive, scrub)
        try:
            await first_of(self._one_way(near, far), self._one_way(far, near))
        finally:
            self._record.socket_closed(flow)
            if near.overflowed or far.overflowed:
                why = f"it was closed: a message was over {MAX_MESSAGE >> 20} MiB, or too much was under way at once"
                problem = _problem(flow, "message_too_large", why)
                self._report(replace(problem, outcome="refused") if near.overflowed else problem)
            if counts.unjudged:
                why = f"{counts.unjudged:,} of its messages passed unjudged, and any of them may have been a write"
                self._report(_problem(flow, "unjudged_messages", why))

    def _drop(self, flow: Flow, message: bytes) -> None:
        flow.messages.dropped += 1
        if flow.messages.dropped <= MAX_LOGGED_DROPS:
            self._record.dropped_message(flow)
        why, fix = "a message was dropped: the `send` list of its rule does not admit it", _AS_A_WRITE
        if len(message) > MAX_JUDGED_MESSAGE:
            why = f"a message was dropped: it is over the {MAX_JUDGED_MESSAGE >> 20} MiB that a `send` list can judge"
        elif pattern := send_pattern(message):
            fix = f"If it only reads, add it to the rule: send = [{toml_value(pattern)}]"
        self._report(replace(_problem(flow, Reason.MESSAGE_NOT_ADMITTED.value, why), fix=fix, outcome="refused"))

    async def _one_way(self, source: _End, sink: _End) -> None:
        with contextlib.closing(Share(self._memory)) as held:
            close = await self._forward(source, sink, held)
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

    async def _forward(self, source: _End, sink: _End, held: Share) -> CloseConnection | None:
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
                        source.overflowed = True
                        return CloseConnection(CloseReason.MESSAGE_TOO_BIG)
                    if event.message_finished:
                        if (passed := source.check_message(bytes(message))) is not None:
                            is_text = isinstance(event, TextMessage)
                            sink.queue(TextMessage(passed.decode()) if is_text else BytesMessage(passed))
                        message.clear()
                elif isinstance(event, Ping):
                    # Answered here: a ping's payload would be a message that nobody judged.
                    source.queue(event.response())
                elif isinstance(event, CloseConnection):
                    reason = source.check_reason(event.reason.encode()) if event.reason else None
                    return CloseConnection(event.code, reason.decode() if reason else None)
            await sink.flush()
            await source.flush()
            held.resize(len(message))
        return None


def _problem(flow: Flow, kind: str, message: str) -> Problem:
    http = flow.request.http
    return Problem(kind, message, method="WS", site=http.origin.site, path=http.path)
