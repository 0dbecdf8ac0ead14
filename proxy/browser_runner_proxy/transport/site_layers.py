"""Where mitmproxy's layers must behave differently towards a site."""

import time
from collections import defaultdict
from dataclasses import dataclass
from http import HTTPStatus

import h2.events
from h2.config import H2Configuration
from h2.errors import ErrorCodes
from hyperframe.frame import Frame, GoAwayFrame
from mitmproxy.http import Headers
from mitmproxy.net.http.http1 import expected_http_body_size
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http
from mitmproxy.proxy.layers.http._http1 import make_body_reader

from browser_runner_proxy.transport.http2 import Http2
from browser_runner_proxy.transport.messages import MAX_HEAD, parse_response, settle_framing

STREAM_WINDOW = 4 * 1024 * 1024


class Refused(http.ResponseProtocolError):
    """The site says that it has not looked at the request."""


class PassedOn(events.Event):
    def __init__(self, stream_id: int) -> None:
        self.stream_id = stream_id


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
                settle_framing(response.headers)
                size = expected_http_body_size(self.request, response)
                yield http.ReceiveHttp(http.ResponseHeaders(self.stream_id, response, size == 0))
                self.response, self.body_reader, self.state = response, make_body_reader(size), self.read_body
                yield from self.read_body(event)
                return

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        try:
            yield from super().read_body(event)
        except NotImplementedError:
            assert self.stream_id is not None
            yield http.ReceiveHttp(http.ResponseEndOfMessage(self.stream_id))
            yield from self.mark_done(response=True)


@dataclass
class _GoingAway(h2.events.Event):
    last_stream_id: int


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

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        # Servers retire connections all the time, and still answer what they have begun. h2 would drop all of that.
        if frame.error_code == ErrorCodes.NO_ERROR:
            return [], [_GoingAway(frame.last_stream_id)]
        return super()._receive_goaway_frame(frame)


class SiteHttp2(http.Http2Client):
    """A slow reader slows its own stream, and fills no buffer."""

    h2_conn: _SiteH2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.h2_conn = _SiteH2(self.h2_conf)
        self.last_activity = time.time()
        self.is_going_away = False

    @property
    def unparsed(self) -> int:
        return len(self.h2_conn.incoming_buffer._data)

    @property
    def has_free_stream(self) -> bool:
        """Without one, mitmproxy would queue a request, and send it after the last check that the run is live."""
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
        if isinstance(event, _GoingAway):
            self.is_going_away = True
            yield from self._refuse([ours for ours in self.streams if ours > event.last_stream_id])
            return False
        if isinstance(event, h2.events.StreamReset) and event.error_code == ErrorCodes.REFUSED_STREAM:
            yield from self._refuse([event.stream_id])
        elif isinstance(event, h2.events.ResponseReceived) and "transfer-encoding" in Headers(event.headers):
            # As in a browser, this ends the connection: HTTP/2 has no transfer codings, and one could hide a secret.
            raise ValueError("a transfer coding")
        return (yield from super().handle_h2_event(event))

    def _refuse(self, stream_ids: list[int]) -> CommandGenerator[None]:
        for ours in stream_ids:
            if self.streams.pop(ours, None):
                yield http.ReceiveHttp(Refused(ours, "refused", http.ErrorCode.CANCEL))
