"""Every private name that the transport uses: of mitmproxy, h2, h11, hyperframe and `ssl`.

Each is checked at import, so a release that moves one fails here, and not in the middle of a request.
Importing this module changes none of those libraries.
"""

import ssl
from collections.abc import Callable
from dataclasses import dataclass

import h2.events
from h2.config import H2Configuration
from h2.errors import ErrorCodes
from h2.frame_buffer import FrameBuffer
from h2.utilities import SizeLimitDict
from hyperframe.frame import DataFrame, Frame, GoAwayFrame
from mitmproxy.http import MessageData
from mitmproxy.proxy import events
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http, tls

_MOVED = "runner does not support the installed {}. Reinstall runner, so that pip picks versions that it supports."

try:
    from h11._receivebuffer import ReceiveBuffer
    from mitmproxy.proxy.layers.http._http1 import make_body_reader
    from mitmproxy.proxy.layers.http._http2 import StreamState
    from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection
except ImportError as error:
    raise ImportError(_MOVED.format(f"mitmproxy or h11 ({error})")) from error

__all__ = ["StreamState", "make_body_reader"]

_CLOSED_STREAMS_REMEMBERED = 1024
_HANDSHAKE, _CERTIFICATE_REQUEST = 22, 13


@dataclass
class GoingAway(h2.events.Event):
    """The server takes no more streams on this connection, but still answers those up to `last_stream_id`."""

    last_stream_id: int


class _FrameBuffer(FrameBuffer):
    def __next__(self) -> Frame:
        frame = super().__next__()
        # h2 formats each frame for a log that is off, and so would write all of a download in hexadecimal.
        frame._body_repr = str  # type: ignore[method-assign]
        return frame


class H2Connection(BufferedH2Connection):
    def __init__(self, config: H2Configuration) -> None:
        super().__init__(config)
        self.incoming_buffer = _FrameBuffer(server=not config.client_side)
        self._closed_streams = SizeLimitDict(size_limit=_CLOSED_STREAMS_REMEMBERED)

    @property
    def unparsed(self) -> int:
        """Bytes held back: h2 gathers a whole frame, and a whole block of headers, before it looks at the size."""
        frames = self.incoming_buffer
        return len(frames._data) + sum(len(frame.data) for frame in frames._headers_buffer)

    def queue_frame(self, head: bytes, payload: memoryview) -> None:
        self._data_to_send += head
        self._data_to_send += payload

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        # Servers retire connections all the time, and still answer what they have begun. h2 would drop all of that.
        if self.config.client_side and frame.error_code == ErrorCodes.NO_ERROR:
            return [], [GoingAway(frame.last_stream_id)]
        return super()._receive_goaway_frame(frame)


class ClientTlsLayer(tls.ClientTLSLayer):
    """Lets a subclass see each event and its commands in `intercept`, before mitmproxy pauses for a hook."""

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        return self.intercept(event)

    def intercept(self, event: events.Event) -> CommandGenerator[None]:
        return super()._handle_event(event)


def starts_with_empty_line(layer: http.Http1Server) -> bool:
    return layer.buf._data.startswith((b"\n", b"\r\n"))


def on_certificate_request(context: ssl.SSLContext, callback: Callable[[], None]) -> None:
    """Have `callback` called whenever a server asks one of the context's connections for a client certificate."""

    def watch(_: object, direction: str, version: int, content: int, message: int, data: bytes) -> None:
        if content == _HANDSHAKE and message == _CERTIFICATE_REQUEST:
            callback()

    context._msg_callback = watch  # type: ignore[attr-defined]


def stop_watching(connection: ssl.SSLObject) -> None:
    """End `on_certificate_request` for one connection, where it would cost a call for each record."""
    context = connection.context
    watch, context._msg_callback = context._msg_callback, None  # type: ignore[attr-defined]
    connection.context = context  # This copies the context's callback anew.
    context._msg_callback = watch  # type: ignore[attr-defined]


def skip_message_type_checks() -> None:
    """Turn off mitmproxy's check of each message against its annotations, a quarter of a small request's CPU time.

    This changes mitmproxy for the whole process, so only a process that is all ours may call it.
    """
    MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]


def _check_names() -> None:
    used: list[tuple[str, object, tuple[str, ...]]] = [
        ("h2", BufferedH2Connection(H2Configuration()), ("_closed_streams", "_data_to_send", "_receive_goaway_frame")),
        ("h2", FrameBuffer(), ("_data", "_headers_buffer")),
        ("hyperframe", DataFrame, ("_body_repr",)),
        ("h11", ReceiveBuffer(), ("_data",)),
        ("mitmproxy", tls.ClientTLSLayer, ("_handle_event",)),
        ("Python", ssl.SSLContext, ("_msg_callback",)),
    ]
    for library, owner, names in used:
        if missing := [name for name in names if not hasattr(owner, name)]:
            raise ImportError(_MOVED.format(f"{library} (it has no {missing[0]})"))


_check_names()
