"""Where mitmproxy's layers must behave differently for us."""

import re
import time
from collections import defaultdict
from collections.abc import Callable

from h2.config import H2Configuration
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http, tls
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection
from OpenSSL import SSL

from browser_runner_proxy.mitm.link import Flush

MAX_HEAD = 256 * 1024
STREAM_WINDOW = 4 * 1024 * 1024
_INTERIM = re.compile(rb"HTTP/1\.\d 1(?!01)\d\d")


class SandboxTls(tls.ClientTLSLayer):
    """Ends the sandbox's TLS, and speaks HTTP/2 inside it where the client can."""

    def __init__(self, context: Context, certificate: Callable[[], SSL.Context]) -> None:
        self.http: http.Http1Server | http.Http2Server = http.Http1Server(context)
        super().__init__(context)
        self.child_layer = self.http
        self._certificate = certificate
        self._plain: list[bytes] = []

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, Flush):
            yield from self._encrypt()
            return
        for command in super()._handle_event(event):
            # Hooks need no waiting here, so they are answered on the spot.
            if isinstance(command, tls.TlsStartClientHook):
                if b"h2" in self.conn.alpn_offers:
                    self.child_layer = self.http = http.Http2Server(self.context)
                command.data.ssl_conn = SSL.Connection(self._certificate())
                command.data.ssl_conn.set_accept_state()
            elif not isinstance(command, commands.StartHook):
                yield command

    def send_data(self, data: bytes) -> CommandGenerator[None]:
        self._plain.append(data)
        yield from ()

    def _encrypt(self) -> CommandGenerator[None]:
        if self._plain:
            data = b"".join(self._plain)
            self._plain.clear()
            yield from super().send_data(data)


class SiteHttp1(http.Http1Client):
    """Passes over interim responses, such as 103 Early Hints, and over trailers."""

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        while isinstance(event, events.DataReceived) and _INTERIM.match(self.buf._data):
            if self.buf.maybe_extract_lines() is None:
                return
        yield from super().read_headers(event)

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        try:
            yield from super().read_body(event)
        except NotImplementedError:
            assert self.stream_id is not None
            yield http.ReceiveHttp(http.ResponseEndOfMessage(self.stream_id))
            yield from self.mark_done(response=True)


class _MeteredH2(BufferedH2Connection):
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


class PassedOn(events.Event):
    def __init__(self, stream_id: int) -> None:
        self.stream_id = stream_id


class SiteHttp2(http.Http2Client):
    """A slow reader slows its own stream, and fills no buffer."""

    h2_conn: _MeteredH2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.h2_conn = _MeteredH2(self.h2_conf)
        self.last_activity = time.time()

    @property
    def has_free_stream(self) -> bool:
        limit = self.provisional_max_concurrency or self.h2_conn.remote_settings.max_concurrent_streams
        return len(self.our_stream_id) < limit

    def backlog(self, stream_id: int) -> bool:
        return self.our_stream_id.get(stream_id) in self.h2_conn.stream_buffers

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
