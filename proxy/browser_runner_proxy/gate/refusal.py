"""What a client is told when the gate does not, or cannot, send its request."""

import socket
import ssl
from http import HTTPStatus

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.policy.decision import Decision, Reason
from browser_runner_proxy.transport.company_proxy import ProxyFailed
from browser_runner_proxy.transport.dial import AddressRefused
from browser_runner_proxy.transport.interfaces import CutShort

ADDRESS_REFUSALS = {
    Reason.PRIVATE_ADDRESS: "its name resolves to a private address",
    Reason.FORBIDDEN_ADDRESS: "its address is one that no run may reach",
}


def refusal_page(what: str, decision: Decision) -> HttpResponse:
    text = (
        f"Refused by the runner's gate: {what}\n\n"
        f"Why: {decision.why} [{decision.reason}]\n\n"
        "This request was not sent. Repeating it will not help: tell the person who started this run.\n"
    )
    return _plain(HTTPStatus.FORBIDDEN, text, ("Runner-Refused", decision.reason.value))


def failure_page(request: HttpRequest, problem: str, *, sent: bool) -> HttpResponse:
    outcome = "It was sent, and may have taken effect." if sent else "It was not sent."
    text = f"The runner's gate got no usable answer to {request.method} {request.origin}{request.path}\n\n"
    return _plain(HTTPStatus.BAD_GATEWAY, f"{text}Why: {problem}.\n\n{outcome}\n")


def describe_failure(error: OSError) -> str:
    """In our own words, since an error's text can quote what the site sent."""
    match error:
        case ssl.SSLCertVerificationError():
            problem = error.verify_message.rstrip(".")
            return f"its certificate is not trusted ({problem}); for a private CA, give --ca-file"
        case ssl.SSLError():
            return "the TLS handshake failed"
        case socket.gaierror():
            return "its name does not resolve"
        case AddressRefused():
            return ADDRESS_REFUSALS[error.reason]
        case ProxyFailed():
            return str(error)
        case CutShort():
            return "its answer broke off before the end"
        case TimeoutError():
            return "the connection timed out"
        case ConnectionResetError() | ConnectionAbortedError() | BrokenPipeError():
            return "it closed the connection, or its answer was not valid HTTP"
        case _:
            return "no connection could be made"


def _plain(status: int, text: str, *extra: tuple[str, str]) -> HttpResponse:
    body = text.encode()
    fields = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("X-Content-Type-Options", "nosniff"),
        ("Cache-Control", "no-store"),
    ]
    return HttpResponse(status, Headers([*fields, *extra]), body)
