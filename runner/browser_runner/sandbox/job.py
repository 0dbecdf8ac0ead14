"""What is to run in a sandbox, and how it ended."""

from __future__ import annotations

import io
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.sandbox.forms import Form, form_of
from browser_runner.sandbox.packages import Packages, inline_packages
from browser_runner_guest.protocol import layout

MAX_SOURCE = 8 * 1024 * 1024
_CODING_LINE = re.compile(r"[ \t\f]*#.*?coding[:=][ \t]*[-\w.]+")  # PEP 263


@dataclass(frozen=True, slots=True)
class JobResult:
    exit_code: int
    value: str | None = None  # One line of JSON; "null" if run() returned None.


@dataclass(frozen=True, slots=True)
class Job:
    form: Form
    args: tuple[str, ...]
    name: str | None = None
    source: str | None = None
    trace: bool = False

    @classmethod
    def from_file(cls, path: Path, args: Sequence[str] = (), trace: bool = False) -> Job:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_SOURCE + 1)
            if len(data) > MAX_SOURCE:
                raise InputError(f"{path}: a job file may have {MAX_SOURCE >> 20} MiB. Pass data with --in.")
            # As Python reads it: a BOM or a coding line names the encoding.
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            source = io.TextIOWrapper(io.BytesIO(data), encoding).read()
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. Give a Python file, or a command after `--`: runner run -- COMMAND"
            ) from None
        except (SyntaxError, UnicodeError):
            raise InputError(f"{path}: this is not UTF-8 text. Save the job as UTF-8.") from None
        if not source.strip():
            raise InputError(f"{path}: the file is empty. Write `def run(page):` or a script in it.")
        return cls.from_source(source, path.name, args, trace)

    @classmethod
    def from_source(cls, source: str, name: str = "job.py", args: Sequence[str] = (), trace: bool = False) -> Job:
        # The source is written to the sandbox as UTF-8, whatever its coding line says.
        first, *rest = source.split("\n", 2)
        heads = ["#" if _CODING_LINE.match(line) else line for line in (first, *rest[:1])]
        source = "\n".join([*heads, *rest[1:]])
        return cls(form_of(source, name), tuple(args), Path(name).name, source, trace)

    @classmethod
    def from_command(cls, argv: Sequence[str], trace: bool = False) -> Job:
        if not argv:
            raise InputError("No command was given. Put one after `--`.")
        return cls(Form.PROGRAM, tuple(argv), trace=trace)

    @property
    def packages(self) -> Packages | None:
        return inline_packages(self.source, self.name) if self.source and self.name else None

    @property
    def path(self) -> str | None:
        """Where the source is in the sandbox."""
        if self.name is None:
            return None
        path = f"{layout.JOB}/{self.name}"
        return f"{path}.py" if path in (layout.INPUTS, layout.OUTPUTS) else path

    @property
    def argv(self) -> tuple[str, ...]:
        return (layout.PYTHON, self.path, *self.args) if self.path else self.args
