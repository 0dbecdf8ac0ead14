"""Where mitmproxy's layers must behave differently towards a site."""

import re
import time
from collections import defaultdict
from http import HTTPStatus
from typing import Any, Literal, NoReturn

import h2.events
import h11
from h2.config import H2Configuration
from h2.errors import ErrorCodes
from mitmproxy.http import Headers
from mitmproxy.net.http.http1 import expected_http_body_size
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http

from browser_runner_proxy.transport._compat import GoingAway, make_body_reader
from browser_runner_proxy.transport.http2 import Http2
from browser_runner_proxy.transport.interfaces import ExplainedFailure
from browser_runner_proxy.transport.messages import MAX_HEAD, parse_response, settle_framing

STREAM_WINDOW = 4 * 1024 * 1024
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;.*)?")
_NOT_PROCESSED = (ErrorCodes.REFUSED_STREAM, ErrorCodes.HTTP_1_1_REQUIRED)
# As the browser sends them.
_PSEUDO_ORDER = {b":method": 0, b":authority": 1, b":scheme": 2, b":path": 3}


class StreamRefused(http.ResponseProtocolError):
    """The site says that it has not looked at the request."""


class PassedOn(events.Event):
    """The stream's data so far has gone to the sandbox, so the site may send more."""

    def __init__(self, stream_id: int) -> None:
        self.stream_id = stream_id


class _ChunkReader:
    """Reads a chunked body for mitmproxy. Unlike h11's reader, and like browsers, it takes a bare line feed."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._left = 0
        self._next_line: Literal["size", "end of chunk", "trailer"] = "size"

    def __call__(self, buffer: Any) -> h11.Data | h11.EndOfMessage | None:
        self._data += buffer.maybe_extract_at_most(len(buffer)) or b""
        while not self._left and (end := self._data.find(b"\n")) >= 0:
            line = self._take(end + 1).strip()
            if self._next_line == "trailer" and not line:
                buffer += self._data
                return h11.EndOfMessage()
            if self._next_line == "size" and (size := _CHUNK_SIZE.fullmatch(line)):
                self._left = int(size[1], 16)
                self._next_line = "end of chunk" if self._left else "trailer"
            elif self._next_line == "end of chunk" and not line:
                self._next_line = "size"
            elif self._next_line != "trailer":
                raise h11.RemoteProtocolError("a malformed chunk")
        if data := self._take(self._left):
            self._left -= len(data)
            return h11.Data(data)
        if len(self._data) > MAX_HEAD:
            raise h11.RemoteProtocolError("an overlong line")
        return None

    def read_eof(self) -> NoReturn:
        raise h11.RemoteProtocolError("the last chunk is missing")

    def _take(self, size: int) -> bytes:
        taken = bytes(self._data[:size])
        del self._data[:size]
        return taken


class SiteHttp1(http.Http1Client):
    """Takes the heads that browsers take. Passes over interim responses, such as 103 Early Hints, and trailers."""

    @property
    def unparsed(self) -> int:
        return len(self.buf)

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if not (isinstance(event, events.DataReceived) and self.request and self.stream_id):
            yield from super().read_headers(event)
            return
        while (lines := self.buf.maybe_extract_lines()) is not None:
            response = parse_response([bytes(line) for line in lines]) if lines else None
            if response and (response.status_code >= 200 or response.status_code == HTTPStatus.SWITCHING_PROTOCOLS):
                settle_framing(response)
                size = expected_http_body_size(self.request, response)
                yield http.ReceiveHttp(http.ResponseHeaders(self.stream_id, response, size == 0))
                self.response, self.state = response, self.read_body
                self.body_reader = _ChunkReader() if size is None else make_body_reader(size)  # type: ignore[assignment]
                yield from self.read_body(event)
                return


class _SiteH2(Http2):
    """Opens a stream's window when its data has been passed on, not when it arrives."""

    def __init__(self, config: H2Configuration) -> None:
        super().__init__(config)
        self.local_settings.enable_push = 0
        self.local_settings.initial_window_size = STREAM_WINDOW
        self.local_settings.max_header_list_size = self.decoder.max_header_list_size = MAX_HEAD
        self.local_settings.acknowledge()
        self._owed: defaultdict[int, int] = defaultdict(int)

    def acknowledge_received_data(self, acknowledged_size: int, stream_id: int) -> None:
        self._owed[stream_id] += acknowledged_size

    def passed_on(self, stream_id: int) -> None:
        if size := self._owed.pop(stream_id, 0):
            super().acknowledge_received_data(size, stream_id)

    def send_headers(self, stream_id: int, headers: Any, *args: Any, **options: Any) -> None:
        # mitmproxy has an order of its own for these.
        ordered = sorted(headers, key=lambda field: _PSEUDO_ORDER.get(field[0], len(_PSEUDO_ORDER)))
        super().send_headers(stream_id, ordered, *args, **options)


class SiteHttp2(http.Http2Client):
    """A slow reader slows its own stream, and fills no buffer."""

    h2_conn: _SiteH2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.h2_conn = _SiteH2(self.h2_conf)
        self.last_activity = time.time()
        self.is_going_away = False
        self.wants_http1 = False

    @property
    def unparsed(self) -> int:
        return self.h2_conn.unparsed

    @property
    def has_free_stream(self) -> bool:
        """Whether the connection can take another request at once.

        Otherwise mitmproxy would queue it, and send it after the last check that the run is live.
        """
        limit = self.provisional_max_concurrency or self.h2_conn.remote_settings.max_concurrent_streams
        return len(self.our_stream_id) < limit and not self.is_going_away

    def backlog(self, stream_id: int) -> bool:
        return self.our_stream_id.get(stream_id) in self.h2_conn.stream_buffers

    def has_ended(self, stream_id: int) -> bool:
        return self.is_closed(self.our_stream_id.get(stream_id, 0))

    def forget(self, stream_id: int) -> None:
        if ours := self.our_stream_id.pop(stream_id, None):
            self.streams.pop(ours, None)
            del self.their_stream_id[ours]

    def handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if not isinstance(event, PassedOn):
            yield from super().handle_event(event)
        elif ours := self.our_stream_id.get(event.stream_id):
            self.h2_conn.passed_on(ours)
            yield commands.SendData(self.conn, self.h2_conn.data_to_send())

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, GoingAway):
            self.is_going_away = True
            yield from self._refuse([ours for ours in self.streams if ours > event.last_stream_id])
            return False
        if isinstance(event, h2.events.StreamReset) and event.error_code in _NOT_PROCESSED:
            if event.error_code == ErrorCodes.HTTP_1_1_REQUIRED:
                self.wants_http1 = self.is_going_away = True
            yield from self._refuse([event.stream_id])
        elif isinstance(event, h2.events.ResponseReceived) and "transfer-encoding" in Headers(event.headers):
            # As in a browser, this ends the connection: HTTP/2 has no transfer codings, and one could hide a secret.
            raise ExplainedFailure("its HTTP/2 answer has a Transfer-Encoding, which is not valid")
        return (yield from super().handle_h2_event(event))

    def _refuse(self, stream_ids: list[int]) -> CommandGenerator[None]:
        for ours in stream_ids:
            if self.streams.pop(ours, None):
                yield http.ReceiveHttp(StreamRefused(ours, "refused", http.ErrorCode.CANCEL))
