"""The gate's audit events. If one cannot be written, the gate stops."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Literal

from browser_runner_proxy.gate.flow import Flow
from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.interfaces import AuditLog, Event, Purpose
from browser_runner_proxy.policy.decision import Decision, Reason, Verdict
from browser_runner_proxy.policy.near_miss import logged_limits
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.transport.interfaces import Malformed


class AuditRecorder:
    """Turns flows into events. No event has a query, a header's value or a body."""

    def __init__(self, log: AuditLog, on_failure: Callable[[BaseException], None]) -> None:
        self._log = log
        self._on_failure = on_failure

    def decision(self, flow: Flow) -> None:
        request, decision = flow.request, flow.decision
        details = request.audit_details() | logged_limits(flow.asked, request)
        if decision.verdict is Verdict.ALLOWED:
            details["bytes_out"] = request.http.size
        if flow.asked.reason is not decision.reason:
            details["asked_because"] = flow.asked.reason.value
        self._write(
            Event(
                site=request.http.origin.site,
                action=decision.rule.name if decision.rule and decision.rule.name else _plain_action(flow),
                resource=request.http.path,
                decision=_word(decision),
                human_approval=flow.approval,
                method=request.method,
                tier=decision.tier.value,
                reason=decision.reason.value,
                redirected_from=flow.redirected_from,
                details=details,
            )
        )

    def outcome(self, flow: Flow) -> None:
        """Whether an allowed write really left, and what the site answered."""
        status = flow.response.status if flow.response else None
        self._about(flow, "write.outcome", "allowed", {"sent": flow.sent, "status": status})

    def unsent(self, flow: Flow) -> None:
        self.decision(flow)
        if flow.is_write:
            self.outcome(flow)

    def failure(self, flow: Flow) -> None:
        """Log that a request got no answer, or only a part of one."""
        self._about(flow, "request.failed", _word(flow.decision), {"sent": flow.sent, "error": flow.failure})

    def own_failure(self, request: HttpRequest, failure: str, *, sent: bool) -> None:
        details = {"request_method": request.method, "sent": sent, "error": failure}
        self._write(Event(request.origin.site, "request.failed", request.path, details=details))

    def own_request(self, request: HttpRequest, purpose: Purpose, refusal: Decision | None) -> None:
        event = Event(request.origin.site, f"gate.{purpose}", request.path, method=request.method)
        self._write(replace(event, decision="denied", reason=refusal.reason.value) if refusal else event)

    def dropped_message(self, flow: Flow) -> None:
        self._about(flow, "websocket.message", "denied", {}, Reason.MESSAGE_NOT_ADMITTED)

    def socket_closed(self, flow: Flow) -> None:
        self._about(flow, "websocket.close", "allowed", {"messages": asdict(flow.messages)})

    def tunnel(self, origin: Origin, decision: Decision) -> None:
        tier, reason = decision.tier.value, decision.reason.value
        self._write(Event(origin.site, "tunnel", "", _word(decision), tier=tier, reason=reason))

    def unjudged(self, problem: Malformed) -> None:
        """Log a request that was refused as malformed or too large."""
        event = Event(problem.origin.site if problem.origin else "", "request", problem.path or "", "denied")
        self._write(replace(event, method=problem.method, tier=Tier.DENY.value, reason=problem.reason.value))

    def _about(
        self,
        flow: Flow,
        action: str,
        decision: Literal["allowed", "denied"],
        details: Mapping[str, object],
        reason: Reason | None = None,
    ) -> None:
        http = flow.request.http
        details = {"request_method": flow.request.method, **details}
        self._write(Event(http.origin.site, action, http.path, decision, flow.approval, reason=reason, details=details))

    def _write(self, event: Event) -> None:
        try:
            self._log.write(event)
        except Exception as error:
            self._on_failure(error)
            raise


def _word(decision: Decision) -> Literal["allowed", "denied"]:
    return "allowed" if decision.verdict is Verdict.ALLOWED else "denied"


def _plain_action(flow: Flow) -> str:
    if flow.request.method == "WS":
        return "websocket"
    if flow.request.method not in ("GET", "HEAD", "OPTIONS") and flow.decision.tier is not Tier.READ:
        return "write"
    return "navigate" if flow.request.is_navigation else "read"
