"""What the gate has refused, held or sent since the model last heard.

A page chooses its requests' paths, methods and hosts, and can spell an instruction in any of them. So a note gives a
request a number, and names only a well-known method and a site that the operator wrote. The URL goes behind the fence.
"""

from collections import Counter
from collections.abc import Mapping

from browser_runner.mcp.reply import Outcome
from browser_runner.run.report import describe, is_refusal_without_flow
from browser_runner.terminal import one_line
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request

_METHODS = {name: name for name in ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")} | {"WS": "WebSocket"}
_LINES_OF_A_KIND = 10
_KINDS = ("SENT", "REFUSED", "HELD", "FAILED", "BLOCKED")


class Journal:
    def __init__(self, policy: Policy) -> None:
        self._sites = (*policy.allow, *policy.assets)
        self._open: dict[Flow, None] = {}
        self._clear()

    def _clear(self) -> None:
        self._lost_a_page = False
        self._lines: dict[str, Counter[tuple[str, str, str]]] = {kind: Counter() for kind in _KINDS}
        self._left_out: Counter[str] = Counter()
        self._unjudged = 0

    def watch(self, flow: Flow) -> None:
        if flow.stage is Stage.HELD or (flow.stage is Stage.ALLOWED and flow.is_write):
            self._open[flow] = None
        elif flow.stage is not Stage.SENT:
            was_open = flow in self._open
            self._open.pop(flow, None)
            self._lost_a_page |= flow.stage in (Stage.REFUSED, Stage.FAILED) and flow.request.is_navigation
            if flow.stage is Stage.REFUSED:
                self._refused(flow)
            elif flow.stage is Stage.FAILED or (was_open and flow.is_write):
                self._ended(flow)

    def watch_log(self, event: Mapping[str, object]) -> None:
        self._unjudged += is_refusal_without_flow(event)

    def drain(self, *, after_input: bool) -> Outcome:
        """A step has failed if a page did not load, or if it gave the page input and a request was refused."""
        for flow in self._open:
            if flow.stage is Stage.HELD:
                self._add("HELD", flow, f"Not sent: a person has yet to decide ({flow.asked.why}). Do not repeat it")
            else:
                self._add("SENT", flow, "No answer yet, so it may take effect. Do not repeat it")
        notes, urls = [], list[str]()
        for kind, lines in self._lines.items():
            for (name, fate, url), count in lines.items():
                urls.append(f"#{len(urls) + 1} {url}")
                notes.append(f"- {kind} #{len(urls)}, {name}{f' ({count} times)' if count > 1 else ''}. {fate}.")
            if self._left_out[kind]:
                notes.append(f"- {kind}: {self._left_out[kind]} more.")
        if self._unjudged:
            notes.append(f"- BLOCKED: {self._unjudged} WebSocket message(s) or malformed request(s). Not sent.")
        failed = self._lost_a_page or (after_input and bool(self._lines["REFUSED"]))
        if self._lines["REFUSED"]:
            notes.append("What was refused did not happen, whatever the page shows. Do not retry it: tell the user.")
        self._clear()
        if not notes:
            return Outcome(("Gate: no write was sent, and nothing was refused or held.",))
        page = "\n".join(["### Requests in the gate's notes", *urls]) if urls else ""
        return Outcome(("Gate:", *notes), page, failed=failed)

    def _refused(self, flow: Flow) -> None:
        request, decision = flow.request, flow.decision
        if decision.reason is Reason.BEACON:
            return
        # A font, or a tracker on another site, is no reason to think that the step failed.
        elsewhere = flow.asked.reason is Reason.SITE_NOT_ALLOWED
        minor = elsewhere or (request.is_safe and request.destination not in (None, "empty"))
        kind = "BLOCKED" if minor and not request.is_navigation else "REFUSED"
        self._add(kind, flow, f"Not sent: {decision.why} [{decision.reason}]")

    def _ended(self, flow: Flow) -> None:
        if not (flow.sent and flow.is_write):
            self._add("FAILED", flow, f"No usable answer came: {flow.failure or 'the page left first'}")
            return
        approved = "A person approved it. " if flow.approval else ""
        answer = (
            f"The site answered {flow.response.status:d}" if flow.response else "No answer came: it may have worked"
        )
        self._add("SENT", flow, approved + answer)

    def _add(self, kind: str, flow: Flow, fate: str) -> None:
        line, lines = (self._name(flow.request), fate, one_line(describe(flow))[:300]), self._lines[kind]
        if line in lines or len(lines) < _LINES_OF_A_KIND:
            lines[line] += 1
        else:
            self._left_out[kind] += 1

    def _name(self, request: Request) -> str:
        site = next((site for site in self._sites if site.matches(request.http.origin)), None)
        return f"{_METHODS.get(request.method, 'a request')} to {site or 'a site outside the policy'}"
