"""What the client has been shown of the page: which refs it may use, what has changed since, and long text in parts."""

from collections.abc import Sequence
from itertools import takewhile

from browser_runner.mcp.outline import Line, Node, changes, complete_outline, outline
from browser_runner.mcp.playwright_client import PageView, TabInfo
from browser_runner.mcp.reply import CallRefused, Outcome

PART_SIZE = 16_000

_LONGEST_HEADER_LINE = 500
_LEGEND = "### Changes (+ new, ~ changed, - gone, = context; other refs stay valid)"


class Snapshots:
    def __init__(self) -> None:
        self._elements: dict[str, Node] = {}
        self._parts: list[str] = []
        self._shown: tuple[str, list[Line], Outcome] | None = None  # The page's address, outline and header.

    def element(self, ref: str) -> Node:
        if ref not in self._elements:
            raise CallRefused("That ref is not in the last snapshot. Take a new one with browser_snapshot.")
        return self._elements[ref]

    def learn(self, view: PageView) -> None:
        """Accept the refs of this view from now on."""
        self._elements = {node.ref: node for node in view.nodes or () if node.ref}

    def forget_shown(self) -> None:
        """Make the next reply a whole snapshot: for when the client may have missed one."""
        self._shown = None

    def show(self, view: PageView, *, only_changes: bool = False, full: bool = False) -> Outcome:
        """The view's snapshot. `only_changes` holds if it is the page last shown, and they are the shorter to read."""
        header = describe_tabs(view)
        if view.nodes is None:
            self._shown = self._shown and (*self._shown[:2], header)
            return header
        self.learn(view)
        address, lines = view.url.partition("?")[0], outline(view.nodes)
        before, self._shown = self._shown, (address, lines, header)
        whole = "\n".join(map(str, outline(view.nodes, full=True) if full else lines))
        self._parts = split(whole, PART_SIZE)
        if only_changes and before and before[0] == address:
            changed = "\n".join(changes(before[1], lines))
            news = Outcome() if header == before[2] else header
            if not changed:
                return news.then(Outcome(page="### No change in the snapshot"))
            if len(changed) + len(_LEGEND) < min(PART_SIZE, 0.8 * len(whole)):
                return news.then(Outcome(page=f"{_LEGEND}\n{changed}"))
        return header.then(self.part(1))

    def show_detail(self, view: PageView, target: str | None, depth: float | None) -> Outcome:
        """Every node and ref of the page or of one element, down to a depth."""
        if view.nodes is None:
            return describe_tabs(view)
        self.learn(view)
        nodes: Sequence[Node] = view.nodes
        if target:
            root = self.element(target)
            start = next(place for place, node in enumerate(nodes) if node is root)
            nodes = [root, *takewhile(lambda node: node.depth > root.depth, nodes[start + 1 :])]
        lines = [line for line in complete_outline(nodes) if not depth or line.depth <= depth]
        self._parts = split("\n".join(map(str, lines)), PART_SIZE)
        return describe_tabs(view).then(self.part(1))

    def part(self, number: int) -> Outcome:
        outcome = part_of(self._parts, number, "Snapshot", "browser_snapshot")
        return outcome.noting("browser_find searches all of it.") if outcome.notes else outcome

    @property
    def whole(self) -> str:
        return "\n".join(self._parts)


def describe_tabs(view: PageView, *, always_list: bool = False) -> Outcome:
    """The tabs, the current page's address and title, and its dialogs."""
    lines = []
    if always_list or len(view.tabs) > 1:
        lines += ["### Open tabs", *(_tab_line(number, tab) for number, tab in enumerate(view.tabs))]
    tab = next((tab for tab in view.tabs if tab.current), None)
    if tab is None:
        return Outcome(("No tab is open. Open one with browser_navigate.",))
    lines += ["### Page", f"- Page URL: {tab.url}", *([f"- Page Title: {tab.title}"] if tab.title else [])]
    if not 200 <= tab.status < 300:
        lines.append(f"- HTTP status: {tab.status}")
    if tab.errors:
        lines.append(f"- Console: {tab.errors} errors")
    if view.dialogs:
        lines += ["### Modal state", *(f"- {dialog}" for dialog in view.dialogs)]
    outcome = bounded(
        "\n".join(line if len(line) <= _LONGEST_HEADER_LINE else _elided(line) for line in lines),
    )
    if tab.crashed:
        return outcome.then(Outcome(("This tab has crashed. Open another with browser_tabs.",), failed=True))
    if view.dialogs:
        tool = "browser_file_upload" if view.dialogs == ["File chooser"] else "browser_handle_dialog"
        return outcome.noting(f"The page has a dialog open. Answer it with {tool}.")
    if view.leaving:
        return outcome.noting("This tab waits for its next page, and cannot be read until then. Other tabs can.")
    return outcome


def _elided(line: str) -> str:
    return f"{line[: _LONGEST_HEADER_LINE - 100]}…{line[-100:]}"


def _tab_line(number: int, tab: TabInfo) -> str:
    return f"- {number}:{' (current)' * tab.current} [{tab.title}]({tab.url}){' [crashed]' * tab.crashed}"


def part_of(parts: Sequence[str], number: int, title: str, tool: str) -> Outcome:
    count = len(parts)
    if number > count:
        raise CallRefused(f"There are only {count} part(s). Call {tool} without part to start again.")
    outcome = Outcome(page=f"### {title}\n{parts[number - 1]}")
    if count == 1:
        return outcome
    onward = f" Read on with {tool} and part={number + 1}." if number < count else ""
    return outcome.noting(f"This is part {number} of {count}.{onward}")


def bounded(text: str) -> Outcome:
    text = text.strip()
    if len(text) <= PART_SIZE:
        return Outcome(page=text)
    note = f"The result is cut to {PART_SIZE:,} of its {len(text):,} characters. Ask for less."
    return Outcome((note,), text[:PART_SIZE])


def split(text: str, size: int) -> list[str]:
    """Break at the end of a line, unless the line alone is longer than a part."""
    parts, start = [], 0
    while len(text) - start > size:
        end = text.rfind("\n", start + 1, start + size + 1)
        parts.append(text[start : end if end > 0 else start + size])
        start = end + 1 if end > 0 else start + size
    return [*parts, text[start:]]
