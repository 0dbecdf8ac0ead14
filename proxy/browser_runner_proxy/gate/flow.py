"""The record of one request's progress through the gate, which watchers read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from browser_runner_proxy.http import HttpResponse
from browser_runner_proxy.interfaces import Approval
from browser_runner_proxy.policy.decision import Decision, Tier
from browser_runner_proxy.policy.request import Request


class Stage(Enum):
    """Every flow starts with ARRIVED and ends with DONE. The stages between come in this order, where they apply."""

    ARRIVED = auto()
    HELD = auto()
    REFUSED = auto()
    ALLOWED = auto()
    SENT = auto()
    ANSWERED = auto()
    FAILED = auto()
    DONE = auto()


type Watcher = Callable[["Flow"], None]


@dataclass(slots=True)
class MessageCounts:
    """A WebSocket's messages so far. `unjudged` are those of `sent` that no `send` pattern had to admit."""

    sent: int = 0
    unjudged: int = 0
    dropped: int = 0
    received: int = 0


@dataclass(eq=False, slots=True)
class Flow:
    """A request, its decision and its outcome. It holds stand-ins, never a real secret.

    `asked` is the policy's own decision, and `decision` what became of it. `response` is the answer as the sandbox
    got it; its body is there only for a rule with `undo`. `failure` is why there was none, or why it was cut short.
    """

    request: Request
    asked: Decision
    decision: Decision
    redirected_from: str | None
    watchers: Sequence[Watcher] = field(repr=False)
    stage: Stage = Stage.ARRIVED
    approval: Approval | None = None
    sent: bool = False
    response: HttpResponse | None = None
    failure: str | None = None
    messages: MessageCounts = field(default_factory=MessageCounts)

    @property
    def is_write(self) -> bool:
        return self.decision.tier in (Tier.WRITE, Tier.HIGH)

    def __str__(self) -> str:
        """A line for the debug log. It leaves out the path, which can hold a token."""
        decision, status = self.decision, self.response.status if self.response else None
        return (
            f"{self.request.method} {self.request.http.origin}: {decision.verdict} ({decision.tier}, "
            f"{decision.reason}) sent={self.sent} status={status} failure={self.failure}"
        )

    def reach(self, stage: Stage) -> None:
        self.stage = stage
        for watcher in self.watchers:
            watcher(self)
