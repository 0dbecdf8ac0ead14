"""What the gate did in a run, for the closing summary and the exit code."""

from collections import Counter
from collections.abc import Iterator, Mapping

from browser_runner.audit.masking import mask_path
from browser_runner.terminal import one_line
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.decision import Reason, Tier, Verdict
from browser_runner_proxy.policy.hints import hint

_LINES_SHOWN = 20
_LONGEST_PATH = 200


class _Lines:
    """Distinct lines with their counts. Only the first few are kept, however many a job produces."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str | None]] = Counter()
        self._more = 0

    def add(self, line: str, advice: str | None = None) -> None:
        if (line, advice) in self._counts or len(self._counts) < _LINES_SHOWN:
            self._counts[line, advice] += 1
        else:
            self._more += 1

    def show(self, label: str) -> Iterator[str]:
        for (line, advice), count in self._counts.items():
            yield f"  {label:<8}{one_line(line)}{f' ({count} times)' if count > 1 else ''}"
            for number, part in enumerate(advice.splitlines() if advice else ()):
                yield f"          {'to allow:' if number == 0 else '':<10}{one_line(part)}"
        if self._more:
            yield f"  {label:<8}... and {self._more} more: see `runner audit show`"


class Report:
    def __init__(self) -> None:
        self.refused_a_write = False
        self._counts: Counter[str] = Counter()
        self._writes = _Lines()
        self._refusals = _Lines()
        self._failures = _Lines()
        self._notes = _Lines()

    def watch(self, flow: Flow) -> None:
        if flow.stage is Stage.ALLOWED:
            self._counts["allowed"] += 1
        elif flow.stage is Stage.REFUSED:
            self._refused(flow)
        elif flow.stage is Stage.DONE:
            self._done(flow)

    def _done(self, flow: Flow) -> None:
        if flow.failure:
            self._failures.add(f"{flow.request.http.origin}: {flow.failure}")
        if flow.sent and flow.is_write:
            self._counts["writes"] += 1
            answer = f"answered {flow.response.status}" if flow.response else "sent, but got no answer"
            approved = f", approved by {flow.approval.by}" if flow.approval else ""
            self._writes.add(f"{describe(flow)}: {answer}{approved}")

    def watch_log(self, event: Mapping[str, object]) -> None:
        if is_refusal_without_flow(event):
            self._counts["refused"] += 1
            self._refusals.add(f"{event['action']} {event['site']}{event['resource']}: {event.get('reason')}")

    def add(self, problem: Problem) -> None:
        self._notes.add(problem.message, problem.fix)

    def note(self, line: str) -> None:
        self._notes.add(line)

    def summary(self, run_id: str, outcome: str, seconds: float) -> str:
        allowed, writes, refused = (self._counts[name] for name in ("allowed", "writes", "refused"))
        counts = f"{allowed} allowed ({writes} write{'' if writes == 1 else 's'}), {refused} refused"
        return "\n".join(
            [
                f"run {run_id}: {outcome} in {seconds:.1f} s; requests: {counts}",
                *self._writes.show("wrote"),
                *self._refusals.show("refused"),
                *self._failures.show("failed"),
                *self._notes.show("note"),
            ]
        )

    def _refused(self, flow: Flow) -> None:
        self._counts["refused"] += 1
        if flow.decision.reason is Reason.BEACON:
            return
        asked, decision = flow.asked, flow.decision
        if asked.verdict is Verdict.ASK and asked.tier is Tier.HIGH and decision.reason is not Reason.ALREADY_SENT:
            self.refused_a_write |= not flow.request.is_beacon
        if asked.reason is Reason.SITE_NOT_ALLOWED:
            self._refusals.add(f"{flow.request.http.origin.site}: {decision.why}", hint(flow.request, asked))
        else:
            advice = hint(flow.request, asked if asked.verdict is Verdict.ASK else decision)
            self._refusals.add(f"{describe(flow)}: {decision.why}", advice)


def is_refusal_without_flow(event: Mapping[str, object]) -> bool:
    """A malformed request, a tunnel or a WebSocket message, of which only the audit log hears."""
    return event["decision"] == "denied" and event["action"] in ("request", "tunnel", "websocket.message")


def describe(flow: Flow) -> str:
    """Method, site and path, with no query and no token."""
    http = flow.request.http
    return f"{flow.request.method} {http.origin.site}{mask_path(http.path)[:_LONGEST_PATH]}"
