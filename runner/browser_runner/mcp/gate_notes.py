"""Tells the agent what was sent or is held, and the run's problems, since it last heard.

A page chooses its requests' paths, methods and hosts, and can spell an instruction in any of them. So a note gives a
request a number, and names only a well-known method and a site that the operator wrote. The URL goes behind the fence.
"""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from browser_runner.mcp.reply import Outcome
from browser_runner.run.report import describe, describe_problem
from browser_runner.run.result import EXIT_CODES
from browser_runner.terminal import one_line
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.sites import Site

if TYPE_CHECKING:
    from browser_runner.run.run import Run

_METHODS = {name: name for name in ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")} | {"WS": "WebSocket"}
_LINES_OF_A_KIND = 10
_KIND_OF_OUTCOME = {"incomplete": "FAILED", "refused": "REFUSED"}
_KINDS = ("SENT", "REFUSED", "HELD", "FAILED", "BLOCKED", "NOTE")


class _Note(NamedTuple):
    """`subject` and `fate` are our own words. `quoted` goes behind the fence."""

    subject: str
    fate: str
    quoted: str


class GateNotes:
    def __init__(self) -> None:
        self._sites: tuple[Site, ...] = ()
        self._open: dict[Flow, bool] = {}  # Held requests and unanswered writes, and whether each has been told.
        self._sockets: dict[Flow, int] = {}  # How many unjudged messages of each have been told.
        self._clear()

    def follow(self, run: "Run") -> None:
        self._sites = (*run.plan.policy.allow, *run.plan.policy.assets)
        self._open.clear()
        run.report.subscribe(self.watch_problem)

    def _clear(self) -> None:
        self._has_failed = self._is_incomplete = False
        self._notes: dict[str, Counter[_Note]] = {kind: Counter() for kind in _KINDS}
        self._left_out: Counter[str] = Counter()

    def watch(self, flow: Flow) -> None:
        """Follow writes and held requests. Whatever goes wrong with one comes by `watch_problem`."""
        is_socket = flow.request.method == "WS"
        if flow.stage is Stage.HELD or (flow.stage is Stage.ALLOWED and flow.is_write):
            self._open[flow] = False
        elif flow.stage is not Stage.SENT and flow in self._open:
            del self._open[flow]
            if flow.stage is Stage.ANSWERED and flow.response and flow.is_write:
                approved = "It was approved. " if flow.approval else ""
                self._add("SENT", flow, f"{approved}The site answered {flow.response.status:d}")
        if is_socket and flow.stage is Stage.ANSWERED:
            self._sockets[flow] = 0
        elif flow.stage is Stage.DONE and flow in self._sockets:
            self._add_messages(flow)
            del self._sockets[flow]

    def watch_problem(self, problem: Problem, flow: Flow | None) -> None:
        self._is_incomplete |= problem.outcome == "incomplete"
        self._has_failed |= self._is_incomplete or bool(flow and _is_page(flow))
        if flow is None:
            kind = _KIND_OF_OUTCOME.get(problem.outcome, "BLOCKED" if problem.kind in Reason else "NOTE")
            # Its message may name a file or a cookie, which a page chose.
            self._count(kind, _Note(problem.kind, "It is quoted below", one_line(describe_problem(problem))[:500]))
        elif flow.stage is not Stage.REFUSED:
            self._has_failed |= flow.is_write
            self._add("FAILED", flow, f"{problem.message[:1].upper()}{problem.message[1:]} [{problem.kind}]")
        elif problem.kind != Reason.BEACON:
            kind = "REFUSED" if problem.outcome == "refused" or _is_the_agents_doing(flow) else "BLOCKED"
            self._has_failed |= kind == "REFUSED" and self._open.get(flow, False)  # The end of an earlier HELD.
            self._add(kind, flow, f"Not sent: {problem.message} [{problem.kind}]")

    def drain(self, *, after_input: bool) -> Outcome:
        """A step has failed if a page, a write or a file was lost, or if it gave input and a request was refused."""
        for flow in self._open:
            self._open[flow] = True
            if flow.stage is Stage.HELD:
                self._add("HELD", flow, f"Not sent: a person has yet to decide ({flow.asked.why}). Do not repeat it")
            else:
                self._add("SENT", flow, "No answer yet, so it may take effect. Do not repeat it")
        for flow in self._sockets:
            self._add_messages(flow)
        lines, quotes = [], list[str]()
        for kind, notes in self._notes.items():
            for (subject, fate, quoted), count in notes.items():
                quotes.append(f"#{len(quotes) + 1} {quoted}")
                lines.append(f"- {kind} #{len(quotes)}, {subject}{f' ({count} times)' if count > 1 else ''}. {fate}.")
            if self._left_out[kind]:
                lines.append(f"- {kind}: {self._left_out[kind]} more.")
        failed = self._has_failed or (after_input and bool(self._notes["REFUSED"]))
        if self._notes["REFUSED"]:
            lines.append("What was refused did not happen, whatever the page shows. Do not retry it: tell the user.")
        ending = "incomplete" if self._is_incomplete else "refused" if self._notes["REFUSED"] else "ok"
        self._clear()
        if not lines:
            return Outcome(("Gate: no write was sent, and nothing was refused or held.",))
        return Outcome(
            ("Gate:", *lines),
            "\n".join(["### In the gate's notes", *quotes]),
            failed=failed,
            exit_code=EXIT_CODES[ending] if failed else 0,
        )

    def _add_messages(self, flow: Flow) -> None:
        told, self._sockets[flow] = self._sockets[flow], flow.messages.unjudged
        if count := flow.messages.unjudged - told:
            self._add("SENT", flow, f"{count} message(s) went unjudged, and may have changed something")

    def _add(self, kind: str, flow: Flow, fate: str) -> None:
        request = flow.request
        site = next((site for site in self._sites if site.matches(request.http.origin)), None)
        subject = f"{_METHODS.get(request.method, 'a request')} to {site or 'a site outside the policy'}"
        self._count(kind, _Note(subject, fate, one_line(describe(flow))[:300]))

    def _count(self, kind: str, note: _Note) -> None:
        notes = self._notes[kind]
        if note in notes or len(notes) < _LINES_OF_A_KIND:
            notes[note] += 1
        else:
            self._left_out[kind] += 1


def _is_page(flow: Flow) -> bool:
    return flow.request.is_navigation and flow.request.destination not in ("iframe", "frame")


def _is_the_agents_doing(flow: Flow) -> bool:
    """A page, or a call to an allowed site. A font or a tracker is no reason to think that the step failed."""
    request = flow.request
    is_asset = request.is_safe and request.destination not in (None, "empty")
    return request.is_navigation or not (is_asset or flow.asked.reason is Reason.SITE_NOT_ALLOWED)
