"""What the gate needs from the world around it: a log, a person, and a way to send."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from browser_runner_proxy.http import HttpRequest, HttpResponse


@dataclass(frozen=True, slots=True)
class Approval:
    """A person's answer to a question, yes or no."""

    id: str
    by: str
    at: str


@dataclass(frozen=True, slots=True)
class Event:
    """One line of the audit log, less what the log itself adds (run, actor, time, session, chain).

    `resource` and `redirected_from` carry no query. The log masks their token-like segments.
    `details` are further keys of the line: never a body, a header value, a query value or a secret.
    """

    site: str
    action: str
    resource: str
    decision: Literal["allowed", "denied"] = "allowed"
    human_approval: Approval | None = None
    method: str | None = None
    tier: str | None = None
    reason: str | None = None
    redirected_from: str | None = None
    details: Mapping[str, object] = field(default_factory=dict)


class AuditLog(Protocol):
    def write(self, event: Event) -> None:
        """Return once the event is stored, or raise."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One way in which a run differs from what a plain browser would have done.

    `kind` is a stable code for scripts. `message` says what and why, and `fix` what to do about it. `outcome` is the
    best that the run can still end as. Nothing here holds a secret, a query or page content.
    """

    kind: str
    message: str
    fix: str | None = None
    outcome: Literal["ok", "refused", "incomplete"] = "ok"
    method: str | None = None
    site: str | None = None
    path: str | None = None
    # What tells apart the requests of an app that has one URL, such as "_action=send".
    action: str | None = None


type ReportProblem = Callable[[Problem], None]


type QuestionKind = Literal["request", "site", "file", "action", "sign-in", "takeover"]
# A rule as a policy file holds it.
type RuleTable = Mapping[str, Any]
# How long a taught rule lasts.
type Like = Literal["run", "always"]


@dataclass(frozen=True, slots=True)
class RuleChoices:
    """The rules that an answer may teach about a request's shape.

    `rules` has one for each tier that may be taught, of "read", "write" and "deny". `lasting` names those that may
    outlive the run. `suggested` is the likelier of "read" and "write". `why_not` gives the reason for each tier that
    is missing or cannot last.
    """

    rules: Mapping[str, RuleTable]
    lasting: tuple[str, ...] = ()
    suggested: str | None = None
    why_not: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What a person is asked. All of its text may come from a page or a job. Passwords are already masked.

    `risky_fields` are the positions in `fields` of those that must never be folded away; None means all. `listable`
    marks a page's background request that looks harmless, which may be shown as one line of a list. `held` counts
    the requests that wait on the answer now.
    """

    kind: QuestionKind
    method: str
    url: str = field(repr=False)
    why: str
    fields: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    risky_fields: tuple[int, ...] | None = None
    choices: RuleChoices | None = field(default=None, repr=False)
    listable: bool = False
    held: Callable[[], int] = field(default=lambda: 1, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Answer:
    """`approval` is set when a person answered, so for "approved" and "denied". With `like`, they taught `rule`."""

    outcome: Literal["approved", "denied", "expired", "too_many"]
    approval: Approval | None = None
    like: Like | None = None
    rule: RuleTable | None = None


class Approver(Protocol):
    async def ask(self, question: ApprovalRequest) -> Answer:
        """Wait for a person. Cancelling the call withdraws the question."""


# Why the gate sends a request of its own.
type Purpose = Literal["refresh", "resend", "probe", "cache"]


class Upstream(Protocol):
    async def fetch(self, request: HttpRequest, purpose: Purpose) -> HttpResponse:
        """Check, log and send a request of the gate's own, and read its whole response.

        Raises ConnectionRefusedError if nothing was sent, and another OSError if it may have been.
        """
