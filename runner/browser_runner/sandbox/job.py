"""What is to run in a sandbox, and how it ended."""

from __future__ import annotations

import ast
import io
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner_guest import layout

MAX_SOURCE = 8 * 1024 * 1024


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
        if not source.strip():
            raise InputError(f"{path}: the file is empty. Write `def run(page):` or a script in it.")
        return cls.from_source(source, path.name, args, trace)

    @classmethod
    def from_source(cls, source: str, name: str = "job.py", args: Sequence[str] = (), trace: bool = False) -> Job:
        # The source is written to the sandbox as UTF-8, whatever its coding line says.
        first, *rest = source.split("\n", 2)
        heads = ["#" if tokenize.cookie_re.match(line) else line for line in (first, *rest[:1])]
        source = "\n".join([*heads, *rest[1:]])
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
    imported = list(_outside_functions(module))
    functions = {node.name: node for node in imported if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if (run := functions.get("run")) is None:
        return Form.PROGRAM
    parameters = [parameter.arg for parameter in (*run.args.posonlyargs, *run.args.args)]
    # A script that calls its own `run`, as Playwright's recorder writes them, is still a script.
    callers = imported if parameters[:1] == ["page"] else [*imported, *_in_main_blocks(imported)]
    if "run" in _reached(callers, functions):
        return Form.PROGRAM
    if not (parameters or run.args.vararg or run.decorator_list):
        raise InputError(f"{name}, line {run.lineno}: run must take the page. Write `def run(page):`.")
    return Form.ASYNC if isinstance(run, ast.AsyncFunctionDef) else Form.SYNC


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
        if not (_is_main_block(node) or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in _names(ast.walk(node.test))


def _in_main_blocks(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes if _is_main_block(node) for inner in ast.walk(node))


def _reached(nodes: Iterable[ast.AST], functions: Mapping[str, ast.AST]) -> set[str]:
    """The functions that `nodes` name, and those that these name in turn."""
    reached: set[str] = set()
    pending = _names(nodes)
    while pending:
        if (name := pending.pop()) in functions and name not in reached:
            reached.add(name)
            pending |= _names(ast.walk(functions[name]))
    return reached


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
