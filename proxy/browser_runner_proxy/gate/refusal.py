"""What a client is told when the gate does not, or cannot, send its request."""

import errno
import os
import socket
from http import HTTPStatus

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse, Origin
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.decision import Decision, Reason
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import registrable_domain
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.transport.dial import AddressRefused
from browser_runner_proxy.transport.interfaces import CutShort, ExplainedFailure, Malformed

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


def unjudged_problem(refused: Malformed, policy: Policy) -> Problem:
    """A request that was never judged counts as a refused write if it may have been a write to the run's own sites."""
    origin, method = refused.origin, refused.method
    may_write = method not in SAFE_METHODS if method else refused.reason is Reason.TOO_LARGE
    is_lost = may_write and (origin is None or is_near(policy, origin))
    site = origin.site if origin else None
    return Problem(refused.reason.value, refused.why, None, "refused" if is_lost else "ok", method, site, refused.path)


def is_near(policy: Policy, origin: Origin) -> bool:
    """Whether this is an allowed site, or has the host or the registrable domain of one."""
    domains = {registrable_domain(site.host) or site.host for site in policy.allow if not site.is_everything}
    return policy.allows(origin) or (registrable_domain(origin.host) or origin.host) in domains


def describe_failure(error: OSError) -> str:
    """In our own words, since an error's text can quote what the site sent."""
    match error:
        case ConnectionRefusedError(__cause__=OSError() as cause):
            return describe_failure(cause)
        case OSError(errno=errno.EMFILE | errno.ENFILE):
            return "the runner has run out of open files; raise `ulimit -n`"
        case socket.gaierror():
            return "its name does not resolve"
        case AddressRefused():
            return ADDRESS_REFUSALS[error.reason]
        case ExplainedFailure():
            return str(error)
        case CutShort():
            return "its answer broke off before the end"
        case TimeoutError():
            return "the connection timed out"
        case ConnectionResetError() | ConnectionAbortedError() | BrokenPipeError():
            return "it closed the connection, or its answer was not valid HTTP"
        case OSError(errno=int(number)) if number in errno.errorcode:
            return f"no connection could be made ({os.strerror(number).lower()})"
        case _:
            return "no connection could be made"


def _plain(status: int, text: str, *extra: tuple[str, str]) -> HttpResponse:
    body = text.encode()
    fields = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("X-Content-Type-Options", "nosniff"),
        # Never used again, like `no-store`. With that, a fetch whose body the page does not read would never finish.
        ("Cache-Control", "no-cache"),
        ("Vary", "*"),
    ]
    return HttpResponse(status, Headers([*fields, *extra]), body)
