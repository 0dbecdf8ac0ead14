"""A past run's writes, and how far the undoing of each has got."""

import json
import secrets
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

from browser_runner.errors import InputError
from browser_runner.run.journal import FORMAT_VERSION, SETUP, WRITE
from browser_runner.store import records, runs
from browser_runner.store.database import Store
from browser_runner.terminal import one_line
from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Reason, Verdict
from browser_runner_proxy.policy.drafts import toml_value
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.schema import policy_from_table
from browser_runner_proxy.policy.sites import parse_url

# "begun" is stored before an undo leaves, so that one whose answer is lost is never sent again.
type Progress = Literal["begun", "undone"] | None

# Stands in a planned request for the anti-CSRF token, which only the sandbox sees. No past run can have sent it.
TOKEN_PLACEHOLDER = f"csrf{secrets.token_hex(16)}"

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
    # For a pending undo of the kind "request".
    request: Request | None = field(default=None, compare=False)

    @property
    def is_pending(self) -> bool:
        return self.progress is None and self.undo["kind"] in ("request", "job")

    @property
    def title(self) -> str:
        return f"{self.number}. {self.what}" + (f" (approved by {self.approved_by})" if self.approved_by else "")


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
        writes = _read_writes(store, run_id)
        policy = policy_from_table(setup.get("policy", {}))
        for write in writes:
            if write.is_pending and write.undo["kind"] == "request":
                try:
                    write.request = _undo_request(write.undo, policy)
                except ValueError as error:
                    write.undo = {"kind": "none", "why": f"its undo would be refused: {error}"}
        return cls(store, run_id, setup, writes[::-1])

    def is_up_to_date(self) -> bool:
        """Whether no other undo has got further since this was read."""
        stored = _read_writes(self.store, self.run_id)
        return [write.progress for write in reversed(stored)] == [write.progress for write in self.writes]

    def pending(self, skip: Sequence[int] = ()) -> list[Write]:
        for number in skip:
            if not 1 <= number <= len(self.writes):
                raise InputError(f"--skip {number}: run {self.run_id} has no such write. Give a number from the plan.")
        return [write for write in self.writes if write.is_pending and write.number not in skip]

    def mark(self, write: Write, progress: Progress) -> None:
        entry = {"what": write.what, "approved_by": write.approved_by, "undo": write.undo, "progress": progress}
        records.replace(self.store, self.run_id, WRITE, write.record, entry)
        write.progress = progress


def _read_writes(store: Store, run_id: str) -> list[Write]:
    found = enumerate(records.read(store, run_id, WRITE), 1)
    return [Write(number, record, **entry) for number, (record, entry) in found]


def _undo_request(undo: dict[str, Any], policy: Policy) -> Request:
    """Raises ValueError if the gate would refuse it, so that the plan can say so. The gate checks again."""
    origin, target = parse_url(undo["url"])
    # As a browser does with a page's own write. Some sites refuse one without it.
    headers = {"origin": str(origin)} | {name.lower(): value for name, value in undo["headers"].items()}
    body = undo["body"] or ""
    if name := (undo["csrf"] or {}).get("field"):
        pair = urlencode({name: TOKEN_PLACEHOLDER})
        if "json" in headers.get("content-type", ""):
            body = json.dumps(json.loads(body or "{}") | {name: TOKEN_PLACEHOLDER})
        elif undo["method"] in ("GET", "DELETE") and not body:
            target += f"{'&' if '?' in target else '?'}{pair}"
        else:
            body = f"{body}&{pair}".removeprefix("&")
            headers.setdefault("content-type", "application/x-www-form-urlencoded")
    request = Request.parse(HttpRequest(undo["method"], origin, target, Headers(headers.items()), body.encode()))
    decision = decide(policy, request)
    if decision.reason is Reason.RULE and decision.verdict is Verdict.DENIED:
        raise ValueError(decision.why)
    return request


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
        sends = undo.get("sends", ())
        yield f"run {shlex.join([undo['job'], *undo['args']])}, " + (
            "which may send" if sends else "under the run's own policy"
        )
        for rule in sends:
            limits = {key: value for key, value in rule.items() if key not in ("name", "match", "tier")}
            yield f"     {rule['match']} {toml_value(limits)}"
        return
    yield f"send {undo['method']} {undo['url']}"
    yield from (f"     {name}: {value}" for name, value in undo["headers"].items() if name.lower() != "content-type")
    if key := undo["key"]:
        yield f"     {key['header']}: " + f"{key['scheme']} ${key['variable']}".strip()
    if undo["body"]:
        yield f"     {undo['body']}"
