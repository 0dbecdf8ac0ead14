"""A past run's writes, and how far the undoing of each has got."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from browser_runner.errors import InputError
from browser_runner.run.journal import FORMAT_VERSION, SETUP, WRITE
from browser_runner.store import records, runs
from browser_runner.store.database import Store
from browser_runner.terminal import one_line
from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Reason, Verdict
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.schema import policy_from_table
from browser_runner_proxy.policy.sites import parse_url

# "begun" is stored before an undo leaves, so that one whose answer is lost is never sent again.
type Progress = Literal["begun", "undone"] | None

_BEGUN = "its undo was started, and may or may not have taken effect: look at the site"
_UNANSWERED = "it was sent and got no answer, so it may or may not have taken effect: look at the site"


@dataclass(slots=True)
class Write:
    """`number` counts the run's writes from 1. `undo` is as `reversal` gives it, or of the kind "unknown"."""

    number: int
    record: int
    what: str
    approved_by: str | None
    undo: dict[str, Any]
    progress: Progress = None

    @property
    def is_pending(self) -> bool:
        return self.progress is None and self.undo["kind"] in ("request", "job")

    @property
    def title(self) -> str:
        return f"{self.number}. {self.what}" + (f" (approved by {self.approved_by})" if self.approved_by else "")

    def undo_request(self) -> Request:
        """For an undo of the kind "request". Raises ValueError for one that the gate would not read."""
        origin, target = parse_url(self.undo["url"])
        # As a browser does with a page's own write. Some sites refuse one without it.
        headers = {"origin": str(origin)} | {name.lower(): value for name, value in self.undo["headers"].items()}
        body = (self.undo["body"] or "").encode()
        return Request.parse(HttpRequest(self.undo["method"], origin, target, Headers(headers.items()), body))


@dataclass(frozen=True, slots=True)
class PastRun:
    """`writes` are newest first. `setup` is empty if there are none."""

    store: Store
    run_id: str
    setup: dict[str, Any]
    writes: Sequence[Write]

    @classmethod
    def find(cls, store: Store, prefix: str) -> "PastRun":
        run_id = runs.find(store, prefix).run_id
        if any(run.run_id == run_id for run in runs.unended(store)):
            raise InputError(f"Run {run_id} is still going, and may write more. End it first: runner stop {run_id}")
        setup: dict[str, Any] = next((value for _, value in records.read(store, run_id, SETUP)), {})
        if setup and setup["v"] > FORMAT_VERSION:
            raise InputError(f"Run {run_id} was recorded by a newer runner. Upgrade this one.")
        found = enumerate(records.read(store, run_id, WRITE), 1)
        writes = [Write(number, record, **entry) for number, (record, entry) in found]
        policy = policy_from_table(setup.get("policy", {}))
        for write in writes:
            if write.is_pending and write.undo["kind"] == "request" and (why := _why_refused(write, policy)):
                write.undo = {"kind": "none", "why": f"its undo would be refused: {why}"}
        return cls(store, run_id, setup, writes[::-1])

    def pending(self, skip: Sequence[int] = ()) -> list[Write]:
        for number in skip:
            if not 1 <= number <= len(self.writes):
                raise InputError(f"--skip {number}: run {self.run_id} has no such write. Give a number from the plan.")
        return [write for write in self.writes if write.is_pending and write.number not in skip]

    def mark(self, write: Write, progress: Progress) -> None:
        entry = {name: value for name, value in asdict(write).items() if name not in ("number", "record")}
        records.replace(self.store, self.run_id, WRITE, write.record, entry | {"progress": progress})
        write.progress = progress


def _why_refused(write: Write, policy: Policy) -> str | None:
    """So that the plan says so beforehand. The undo's gate checks again."""
    try:
        decision = decide(policy, write.undo_request())
    except ValueError as error:
        return str(error)
    return decision.why if decision.reason is Reason.RULE and decision.verdict is Verdict.DENIED else None


def plan_lines(past: PastRun, pending: Sequence[Write]) -> Iterator[str]:
    """Every write, under what will become of it."""
    planned = {write.number for write in pending}
    headings = ("To reverse, newest first", "Skipped", "Reversed already", "Cannot be reversed", "Outcome unknown")
    sections: dict[str, list[str]] = {heading: [] for heading in headings}
    to_do, skipped, undone, irreversible, unknown = sections.values()
    for write in past.writes:
        if write.is_pending:
            section, notes = (to_do, list(_how(write.undo))) if write.number in planned else (skipped, [])
        elif write.progress == "undone":
            section, notes = undone, []
        elif write.undo["kind"] == "none":
            section, notes = irreversible, [write.undo["why"]]
        else:
            section, notes = unknown, [_BEGUN if write.progress else _UNANSWERED]
        section += [f"  {write.title}", *(f"       {note}" for note in notes)]
    for heading, lines in sections.items():
        if lines:
            yield from map(one_line, [f"{heading}:", *lines])


def _how(undo: dict[str, Any]) -> Iterator[str]:
    if undo["kind"] == "job":
        yield f"run {shlex.join([undo['job'], *undo['args']])}, under the run's own policy"
        return
    yield f"send {undo['method']} {undo['url']}"
    yield from (f"     {name}: {value}" for name, value in undo["headers"].items() if name.lower() != "content-type")
    if key := undo["key"]:
        yield f"     {key['header']}: " + f"{key['scheme']} ${key['variable']}".strip()
    if undo["body"]:
        yield f"     {undo['body']}"
