"""What is to run in a sandbox, and how it ended."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.sandbox.forms import JAVASCRIPT_SUFFIXES, Form, form_of
from browser_runner.sandbox.packages import Packages, inline_packages
from browser_runner_guest.protocol import layout

MAX_SOURCE = 8 * 1024 * 1024
MAX_ITEMS = 100_000
MAX_ITEM_BYTES = 32 * 1024 * 1024
MAX_PARALLEL = 16
_NODE_FLAGS = (
    *("--use-env-proxy", "--enable-source-maps", "--disable-warning=MODULE_TYPELESS_PACKAGE_JSON"),
    *(f"--require={layout.GUEST}/{name}" for name in ("playwright_patches/contexts.js", "typescript.js")),
)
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
    folder: Path | None = None  # Its files go in beside the job's.
    items: tuple[str, ...] | None = field(default=None, repr=False)  # For --each, as JSON.
    parallel: int = 1

    @classmethod
    def from_file(cls, path: Path, args: Sequence[str] = (), trace: bool = False) -> Job:
        """Read a Python, JavaScript or TypeScript file, or a folder that has one named `job`."""
        if os.path.isdir(path):  # noqa: PTH112 - it never raises
            return replace(cls.from_file(_job_in(path), args, trace), folder=path)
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
                f"{path}: {error.strerror}. Give a job's file or folder, or a command after `--`: runner run -- COMMAND"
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

    def for_each(self, items: Iterable[object], parallel: int = 1) -> Job:
        """The same job, called as `run(page, item)` for each item, `parallel` at a time."""
        if self.form is Form.PROGRAM:
            raise InputError("--each needs a job that is a function: `def run(page, item):`, or a default export.")
        if not 1 <= parallel <= MAX_PARALLEL:
            raise InputError(f"--parallel: give a number from 1 to {MAX_PARALLEL}.")
        try:
            texts = tuple(json.dumps(item, allow_nan=False) for item in islice(items, MAX_ITEMS + 1))
        except (TypeError, ValueError, RecursionError):
            raise InputError("--each: every item must be a JSON value.") from None
        if len(texts) > MAX_ITEMS or sum(map(len, texts)) > MAX_ITEM_BYTES:
            raise InputError(f"--each takes {MAX_ITEMS:,} items, of {MAX_ITEM_BYTES >> 20} MiB in all. Split them.")
        return replace(self, items=texts, parallel=parallel)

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
        if self.path is None:
            return self.args
        if not self.path.endswith(JAVASCRIPT_SUFFIXES):
            return (layout.PYTHON, self.path, *self.args)
        harness = [f"{layout.GUEST}/harness.js"] if self.form is Form.JAVASCRIPT else []
        return (layout.NODE, *_NODE_FLAGS, *harness, self.path, *self.args)


def read_items(path: Path) -> Iterator[object]:
    """The values of a JSON Lines file, or of stdin for `-`. Blank lines are passed over."""
    try:
        with nullcontext(sys.stdin.buffer) if path == Path("-") else path.open("rb") as file:
            data = file.read(MAX_ITEM_BYTES + 1)
        if len(data) > MAX_ITEM_BYTES:
            raise InputError(f"--each {path}: it is over {MAX_ITEM_BYTES >> 20} MiB. Split it, or pass data with --in.")
        lines = data.decode(json.detect_encoding(data)).split("\n")
    except OSError as error:
        raise InputError(f"--each {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"--each {path}: this is not UTF-8 text. Save it as UTF-8.") from None
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield json.loads(line)
        except (ValueError, RecursionError):
            raise InputError(
                f"--each {path}, line {number}: this is not JSON. Write one value a line, with text in quotes.\n"
                "`jq -c '.[]'` makes that of a JSON list, and `jq -R .` of plain lines."
            ) from None


def _job_in(folder: Path) -> Path:
    found = [path for suffix in (".py", *JAVASCRIPT_SUFFIXES) if os.path.isfile(path := folder / f"job{suffix}")]  # noqa: PTH113
    if len(found) != 1:
        has = " and ".join(path.name for path in found) or "none"
        raise InputError(f"{folder}: a job's folder needs one of job.py, job.js and job.ts, and this has {has}.")
    return found[0]
