"""What the gate would decide for a request that a person describes. Nothing is looked up or dialled."""

import os
import re
from collections.abc import Sequence

from browser_runner.errors import InputError
from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.decide import TUNNELLED, decide
from browser_runner_proxy.policy.decision import Decision, Reason
from browser_runner_proxy.policy.hints import hint
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import parse_url


def describe_request(
    method: str, url: str, data: bytes, content_type: str | None, header_lines: Sequence[str]
) -> HttpRequest:
    try:
        origin, target = parse_url(url)
    except ValueError as error:
        raise InputError(f"URL: {error}") from None
    headers = Headers(map(_header, header_lines))
    if method.upper() == "WS" or (method.upper() == "GET" and url.lower().startswith("ws")):
        method, headers = "GET", headers.replacing("Upgrade", "websocket")
    if content_type is None and data and not headers.get("content-type"):
        content_type = "application/json" if data.lstrip()[:1] in b"{[" else "application/x-www-form-urlencoded"
    if content_type:
        headers = headers.replacing("Content-Type", content_type)
    return HttpRequest(method, origin, target, headers, data)


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon or not re.fullmatch(r"[\w-]+", name):
        raise InputError("--header: needs a name, a colon and a value.\nFor example: --header 'Origin: https://a.com'")
    return name, os.fsencode(value.strip()).decode("latin-1")


def explain(policy: Policy, http: HttpRequest) -> dict[str, str | None]:
    try:
        request = Request.parse(http)
    except ValueError as error:
        return _as_json(Decision.refusal(Reason.MALFORMED, str(error)), None)
    decision = decide(policy, request)
    if decision.reason is Reason.TUNNEL_ONLY and policy.tunnels(http.origin):
        decision = TUNNELLED
    return _as_json(decision, hint(request, decision))


def _as_json(decision: Decision, to_allow: str | None) -> dict[str, str | None]:
    return {
        "decision": decision.verdict,
        "tier": decision.tier,
        "reason": decision.reason,
        "rule": str(decision.rule) if decision.rule else None,
        "why": decision.why,
        "hint": to_allow,
    }
