"""What the Python API gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from browser_runner.errors import RunnerError
from browser_runner.terminal import one_line

_STDERR_LINES = 15


@dataclass(frozen=True, slots=True)
class Result:
    """`value`, `stdout`, `stderr` and `files` come from the sandbox: trust them no more than a web page."""

    run_id: str
    outcome: str
    exit_code: int
    job_exit: int | None
    problem: str | None
    value: Any
    files: Sequence[Path]
    output_truncated: bool = field(repr=False)
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    events: Sequence[dict[str, Any]] = field(repr=False)
    summary: str = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def denied(self) -> list[dict[str, Any]]:
        """The audit events of what the gate refused."""
        return [event for event in self.events if event["decision"] == "denied"]

    @property
    def report(self) -> str:
        """Why the run ended as it did, safe to print."""
        last_words = self.stderr[-4000:].splitlines()[-_STDERR_LINES:] if self.job_exit else []
        return "\n".join(filter(None, [self.problem, self.summary, *map(one_line, last_words)]))


class RunFailed(RunnerError):
    """The run ended with an exit code other than 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.exit_code = result.exit_code
        self.outcome = result.outcome

    def __str__(self) -> str:
        return self.result.report
