"""What every front door asks for, and what it gets back."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from browser_runner.errors import InputError
from browser_runner.sandbox.destinations import write_result
from browser_runner.sandbox.job import Job

type Seconds = Annotated[float, Field(gt=0, le=30 * 86400, allow_inf_nan=False)]
type Approvals = Literal["ask", "queue", "deny"]


class RunSpec(BaseModel):
    """The options of `runner run`, by the same names. None leaves the choice to the settings, then to the policy."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    job: InstanceOf[Job] | None = None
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
    state: InstanceOf[bytes] | Path | None = Field(default=None, repr=False)
    grant: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    save_storage: bool = False

    inputs: tuple[Path, ...] = ()
    out: Path | None = None
    env: dict[str, str] = Field(default={}, repr=False)
    audit: Path | None = None
    result: Path | None = None

    timeout: Seconds | None = None
    approval_timeout: Seconds | None = None
    approvals: Approvals | None = None

    ca_file: Path | None = None
    resolve: tuple[str, ...] = ()

    @classmethod
    def of(cls, **options: Any) -> "RunSpec":
        """Like the constructor, but a bad value is an InputError that names the option."""
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"--{str(first['loc'][0]).replace('_', '-')}: {first['msg']}.") from None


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
