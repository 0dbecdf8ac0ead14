"""The one record of what a run did and of its problems. The summary, the exit code and every result come from it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, Literal

from browser_runner.audit.masking import mask_path
from browser_runner.audit.views import action_suffix
from browser_runner.terminal import one_line
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.gate.refusal import is_near
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.decision import Reason, Tier, Verdict
from browser_runner_proxy.policy.hints import hint
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request

type Outcome = Literal["ok", "refused", "incomplete"]

# Distinct problems of each outcome, and distinct writes, that are kept, however many a job produces.
MAX_KEPT = 1000
_LINES_SHOWN = 20
_LONGEST_PATH = 200
_OFFERS_A_READ = re.compile('^(--read |tier = "read")', re.MULTILINE)
_WORST_FIRST: tuple[Outcome, ...] = ("incomplete", "refused", "ok")
_FAILURES = ("no_answer", "answer_cut", "tunnel_failed", "internal_error")
# Refusals that the operator or a person has asked for, and those of requests whose answers no page reads.
_INTENDED = (Reason.RULE, Reason.STANDING_NO, Reason.BEACON, Reason.PREFETCH)


class Report:
    """`watch` is a watcher of the gate. Every other part of a run tells of its problems through `add`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._counts: Counter[str] = Counter()
        self._writes: Counter[str] = Counter()
        self._problems: dict[Outcome, Counter[Problem]] = {outcome: Counter() for outcome in _WORST_FIRST}
        self._listeners: list[Callable[[Problem, Flow | None], None]] = []

    @property
    def outcome(self) -> Outcome:
        """How the run ends if nothing stops it and its job succeeds."""
        return next((outcome for outcome in _WORST_FIRST if self._problems[outcome]), "ok")

    @property
    def problems(self) -> list[Problem]:
        return [problem for problem, _ in self._each_problem()]

    def add(self, problem: Problem, flow: Flow | None = None) -> None:
        if problem.path:
            problem = replace(problem, path=_shown(problem.path))
        kept = self._problems[problem.outcome]
        more = Problem("too_many", "further problems: see `runner audit show`", outcome=problem.outcome)
        kept[problem if problem in kept or len(kept) < MAX_KEPT else more] += 1
        for listener in self._listeners:
            listener(problem, flow)

    def subscribe(self, listener: Callable[[Problem, Flow | None], None]) -> None:
        """Be told of each problem as it happens, repeats included, with the request that it is about."""
        self._listeners.append(listener)

    def watch(self, flow: Flow) -> None:
        if flow.stage is Stage.ALLOWED:
            self._counts["allowed"] += 1
        elif flow.stage is Stage.REFUSED:
            self._counts["refused"] += 1
            self._refused(flow)
        elif flow.stage is Stage.DONE and flow.decision.verdict is Verdict.ALLOWED:
            self._done(flow)

    def watch_log(self, event: Mapping[str, object]) -> None:
        if is_refusal_without_flow(event):
            self._counts["refused"] += 1
            if event["action"] != "request":  # The gate reports those itself.
                what = f"{event['action']} {event['site']}{event['resource']}"
                self.add(Problem(str(event.get("reason")), f"{what}: {event.get('reason')}"))

    def as_json(self) -> list[dict[str, Any]]:
        """The problems, worst first, each with how often it happened."""
        return [asdict(problem) | {"count": count} for problem, count in self._each_problem()]

    def summary(self, run_id: str, outcome: str, seconds: float) -> str:
        allowed, writes, refused = (self._counts[name] for name in ("allowed", "writes", "refused"))
        counts = f"{allowed} allowed ({writes} write{'' if writes == 1 else 's'}), {refused} refused"
        lines = [f"run {run_id}: {outcome} in {seconds:.1f} s; requests: {counts}"]
        lines += _labelled("wrote", [(line, None, count) for line, count in self._writes.items()])
        for label in ("lost", "refused", "failed", "note"):
            found = [(describe_problem(each), each.fix, n) for each, n in self._each_problem() if _label(each) == label]
            lines += _labelled(label, found)
        if any(_OFFERS_A_READ.search(each.fix or "") for each in self.problems):
            lines.append(f"  {'note':<8}`read` is a guess from a request's name. If it changes anything, use `write`.")
        return "\n".join(lines)

    def _each_problem(self) -> Iterator[tuple[Problem, int]]:
        for kept in self._problems.values():
            yield from kept.items()

    def _refused(self, flow: Flow) -> None:
        request, asked, decision = flow.request, flow.asked, flow.decision
        method = _preflighted_method(request) or request.method
        near = is_near(self._policy, request.http.origin)
        is_lost_write = near and decision.reason not in _INTENDED and _was_to_write(flow, method)
        problem = replace(
            _about(flow, str(decision.reason), decision.why, "refused" if is_lost_write else "ok"),
            method=method,
            fix=hint(request, asked if Verdict.ASK is asked.verdict or _is_off_site(flow) else decision),
        )
        # One line stands for all else that a site which is not allowed was to get: pages load hundreds of such files.
        self.add(
            replace(problem, method=None, path=None, action=None)
            if _is_off_site(flow) and not is_lost_write
            else problem,
            flow,
        )

    def _done(self, flow: Flow) -> None:
        if flow.is_write and flow.sent:
            self._counts["writes"] += 1
            answer = f"answered {flow.response.status}" if flow.response else "sent, but got no answer"
            approved = f", approved by {flow.approval.by}" if flow.approval else ""
            if (line := f"{describe(flow)}: {answer}{approved}") in self._writes or len(self._writes) < MAX_KEPT:
                self._writes[line] += 1
        if flow.is_write and not flow.response:
            self.add(_unanswered_write(flow), flow)
        elif flow.failure and flow.response:
            self.add(_about(flow, "answer_cut", flow.failure), flow)
        elif flow.failure:
            self.add(_about(flow, "no_answer", flow.failure), flow)


def _unanswered_write(flow: Flow) -> Problem:
    why = flow.failure or "the page or the run ended first"
    if not flow.sent:
        return _about(flow, "write_not_sent", f"it was allowed, but not sent: {why}", "refused")
    problem = _about(flow, "write_unanswered", f"it was sent, and got no answer: {why}", "incomplete")
    return replace(problem, fix="Look at the site before you run the job again: the change may have been made.")


def _about(flow: Flow, kind: str, message: str, outcome: Outcome = "ok") -> Problem:
    request = flow.request
    action = action_suffix(request.audit_details()).strip(" []") or None
    return Problem(kind, message, None, outcome, request.method, request.http.origin.site, request.http.path, action)


def _is_off_site(flow: Flow) -> bool:
    return flow.asked.reason is Reason.SITE_NOT_ALLOWED


def _preflighted_method(request: Request) -> str | None:
    """A browser whose CORS preflight is refused never sends the request itself."""
    wanted = request.http.headers.get("access-control-request-method") if request.method == "OPTIONS" else None
    return wanted if wanted and wanted.isalpha() and len(wanted) < 20 else None


def _was_to_write(flow: Flow, method: str) -> bool:
    request = flow.request
    if flow.asked.tier is Tier.READ and flow.asked.verdict is not Verdict.DENIED:
        return False
    if _is_off_site(flow) or flow.asked.verdict is Verdict.DENIED:
        return method not in ("GET", "HEAD", "OPTIONS", "WS") and not _is_surely_beacon(request)
    return True


def _is_surely_beacon(request: Request) -> bool:
    """`sendBeacon` looks like a page's own `fetch` with no CORS, but for its low priority, which only HTTP/2 shows."""
    headers = request.http.headers
    is_plain = request.destination != "empty" or "ping" in (headers.get("content-type") or "")
    return request.is_beacon and (is_plain or (headers.get("priority") or "").startswith("u=4"))


def _label(problem: Problem) -> str:
    if problem.outcome == "incomplete":
        return "lost"
    if problem.outcome == "refused" or problem.kind in Reason:
        return "refused"
    return "failed" if problem.kind in _FAILURES else "note"


def _labelled(label: str, lines: list[tuple[str, str | None, int]]) -> Iterable[str]:
    for line, fix, count in lines[:_LINES_SHOWN]:
        yield f"  {label:<8}{one_line(line)}{f' ({count} times)' if count > 1 else ''}"
        lead = "to allow: " if label == "refused" and (fix or "").startswith(("--", "[[")) else ""
        for number, part in enumerate(fix.splitlines() if fix else ()):
            yield f"          {lead if number == 0 else '':<{len(lead)}}{one_line(part)}"
    if more := sum(count for *_, count in lines[_LINES_SHOWN:]):
        yield f"  {label:<8}... and {more} more: see --result, or `runner audit show`"


def is_refusal_without_flow(event: Mapping[str, object]) -> bool:
    """A malformed request or a tunnel, of which only the audit log hears."""
    return event["decision"] == "denied" and event["action"] in ("request", "tunnel")


def describe_problem(problem: Problem) -> str:
    """The request that it is about, if any, and its message."""
    place, action = (problem.site or "") + (problem.path or ""), problem.action and f"[{problem.action}]"
    request = " ".join(filter(None, [problem.method, place, action]))
    return f"{request}: {problem.message}" if request else problem.message


def describe(flow: Flow) -> str:
    """Method, site, path and action fields, with no token and no other value."""
    request, http = flow.request, flow.request.http
    return f"{request.method} {http.origin.site}{_shown(http.path)}{action_suffix(request.audit_details())}"


def _shown(path: str) -> str:
    return mask_path(path)[:_LONGEST_PATH]
