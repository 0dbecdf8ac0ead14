"""What every front door asks for, and what it gets back."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from browser_runner.errors import InputError
from browser_runner.sandbox.destinations import write_result
from browser_runner.sandbox.job import Job

MAX_SECONDS = 30 * 86400

type Approvals = Literal["ask", "queue", "deny"]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSpec:
    """The options of `runner run`, by the same names. None leaves the choice to the settings, then to the policy.

    The Python API and the service check their callers' types with pydantic. The command line has typed its own
    already, and would start its sandbox a tenth of a second later for importing it.
    """

    job: Job | None = None
    image: str | None = None
    actor: str | None = None
    task: str | None = None

    policy: Path | None = None
    allow: tuple[str, ...] = ()
    assets: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()

    session: str | None = None
    state: bytes | Path | None = field(default=None, repr=False)
    grant: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    save_storage: bool = False

    inputs: tuple[Path, ...] = ()
    out: Path | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    audit: Path | None = None
    result: Path | None = None

    timeout: float | None = None
    approval_timeout: float | None = None
    approvals: Approvals | None = None

    ca_file: Path | None = None
    resolve: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, seconds in (("timeout", self.timeout), ("approval-timeout", self.approval_timeout)):
            if seconds is not None and not 0 < seconds <= MAX_SECONDS:
                raise InputError(f"--{name}: give a number of seconds, above 0 and up to {MAX_SECONDS:,}.")


@dataclass(frozen=True, slots=True)
class RunResult:
    """`value` is what `run(page)` returned, as JSON text. `problem` says why a run ended early.

    There is no `summary` if the sandbox never started.
    """

    run_id: str
    outcome: str
    exit_code: int
    job_exit: int | None = None
    value: str | None = None
    problem: str | None = None
    files: tuple[str, ...] = ()
    summary: str | None = field(default=None, repr=False)

    def write(self, path: Path) -> None:
        """The file of `--result`."""
        value = json.loads(self.value) if self.value else None
        write_result(path, self.run_id, self.outcome, self.job_exit, value)
