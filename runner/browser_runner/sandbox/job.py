"""What is to run in a sandbox, and how it ended."""

from __future__ import annotations

import ast
import io
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner_guest import layout

MAX_SOURCE = 8 * 1024 * 1024

type _Function = ast.FunctionDef | ast.AsyncFunctionDef


class Form(StrEnum):
    SYNC = "sync"  # def run(page)
    ASYNC = "async"  # async def run(page)
    PROGRAM = "program"  # A script or a command, run as it is.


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
        return cls.from_source(source, path.name, args, trace)

    @classmethod
    def from_source(cls, source: str, name: str = "job.py", args: Sequence[str] = (), trace: bool = False) -> Job:
        return cls(form_of(source, name), tuple(args), Path(name).name, source, trace)

    @classmethod
    def from_command(cls, argv: Sequence[str], trace: bool = False) -> Job:
        if not argv:
            raise InputError("No command was given. Put one after `--`.")
        return cls(Form.PROGRAM, tuple(argv), trace=trace)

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


def form_of(source: str, name: str = "job.py") -> Form:
    """Tell a `run(page)` job from a script. The source is only parsed, never run."""
    module = _parse(source, name)
    top = list(_outside_functions(module))
    runs = [node for node in top if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "run"]
    if not runs or _is_called_by_its_script(runs[-1], module, top):
        return Form.PROGRAM
    return Form.ASYNC if isinstance(runs[-1], ast.AsyncFunctionDef) else Form.SYNC


def _parse(source: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # The job's own Python gives them.
            return ast.parse(source, name)
    except SyntaxError as error:
        where = f"{name}, line {error.lineno}" if error.lineno else name
        hint = "" if name.endswith(".py") else f"\nTo run another kind of program: --in {name} -- COMMAND in/{name}"
        raise InputError(f"{where}: {type(error).__name__}: {error.msg}{hint}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name}: this cannot be read as Python: {error}") from None


def _outside_functions(module: ast.Module) -> Iterator[ast.AST]:
    """What importing the module runs: not the bodies of functions and classes, nor a `__main__` block."""
    pending: list[ast.AST] = [module]
    while pending:
        yield (node := pending.pop())
        is_main_block = isinstance(node, ast.If) and _mentions(ast.walk(node.test), "__name__")
        if not (is_main_block or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _is_called_by_its_script(run: _Function, module: ast.Module, top: list[ast.AST]) -> bool:
    """Playwright's recorder writes `def run(playwright)` and calls it: that is a script."""
    parameters = [parameter.arg for parameter in (*run.args.posonlyargs, *run.args.args)]
    return _mentions(iter(top) if parameters[:1] == ["page"] else ast.walk(module), "run")


def _mentions(nodes: Iterator[ast.AST], name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) for node in nodes)
