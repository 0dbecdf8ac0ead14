"""How a run ended. Every way in reports from this one type."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox.destinations import write_result
from browser_runner.terminal import one_line

EXIT_CODES = {"ok": 0, "refused": 3, "incomplete": 5}
RESULT_FILE_FIELDS = ("run_id", "outcome", "job_exit", "value", "problems")
_STDERR_LINES = 15


@dataclass(frozen=True)
class Result:
    """`value`, `stdout`, `stderr` and `files` come from the sandbox: trust them no more than a web page.

    `problem` says why the run ended early, and `problems` lists all else in which it differed from a plain browser.
    `summary` is empty if the sandbox never started. Only the Python API keeps `stdout`, `stderr` and `events`.
    """

    run_id: str
    outcome: str
    exit_code: int
    job_exit: int | None = None
    problem: str | None = None
    problems: Sequence[dict[str, Any]] = field(default=(), repr=False)
    value_json: str | None = None
    out: Path = field(default=Path(), repr=False)
    file_names: Sequence[str] = ()
    named_by_sites: Sequence[str] = field(default=(), repr=False)
    summary: str = field(default="", repr=False)
    stdout: str = field(default="", repr=False)
    stderr: str = field(default="", repr=False)
    output_truncated: bool = field(default=False, repr=False)
    events: Sequence[dict[str, Any]] = field(default=(), repr=False)

    @classmethod
    def of_error(cls, error: RunnerError, run_id: str = "") -> Self:
        """The result of a run that left none of its own."""
        return cls(run_id, error.outcome, error.exit_code, problem=str(error))

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @cached_property
    def value(self) -> Any:
        """What `run(page)` returned."""
        return json.loads(self.value_json) if self.value_json else None

    @property
    def files(self) -> list[Path]:
        return [self.out / name for name in self.file_names]

    @property
    def denied(self) -> list[dict[str, Any]]:
        """The audit events of what the gate refused."""
        return refusals_in(self.events)

    @property
    def report(self) -> str:
        """Why the run ended as it did, safe to print."""
        last_words = self.stderr[-4000:].splitlines()[-_STDERR_LINES:] if self.job_exit else []
        return "\n".join(filter(None, [self.problem, self.summary, *map(one_line, last_words)]))

    def write(self, path: Path) -> None:
        """Write the file of `--result`."""
        write_result(path, {name: getattr(self, name) for name in RESULT_FILE_FIELDS} | {"run_id": self.run_id or None})


class RunFailed(RunnerError):
    """The run ended with an exit code other than 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.exit_code = result.exit_code
        self.outcome = result.outcome

    def __str__(self) -> str:
        return self.result.report


@contextmanager
def failure_as_result(path: Path | None) -> Iterator[None]:
    """Write `--result` for a failure that leaves no run to do so: a script must not read an earlier run's outcome."""
    try:
        yield
    except RunnerError as error:
        if path and not isinstance(error, InputError):
            Result.of_error(error).write(path)
        raise


def refusals_in(events: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [event for event in events if event["decision"] == "denied"]
