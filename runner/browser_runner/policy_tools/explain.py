"""What the gate would decide for a request that a person describes. Nothing is looked up or dialled."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from browser_runner.errors import InputError
from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.decide import TUNNELLED, decide
from browser_runner_proxy.policy.decision import Decision, Reason, Tier, Verdict
from browser_runner_proxy.policy.drafts import toml_value
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.hints import hint, message_hint
from browser_runner_proxy.policy.messages import admits_message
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
        return HttpRequest("GET", origin, target, headers.replacing("Upgrade", "websocket"), data)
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


def explain(policy: Policy, facts: Facts, http: HttpRequest) -> dict[str, str | None]:
    """The body of a WebSocket's handshake is taken for a message to be sent on it."""
    is_websocket = http.headers.get("upgrade") == "websocket"
    try:
        request = Request.parse(replace(http, body=b"") if is_websocket else http)
    except ValueError as error:
        return _as_json(Decision.refusal(Reason.MALFORMED, str(error)), None)
    decision = decide(policy, request, facts=facts)
    if decision.reason is Reason.TUNNEL_ONLY and policy.tunnels(http.origin):
        decision = TUNNELLED
    if is_websocket and decision.verdict is not Verdict.DENIED and decision is not TUNNELLED:
        return _explain_websocket(request, decision, http.body)
    return _as_json(decision, hint(request, decision))


def _explain_websocket(request: Request, decision: Decision, message: bytes) -> dict[str, str | None]:
    """Whether the socket opens is half of the answer: the other half is what may be sent on it."""
    if decision.tier is not Tier.READ:
        after = "after a yes, " * (decision.verdict is Verdict.ASK)
        why = f"{decision.why}; {after}every message on it passes unjudged"
        return _as_json(replace(decision, why=why), hint(request, decision))
    if message and admits_message(decision, message):
        return _as_json(replace(decision, why=f"{decision.why}, and its send list admits this message"), None)
    if message:
        why = f"{decision.why}, so the socket opens, but no send pattern admits this message, and it is dropped"
        dropped = replace(decision, verdict=Verdict.DENIED, reason=Reason.MESSAGE_NOT_ADMITTED, why=why)
        return _as_json(dropped, message_hint(decision, message))
    if patterns := [str(glob) for rule in decision.counted for glob in rule.send]:
        why = f"{decision.why}; messages from the page are dropped, unless they match {toml_value(patterns)}"
        return _as_json(replace(decision, why=why), None)
    why = f"{decision.why} and has no send list, so every message from the page is dropped, and the page may hang"
    return _as_json(replace(decision, why=why), message_hint(decision, b""))


def _as_json(decision: Decision, to_allow: str | None) -> dict[str, str | None]:
    return {
        "decision": decision.verdict,
        "tier": decision.tier,
        "reason": decision.reason,
        "rule": str(decision.rule) if decision.rule else None,
        "why": decision.why,
        "hint": to_allow,
    }
