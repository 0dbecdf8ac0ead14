"""The API's JSON. A client can ask for nothing that has no field here."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from browser_runner.run.spec import MAX_SECONDS
from browser_runner.web.messages import Strict

type Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]

type Name = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]
type Word = Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")]


class RunRequest(Strict):
    """With neither `source` nor `command`, the run is a signed-in browser that waits for a CDP client."""

    source: str | None = Field(default=None, examples=["def run(page):\n    return page.title()\n"])
    """Python that defines `run(page)`, or a plain script."""
    name: Name = "job.py"
    """The job's file name, in tracebacks."""
    args: list[Word] = Field(default=[], max_length=10_000)
    each: list[Any] | None = None
    """Call `run(page, item)` for each of these. Its stdout then has a line of JSON for each, in order."""
    parallel: int = 1
    """How many items of `each` run at a time."""
    command: Annotated[list[Word], Field(min_length=1, max_length=10_000)] | None = None
    """A program in the sandbox's image, and its arguments."""
    env: dict[str, str] = Field(default={}, max_length=1000)
    files: bool = False
    """Keep what the run leaves in /job/out, to be fetched."""
    trace: bool = False
    """Put a Playwright trace among the files."""
    timezone: Name | None = None
    """The browser's time zone, such as Asia/Tokyo. This and the next two default to the service's own."""
    locale: Name | None = None
    """The browser's language, such as pt-BR."""
    device: Name | None = None
    """One of Playwright's devices, such as Pixel 7."""

    policy: Name | None = None
    """One of the service's policies. It may be left out if there is only one."""
    allow: list[Name] = Field(default=[], max_length=100)
    """Allow only these of the policy's sites."""
    session: Name | Annotated[list[Name], Field(max_length=100)] | None = None
    """Refuse to start unless this is the policy's session, or these are its sessions."""
    task: Annotated[str, Field(max_length=1000)] | None = None
    """Shown with each question, as the client's own claim."""
    timeout: Seconds | None = None
    """At most the service's own."""
    approval_timeout: Seconds | None = None
    """At most the service's own."""
    approvals: Literal["queue", "deny"] | None = None
    """`deny` refuses at once what would wait for a person."""
    no_cache: bool = False
    """Fetch every file from its site."""
    unattended: bool = False
    """Makes `deny` the default, unless the operator has chosen a mode."""

    @property
    def sessions(self) -> list[str]:
        return [self.session] if isinstance(self.session, str) else self.session or []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command and (self.source is not None or self.args or self.each is not None):
            raise ValueError("give `source` with its `args`, or `command`, but not both")
        if self.trace and not self.files:
            raise ValueError("a trace is one of the run's files: set `files` too")
        return self


class BrowserOptions(Strict):
    """What `runner mcp` and `runner browse` may ask of an agent's browser, besides a run's fields."""

    shell: bool = False
    vision: bool = False
    viewport: Annotated[list[Annotated[int, Field(ge=10, le=9999)]], Field(min_length=2, max_length=2)] | None = None
    confirm: Literal["actions"] | None = None
    out: Annotated[str, Field(max_length=4096)] = "--out"
    """What replies call the client's own folder for files. It is only ever shown."""


class RunState(BaseModel):
    """The fields after `live` are set once the run has ended."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    run_id: str
    cdp_url: str | None = None
    """Whoever has this URL can drive the run's browser."""
    live: bool
    outcome: str | None = None
    """ok, failed, refused, incomplete, signed_out, timeout, stopped or error."""
    exit_code: int | None = None
    """What `runner run` would exit with."""
    job_exit: int | None = None
    value: Any = None
    """What `run(page)` returned."""
    problem: str | None = None
    """Why the run ended early."""
    problems: list[dict[str, Any]] = []
    """All else in which the run differed from a plain browser, as in the file of `--result`."""
    summary: str | None = None
    files: list[str] = []
    named_by_sites: list[str] = []
    """Those of `files` whose names a site chose. Do not let them replace a file of yours."""


class StartedRun(RunState):
    key: str
    """A client sends it as `?key=` with each request about this run. It is told only here."""


class ErrorBody(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    error: str
    exit_code: int
    cli_error: str | None = None
    """The error with flags in place of fields, for `runner run --server`."""
