"""Telling a `run(page)` job from a script. The source is only parsed, never run.

A wrong guess would end well having done nothing, or do the work twice. So a file that is neither is refused.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

from browser_runner.errors import InputError

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef

JAVASCRIPT_SUFFIXES = (".js", ".ts", ".mjs", ".mts", ".cjs", ".cts")
_EXPORTS_A_JOB = re.compile(
    r"^(export\s+(default\b|(async\s+)?(function|const)\s+run\b|\{[^}]{0,500}\b(run|default)\s*[,}])"
    r"|(module\.)?exports\.(run|default)\s*=|module\.exports\s*=\s*([^{\s]|\{[^}]{0,500}\brun\b))",
    re.MULTILINE,
)
_TAKES_A_PAGE = re.compile(r"\b(?:function\s+(\w+)|(?:const|let)\s+(\w+)\s*=\s*(?:async)?)\s*\(?\s*\{?\s*page\b")


class Form(StrEnum):
    SYNC = "sync"  # def run(page)
    ASYNC = "async"  # async def run(page)
    JAVASCRIPT = "javascript"  # export default async (page) => ...
    PROGRAM = "program"  # A script or a command, run as it is.


def form_of(source: str, name: str = "job.py") -> Form:
    if name.endswith(JAVASCRIPT_SUFFIXES):
        return _form_of_javascript(source, name)
    module = _parse(source, name)
    imported = list(_outside_definitions(module))
    as_script = [*imported, *(inner for node in imported if _is_main_block(node) for inner in ast.walk(node))]
    defined = {node.name: node for node in imported if isinstance(node, _Definition)}
    if isinstance(run := defined.get("run"), _Function):
        return _form_of_function(run, imported, as_script, defined, name)
    if (form := _form_of_alias(imported, as_script, defined)) is not None:
        return form
    if idle := _idle_definition(as_script, defined):
        raise InputError(
            f"{name}, line {idle.lineno}: nothing calls {idle.name}, so this file would do nothing.\n"
            "A job is a function named run: `def run(page):`. A script must call its own functions."
        )
    return Form.PROGRAM


def _form_of_javascript(source: str, name: str) -> Form:
    if _EXPORTS_A_JOB.search(source):
        return Form.JAVASCRIPT
    idle = None if re.search(r"\.(launch|connect)\w*\(", source) else _TAKES_A_PAGE.search(source)
    if idle and len(re.findall(rf"\b{idle[1] or idle[2]}\b", source)) == 1:
        raise InputError(
            f"{name}: nothing calls {idle[1] or idle[2]}, so this file would do nothing.\n"
            "A job is the file's default export: `export default async function (page) {`."
        )
    return Form.PROGRAM


def _form_of_function(
    run: _Function, imported: list[ast.AST], as_script: list[ast.AST], defined: Mapping[str, _Definition], name: str
) -> Form:
    # A script that calls its own `run`, as Playwright's recorder writes them, is still a script.
    nodes = _reached(imported if _takes_page(run) else as_script, defined)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    if "run" in _names(call.func for call in calls):
        return Form.PROGRAM
    if handed := next((call for call in calls if "run" in _names(_arguments(call))), None):
        if not _takes_page(run):
            return Form.PROGRAM
        raise InputError(
            f"{name}, line {handed.lineno}: run is handed to other code, so this could be a job or a script.\n"
            'For a job, move that line under `if __name__ == "__main__":`. For a script, give run another name.'
        )
    if not (run.args.posonlyargs or run.args.args or run.args.vararg or run.decorator_list):
        raise InputError(f"{name}, line {run.lineno}: run must take the page. Write `def run(page):`.")
    return _form(run)


def _form_of_alias(
    imported: list[ast.AST], as_script: list[ast.AST], defined: Mapping[str, _Definition]
) -> Form | None:
    """`run = retry(visit)`, `run = lambda page: ...` or `from jobs import run`, where the file makes no use of it."""
    if "run" in _names(_reached(as_script, defined)):
        return None
    for node in imported:
        if _assigns_run(node):
            named = [defined.get(name) for name in _names(ast.walk(node))]
            if visit := next((one for one in named if isinstance(one, _Function) and _takes_page(one)), None):
                return _form(visit)
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda | ast.Name):
                return Form.SYNC
    is_imported = any(isinstance(node, ast.alias) and (node.asname or node.name) == "run" for node in imported)
    return Form.SYNC if is_imported and not any(isinstance(node, ast.Call) for node in as_script) else None


def _idle_definition(as_script: list[ast.AST], defined: Mapping[str, _Definition]) -> _Definition | None:
    """What was meant to be the job, in a file that uses none of its definitions."""
    calls = [node for node in as_script if isinstance(node, ast.Call)]
    functions = [one for one in defined.values() if isinstance(one, _Function)]
    used = _names(inner for call in calls for inner in ast.walk(call))
    if used & {*defined, "sync_playwright", "async_playwright"}:
        return None
    if meant := next((one for one in functions if _takes_page(one) or one.name.lower() in ("main", "run")), None):
        return meant
    return None if calls or any(one.decorator_list for one in functions) else next(iter(defined.values()), None)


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


def _outside_definitions(module: ast.Module) -> Iterator[ast.AST]:
    """What importing the module runs, less what makes `run` itself: not definitions' bodies, nor a `__main__` block."""
    pending: list[ast.AST] = [module]
    while pending:
        yield (node := pending.pop())
        if not (_is_main_block(node) or _assigns_run(node) or isinstance(node, _Definition)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _reached(nodes: Sequence[ast.AST], defined: Mapping[str, _Definition]) -> list[ast.AST]:
    """`nodes`, and the inside of each definition but `run` that they call or hand to a call, and so on."""
    reached, unseen = list(nodes), {name: one for name, one in defined.items() if name != "run"}
    for node in reached:
        if isinstance(node, ast.Call):
            for name in _names([node.func, *_arguments(node)]) & unseen.keys():
                reached += ast.walk(unseen.pop(name))
    return reached


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in _names(ast.walk(node.test))


def _assigns_run(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign) and any(isinstance(one, ast.Name) and one.id == "run" for one in node.targets)


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _takes_page(function: _Function) -> bool:
    return [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)][:1] == ["page"]


def _form(function: _Function) -> Form:
    return Form.ASYNC if isinstance(function, ast.AsyncFunctionDef) else Form.SYNC


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
