"""A call's arguments, checked on the host. The model that wrote them may be obeying a page."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from browser_runner.mcp.reply import CallRefused
from browser_runner.mcp.tools import Tool
from browser_runner.sandbox.host_files import Input
from browser_runner_guest.protocol import layout

type Arguments = dict[str, Any]

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+(?:[/?#]|$))", re.IGNORECASE)
_LOOPBACK = re.compile(r"(?:[^/?#:]*\.)?localhost(?:[:/?#]|$)|127\.0\.0\.1|\[::1\]", re.IGNORECASE)
_FILE_NAME = re.compile(r"\w[\w .,()+@=-]{0,119}")
_NAMES_SHOWN = 20


def check_schema(tool: Tool, arguments: Arguments) -> None:
    from jsonschema import Draft202012Validator

    for error in Draft202012Validator(tool.schema).iter_errors(arguments):
        rule = error.validator_value
        # The schema's path, not the value's: the keys of a free-form object are the model's text.
        path = list(error.absolute_schema_path)[:-1]
        place = ".".join(name for before, name in pairwise(path) if before == "properties")
        match error.validator:
            case "pattern":
                problem = 'must be a ref from the last snapshot, such as "e5". Selectors are not accepted'
            case "required":
                problem = f"needs {', '.join(name for name in rule if name not in error.instance)}"
            case "additionalProperties":
                problem = f"takes only these arguments: {', '.join(error.schema['properties']) or 'none'}"
            case "enum":
                problem = f"must be one of {', '.join(rule)}"
            case "type":
                problem = f"must be of type {rule}"
            case _:
                problem = "has a value that its schema does not allow"
        raise CallRefused(f"{tool.name}{f': {place}' if place else ''} {problem}.")


def confine(tool: Tool, arguments: Arguments, inputs: Sequence[Input]) -> tuple[Arguments, str | None]:
    """The arguments for Playwright MCP, and the name under which to save the result."""
    confined = dict(arguments)
    if confined.get("url") or tool.name == "browser_navigate":
        confined["url"] = web_url(confined["url"])
    if tool.name == "browser_find" and "\n" in confined.get("text", ""):
        raise CallRefused("A snapshot is searched line by line, so give text without a line break.")
    if "url" in confined and confined.get("action", "new") != "new":
        del confined["url"]  # It is not opened, so a question must not show its site as the action's.
    if "paths" in confined:
        confined["paths"] = [_input_path(path, inputs) for path in confined["paths"]]
    name = confined.pop("filename", None)
    if name and tool.name == "browser_run_code_unsafe":
        return confined | {"filename": _input_path(name, inputs)}, None
    if name and tool.name == "browser_take_screenshot":
        formats = {"jpg": "jpeg", "jpeg": "jpeg", "webp": "webp"}
        confined.setdefault("type", formats.get(name.rpartition(".")[2].lower(), "png"))
    return confined, _output_name(name) if name else None


def refs_in(arguments: Arguments) -> list[str]:
    holders = [arguments, *arguments.get("fields", ())]
    return [holder[key] for holder in holders for key in ("target", "startTarget", "endTarget") if key in holder]


def web_url(given: str) -> str:
    """`javascript:` and `data:` would run code, and `file:` would read the sandbox's files."""
    url = given.strip()
    if url == "about:blank" or url.lower().startswith(("http://", "https://")):
        return url
    if not url or _SCHEME.match(url):
        raise CallRefused("Only http and https URLs can be opened.")
    return f"{'http' if _LOOPBACK.match(url) else 'https'}://{url}"


def find_input(given: str, inputs: Sequence[Input]) -> Input | None:
    """The file of --in that a name or a path means. Compares text only: nothing is looked up on the host."""
    for file in inputs:
        spellings = (f"{layout.INPUTS}/{file.name}", f"in/{file.name}", file.name, file.path, file.path.absolute())
        if given.removeprefix("./") in map(str, spellings):
            return file
    return None


def _input_path(given: str, inputs: Sequence[Input]) -> str:
    if file := find_input(given, inputs):
        return f"{layout.INPUTS}/{file.name}"
    names = ", ".join(file.name for file in inputs[:_NAMES_SHOWN]) + (", ..." if inputs[_NAMES_SHOWN:] else "")
    raise CallRefused(f"Only files that the operator gave with --in can be used: {names or 'there are none'}.")


def _output_name(given: str) -> str:
    name = given.rpartition("/")[2]
    if not _FILE_NAME.fullmatch(name) or len(name.encode()) > 200:
        raise CallRefused('filename must be a short, plain name, such as "page.png".')
    return name
