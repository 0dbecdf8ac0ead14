"""TLS towards sites: whom the gate trusts, what it presents, and why a handshake failed."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from browser_runner_proxy.http import Origin
from browser_runner_proxy.transport._compat import on_certificate_request, stop_watching
from browser_runner_proxy.transport.client_certificate import ClientCertificate
from browser_runner_proxy.transport.interfaces import ExplainedFailure
from browser_runner_proxy.transport.streams import CertificateRequest, SocketStream

# For TLS 1.2: Python's choice, and then the older suites that Chromium still accepts.
_CIPHERS = (
    "@SECLEVEL=2:ECDH+AESGCM:ECDH+CHACHA20:ECDH+AES:DHE+AES:AES128-GCM-SHA256:AES256-GCM-SHA384:AES128-SHA:AES256-SHA"
    ":!aNULL:!eNULL:!aDSS:!AESCCM:!PSK"
)
# By OpenSSL's verification codes: not yet valid, expired; weak keys and digests; another name or address.
_CERTIFICATE_ADVICE = {
    **dict.fromkeys((9, 10), "check its dates and this machine's clock"),
    **dict.fromkeys((66, 67, 68), "the site needs a stronger certificate"),
    **dict.fromkeys((62, 64), "use a name that the certificate has"),
}
_HANDSHAKE_FAILURES = {
    **dict.fromkeys(
        ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"),
        "it does not speak TLS on this port: try http://",
    ),
    **dict.fromkeys(
        ("UNSUPPORTED_PROTOCOL", "TLSV1_ALERT_PROTOCOL_VERSION"),
        "it offers only TLS versions older than 1.2, which browsers refuse too",
    ),
    "TLSV1_UNRECOGNIZED_NAME": "it has no TLS certificate for this name",
    "DH_KEY_TOO_SMALL": "its TLS key exchange is too weak",
}

# asyncio runs a connection's callbacks in a copy of the context in which it was opened.
_on_certificate_request: ContextVar[Callable[[], None]] = ContextVar("on_certificate_request")
_read_ahead: list[ssl.SSLContext] = []


class TlsClient:
    """Starts verified TLS connections. A client certificate is presented only to its own site."""

    def __init__(self, extra_ca: str | None, certificates: Sequence[ClientCertificate]) -> None:
        self._extra_ca = extra_ca
        self._certificates = certificates
        self._contexts: dict[tuple[bool, ClientCertificate | None], asyncio.Future[ssl.SSLContext]] = {}

    def context(self, certificate: ClientCertificate | None, *, http2: bool) -> asyncio.Future[ssl.SSLContext]:
        # Reading the system's roots takes tens of milliseconds, which a thread can spend without the GIL.
        known = self._contexts.get((http2, certificate))
        if known is None or (known.done() and known.exception()):
            make = asyncio.get_running_loop().run_in_executor(None, self._new_context, certificate, http2)
            known = self._contexts[http2, certificate] = make
        return known

    def certificate_for(self, origin: Origin) -> ClientCertificate | None:
        return next((each for each in self._certificates if each.site.matches(origin)), None)

    async def start(self, connected: socket.socket, origin: Origin, *, http2: bool) -> SocketStream:
        """Shake hands on the bare socket: bytes that a stream had read before would pass for the site's."""
        certificate = self.certificate_for(origin)
        context = await asyncio.shield(self.context(certificate, http2=http2))
        asked: CertificateRequest | None = None

        def note_request() -> None:
            nonlocal asked
            asked = "presented" if certificate else "missing"

        _on_certificate_request.set(note_request)
        try:
            stream = await SocketStream.over(connected, context, origin.host)
        except OSError as error:
            raise explain_failure(error, asked) from error
        if connection := stream.writer.get_extra_info("ssl_object"):
            stop_watching(connection)
        stream.client_certificate = asked
        return stream

    def _new_context(self, certificate: ClientCertificate | None, http2: bool) -> ssl.SSLContext:
        try:
            context = _read_ahead.pop()
        except IndexError:
            context = _trusting_the_system()
        if self._extra_ca:
            context.load_verify_locations(cadata=self._extra_ca)
        if certificate:
            certificate.load_into(context)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        # Browsers still connect to servers that lack RFC 5746.
        context.options |= ssl.OP_LEGACY_SERVER_CONNECT
        context.set_ciphers(_CIPHERS)
        context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
        on_certificate_request(context, lambda: _on_certificate_request.get(lambda: None)())
        return context


def explain_failure(error: OSError | None, client_certificate: CertificateRequest | None) -> ExplainedFailure:
    """Name the cause of a failed handshake. Only OpenSSL's fixed phrases are quoted, never what the site sent."""
    if isinstance(error, ssl.SSLCertVerificationError):
        usual = "for a private CA, or an intermediate that the site leaves out, give --ca-file"
        advice = _CERTIFICATE_ADVICE.get(error.verify_code, usual)
        return ExplainedFailure(f"its certificate is not trusted ({error.verify_message.rstrip('.')}); {advice}")
    reason = getattr(error, "reason", None) or "it closed the connection"
    detail = reason.lower().replace("_", " ")
    if client_certificate == "missing":
        return ExplainedFailure(f"it wants a client certificate ({detail}); give one with --client-cert SITE=FILE")
    if client_certificate == "presented":
        return ExplainedFailure(f"it did not accept the client certificate of --client-cert ({detail})")
    return ExplainedFailure(
        _HANDSHAKE_FAILURES.get(reason)
        or f"it refused the TLS handshake ({detail}); if it admits only browsers, list it under `tunnel` in the policy"
    )


def read_roots_ahead() -> None:
    """Load the system's roots in a process that forks runs. Each gets its own copy, one for each usual context."""
    _read_ahead.extend([_trusting_the_system(), _trusting_the_system()])


def _trusting_the_system() -> ssl.SSLContext:
    # Not ssl.create_default_context(), which would write session keys to $SSLKEYLOGFILE.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    return context
