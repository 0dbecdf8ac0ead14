"""Where mitmproxy's layers must behave differently towards the sandbox."""

from collections.abc import Callable

import h2.events
from h2.exceptions import ProtocolError
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http, tls
from OpenSSL import SSL

from browser_runner_proxy.transport._compat import ClientTlsLayer, StreamState, starts_with_empty_line
from browser_runner_proxy.transport.http2 import Http2, PlainEncoder
from browser_runner_proxy.transport.link import Flush
from browser_runner_proxy.transport.messages import MAX_HEAD


class SandboxHttp1(http.Http1Server):
    @property
    def unparsed(self) -> int:
        return len(self.buf)

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        # mitmproxy passes over only one empty line for each read, and then waits.
        while starts_with_empty_line(self):
            self.buf.maybe_extract_lines()
        yield from super().read_headers(event)


class SandboxHttp2(http.Http2Server):
    h2_conn: Http2
    # What h2 raised, if the client broke the protocol or a limit.
    violation: ProtocolError | None = None

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.h2_conn = Http2(self.h2_conf)
        self.h2_conn.encoder = PlainEncoder()
        self.h2_conn.local_settings.max_header_list_size = self.h2_conn.decoder.max_header_list_size = MAX_HEAD
        self.h2_conn.local_settings.acknowledge()

    @property
    def unparsed(self) -> int:
        return self.h2_conn.unparsed

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, ProtocolError):
            self.violation = event
        elif isinstance(event, h2.events.StreamReset):
            # mitmproxy has forgotten a stream whose reset came in the same read as its end, and would not report it.
            self.streams.setdefault(event.stream_id, StreamState.HEADERS_RECEIVED)
        return (yield from super().handle_h2_event(event))


class SandboxTls(ClientTlsLayer):
    """Ends the sandbox's TLS, and speaks HTTP/2 inside it where the client can."""

    def __init__(self, context: Context, certificate: Callable[[], SSL.Context]) -> None:
        self.http: SandboxHttp1 | SandboxHttp2 = SandboxHttp1(context)
        super().__init__(context)
        self.child_layer = self.http
        self._certificate = certificate
        self._plain: list[bytes] = []

    def intercept(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, Flush):
            yield from self._encrypt()
            return
        for command in super().intercept(event):
            # Hooks need no waiting here, so they are answered on the spot.
            if isinstance(command, tls.TlsStartClientHook):
                if b"h2" in self.conn.alpn_offers:
                    self.child_layer = self.http = SandboxHttp2(self.context)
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
