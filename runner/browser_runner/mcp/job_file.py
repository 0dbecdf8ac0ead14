"""Writes what an agent did as a job, which `runner run` repeats with no model.

All that the page or the agent chose enters the file as a literal. A locator from the sandbox is parsed, and kept only
if it is a chain of Playwright's own calls.
"""

import ast
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.mcp.arguments import Arguments, refs_in
from browser_runner.mcp.playwright_client import BrowserError, PageView, PlaywrightMcp
from browser_runner.terminal import say

_HEAD = '''"""The steps that an agent took. Give it to `runner run`, with the options that its browser had."""\n\n'''
_SETTLE = '''\
def run(page):
    context, requests = page.context, set()
    context.on('request', lambda request: request.resource_type in ('fetch', 'xhr', 'script') and requests.add(request))
    context.on('requestfinished', lambda request: requests.discard(request))
    context.on('requestfailed', lambda request: requests.discard(request))

    def settled_text():
        """A single-page app draws after its URL has changed. Wait up to 10 s for its requests and its text to rest."""
        page.wait_for_load_state()
        text = None
        for _ in range(40):
            before, text = text, None if requests else page.locator(':root').inner_text()
            if text is not None and text == before:
                return text
            page.wait_for_timeout(250)
        print('The page was still changing after 10 s.', file=sys.stderr)
        requests.clear()
        return page.locator(':root').inner_text()

'''
_LOCATOR_PARTS = frozenset(
    {"locator", "filter", "nth", "first", "last", "content_frame", "frame_locator"}
    | {f"get_by_{way}" for way in ("role", "text", "label", "placeholder", "alt_text", "title", "test_id")}
)
# {0} and {1} are the elements, and the other names are the tool's arguments.
_STATEMENTS = {
    "navigate": "page.goto({url})",
    "navigate_back": "page.go_back()",
    "navigate_forward": "page.go_forward()",
    "reload": "page.reload()",
    "hover": "{0}.hover()",
    "check": "{0}.check()",
    "uncheck": "{0}.uncheck()",
    "drag": "{0}.drag_to({1})",
    "select_option": "{0}.select_option({values})",
    "press_key": "page.keyboard.press({key})",
    "keydown": "page.keyboard.down({key})",
    "keyup": "page.keyboard.up({key})",
    "resize": "page.set_viewport_size(dict(width={width}, height={height}))",
    "mouse_move_xy": "page.mouse.move({x}, {y})",
    "mouse_down": "page.mouse.down(button={button})",
    "mouse_up": "page.mouse.up(button={button})",
    "mouse_wheel": "page.mouse.wheel({deltaX}, {deltaY})",
    "mouse_click_xy": "page.mouse.click({x}, {y}, button={button}, click_count={clickCount}, delay={delay})",
    "mouse_drag_xy": "page.mouse.move({startX}, {startY})\npage.mouse.down()\n"
    "page.mouse.move({endX}, {endY})\npage.mouse.up()",
    "emulate_media": "page.emulate_media(color_scheme={colorScheme}, reduced_motion={reducedMotion}, "
    "forced_colors={forcedColors}, contrast={contrast}, media={media})",
}
_DEFAULTS = {"button": "left", "deltaX": 0, "deltaY": 0, "clickCount": 1, "delay": 0} | dict.fromkeys(
    ("colorScheme", "reducedMotion", "forcedColors", "contrast", "media")
)
_IMPORTS = {
    "os.environ": "import os",
    "re.compile": "import re",
    "suppress(Error)": "from contextlib import suppress\n\nfrom playwright.sync_api import Error",
}
_WAIT_BY_THEMSELVES = ("navigate", "navigate_back", "navigate_forward", "reload", "tabs")


@dataclass(frozen=True, slots=True)
class StepEffects:
    """What followed from a step, and so what its replay must wait for. `writes` are HTTP methods."""

    writes: Sequence[str] = ()
    downloaded: bool = False
    used_messages: bool = False


@dataclass(slots=True)
class RecordedStep:
    """`waits` are context managers around `lines`."""

    tool: str
    arguments: Arguments
    before: PageView | None
    lines: list[str]
    waits: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    def source(self) -> list[str]:
        body = [f"with {', '.join(self.waits)}:", *(f"    {line}" for line in self.lines)] if self.waits else self.lines
        return [*self.setup, *body, *self.after]


class JobFile:
    """The file is written anew after each step, so it is whole whenever the agent stops."""

    def __init__(self, path: Path) -> None:
        """Raises InputError for a path that cannot be written, or that holds another file."""
        self._path = path.absolute()
        self._steps: list[RecordedStep] = []
        self._passwords = 0
        try:
            if path.exists() and not path.read_bytes().startswith(_HEAD.encode()):
                raise InputError(f"--save-job {path}: it exists, and is not a saved job. Name another file.")
            tempfile.TemporaryFile(dir=self._path.parent).close()
        except OSError as error:
            raise InputError(f"--save-job {path}: {error.strerror}.") from None

    async def prepare(self, playwright: PlaywrightMcp, name: str, arguments: Arguments) -> RecordedStep:
        """Make the step's code, while its elements are still on the page."""
        tool = name.removeprefix("browser_")
        before = await playwright.view(tree=False)
        try:
            found = [await playwright.locator(ref) for ref in refs_in(arguments)]
            elements = [(locator_code(each.code), each.isPassword) for each in found]
            if tool == "press_sequentially":
                elements = [("page.keyboard", (await playwright.locator("")).isPassword)]
            lines = self._statements(tool, arguments, elements)
        except (BrowserError, ValueError):
            lines = [f"raise NotImplementedError('{name} could not be recorded: write this step yourself')"]
        return RecordedStep(tool, arguments, before, lines)

    def add(self, step: RecordedStep, after: PageView | None, effects: StepEffects) -> None:
        """Keep a step that was taken. An answer to a dialog or a file chooser joins the step that opened it."""
        after = after or step.before
        assert after
        if step.tool == "handle_dialog" and self._steps:
            answer = f"accept({step.arguments.get('promptText')!r})" if step.arguments["accept"] else "dismiss()"
            step = self._steps.pop()
            step.setup.append(f"page.once('dialog', lambda dialog: dialog.{answer})")
        elif step.tool == "file_upload" and self._steps:
            self._steps[-1].waits.append("page.expect_file_chooser() as chooser")
        step.waits += [wait for wait in _waits(step, after, effects) if wait not in step.waits]
        if step.tool == "tabs" or (step.before and len(after.tabs) < len(step.before.tabs)):
            current = next((number for number, tab in enumerate(after.tabs) if tab.current), None)
            if current:  # A popup may open after the step that asked for it has returned.
                step.after += [f"while len(context.pages) <= {current}:", "    context.wait_for_event('page')"]
            step.after.append(f"page = context.{'new_page()' if current is None else f'pages[{current}]'}")
        elif effects.used_messages:
            step.after.append("page.wait_for_timeout(1000)  # For a WebSocket or a worker.")
        elif "page.expect_navigation()" in step.waits and not after.dialogs:
            step.after.append("settled_text()")
        self._steps.append(step)
        self._write()

    def add_wait(self, arguments: Arguments) -> None:
        if text := arguments.get("text") or arguments.get("textGone"):
            state = "visible" if arguments.get("text") else "hidden"
            line = f"page.get_by_text({text!r}).first.wait_for(state={state!r})"
        else:
            line = f"page.wait_for_timeout({1000 * min(arguments['time'], 30)!r})"
        self._steps.append(RecordedStep("wait_for", arguments, None, [line]))
        self._write()

    def _statements(self, tool: str, arguments: Arguments, elements: list[tuple[str, bool]]) -> list[str]:
        codes = [code for code, _ in elements]
        match tool:
            case "click":
                options = [f"{name}={arguments[name]!r}" for name in ("button", "modifiers") if arguments.get(name)]
                return [f"{codes[0]}.{'dblclick' if arguments.get('doubleClick') else 'click'}({', '.join(options)})"]
            case "type" | "press_sequentially":
                way = "type" if tool != "type" else "press_sequentially" if arguments.get("slowly") else "fill"
                typing = f"{codes[0]}.{way}({self._typed(arguments['text'], is_password=elements[0][1])})"
                return [typing, "page.keyboard.press('Enter')"] if arguments.get("submit") else [typing]
            case "fill_form":
                return [self._field(*pair) for pair in zip(arguments["fields"], elements, strict=True)]
            case "file_upload":
                return [f"chooser.value.set_files({arguments.get('paths', [])!r})"]
            case "handle_dialog":
                return []
            case "tabs" if arguments["action"] == "new":
                return [f"context.new_page().goto({arguments.get('url') or 'about:blank'!r})"]
            case "tabs" if arguments["action"] == "close":
                return [f"context.pages[{int(arguments['index'])}].close()" if "index" in arguments else "page.close()"]
            case "tabs":
                return []
            case "evaluate":
                return [f"print({codes[0] if codes else 'page'}.evaluate({arguments['function']!r}))"]
        if tool not in _STATEMENTS:
            raise ValueError(tool)
        literals = {name: repr(value) for name, value in (_DEFAULTS | arguments).items()}
        return _STATEMENTS[tool].format(*codes, **literals).split("\n")

    def _field(self, given: Arguments, element: tuple[str, bool]) -> str:
        code, is_password = element
        if given["type"] in ("checkbox", "radio"):
            return f"{code}.set_checked({given['value'] == 'true'})"
        if given["type"] == "combobox":
            return f"{code}.select_option(label={given['value']!r})"
        return f"{code}.fill({self._typed(given['value'], is_password=is_password)})"

    def _typed(self, text: str, *, is_password: bool) -> str:
        if not is_password:
            return repr(text)
        self._passwords += 1
        return f"os.environ['PASSWORD_{self._passwords}']"

    def _write(self) -> None:
        body = [line for step in self._steps for line in step.source()]
        if body[-1:] == ["settled_text()"]:
            body.pop()
        body.append("return settled_text()")
        imports = "".join(f"{line}\n" for use, line in _IMPORTS.items() if any(use in each for each in body))
        source = f"{_HEAD}import sys\n{imports}\n\n{_SETTLE}" + "".join(f"    {line}\n" for line in body)
        try:
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self._path.parent, delete=False) as file:
                file.write(source)
            Path(file.name).replace(self._path)
        except OSError as error:
            say(f"runner: --save-job {self._path} is out of date: {error.strerror}.")


def _waits(step: RecordedStep, after: PageView, effects: StepEffects) -> list[str]:
    if step.tool in _WAIT_BY_THEMSELVES or step.before is None:
        is_download = effects.downloaded and step.tool == "navigate"
        return ["page.expect_download()", "suppress(Error)"] if is_download else []
    waits = []
    if len(after.tabs) > len(step.before.tabs):
        waits.append("context.expect_page()")
    if effects.downloaded:
        waits.append("page.expect_download()")
    elif after.url != step.before.url and len(after.tabs) == len(step.before.tabs):
        waits.append("page.expect_navigation()")
    if effects.writes:
        waits.append(f"page.expect_response(lambda response: response.request.method == {effects.writes[-1]!r})")
    return waits


def locator_code(code: str) -> str:
    """Rewrite a locator from the sandbox as an expression on `page`. Raises ValueError if it is anything else."""
    try:
        expression = ast.parse(f"page.{code}", mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(code) from None
    link = expression
    while not isinstance(link, ast.Name):
        match link:
            case ast.Attribute(value=inner, attr=part) if part in _LOCATOR_PARTS:
                link = inner
            case ast.Call(func=ast.Attribute() as inner, args=values, keywords=named) if all(
                map(_is_literal, [*values, *(each.value for each in named)])
            ):
                link = inner
            case _:
                raise ValueError(code)
    return ast.unparse(expression)


def _is_literal(value: ast.expr) -> bool:
    match value:
        case ast.Constant():
            return True
        case ast.Call(func=ast.Attribute(value=ast.Name(id="re"), attr="compile"), args=[ast.Constant()], keywords=[]):
            return True
    return False
