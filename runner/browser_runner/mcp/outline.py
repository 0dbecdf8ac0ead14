"""Playwright's accessibility tree as compact lines, and the difference between two such outlines."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from browser_runner.mcp.tools import REF

type _Word = Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]

_STATES = ("checked", "disabled", "expanded", "active", "invalid", "level", "pressed", "required", "selected")
_DEEPEST = 100
_LONGEST_ROW = 1000
_LONGEST_URL = 100
_LONG_NAME = 40
_REMOVED_LINES_SHOWN = 3
_REMINDER = 80  # How much is shown of a line that the reader has seen before.

_TEXT = frozenset(
    {"text", "paragraph", "strong", "emphasis", "code", "time", "mark", "subscript", "superscript", "caption"}
)
_CELLS = frozenset({"cell", "gridcell", "rowheader", "columnheader"})
_WRAPPERS = frozenset({"generic", "list", "rowgroup", "separator", "group", "img", "figure"}) | _TEXT
_ITEMS = frozenset({"listitem", "menuitem"})
_SECTIONS = frozenset({"listitem", "menu", "tablist", "toolbar", "navigation", "region", "banner", "status", "alert"})
_LANDMARKS = frozenset({"navigation", "banner", "contentinfo", "complementary", "toolbar", "group"})
_JSON = json.JSONEncoder(ensure_ascii=False)
_QUOTED = re.compile(r'"([^"]*)"')
_ICON = re.compile("[\ue000-\uf8ff]")  # A letter of an icon font.
# A click on anything in one of these is a click on it.
_CONTROLS = frozenset({"link", "button", "option", "tab", "menuitem", "checkbox", "radio", "switch"})
_OPENERS = frozenset({"combobox", "menu"})
_NAMED_BY_CONTENT = _CONTROLS | {"heading", "columnheader"}
_KNOWN_TO_BE_CLICKABLE = _CONTROLS | _OPENERS | {"generic", "columnheader"}


class Node(BaseModel):
    """One node of the tree, in a list in document order."""

    depth: int = Field(ge=0)
    role: _Word
    name: str = ""
    text: str = ""
    ref: str = Field("", pattern=f"^{REF}$")
    cursor: str = ""
    url: str = ""
    placeholder: str = ""
    box: dict[str, float] | None = None
    checked: bool | _Word = False
    disabled: bool = False
    expanded: bool = False
    active: bool = False
    invalid: bool | _Word = False
    level: int = 0
    pressed: bool | _Word = False
    required: bool = False
    selected: bool = False

    @property
    def label(self) -> str:
        """What the page calls it, for a person."""
        return f"{self.role} {_quoted(self.name or self.text or self.placeholder)}"[:300]


class Line(NamedTuple):
    """`ref` is the nearest element's, shown or not. `words` is set on a line that is only text."""

    depth: int
    text: str
    ref: str
    words: str = ""

    def __str__(self) -> str:
        return " " * self.depth + self.text


@dataclass(slots=True)
class _Branch:
    node: Node
    children: list["_Branch"] = field(default_factory=list)


def complete_outline(nodes: Sequence[Node]) -> list[Line]:
    """Render every node, with its ref and its whole URL."""
    return [
        Line(min(node.depth - nodes[0].depth, _DEEPEST), _head(node, None) + _value(node.text), node.ref)
        for node in nodes
    ]


def outline(nodes: Sequence[Node], *, full: bool = False) -> list[Line]:
    """Render the nodes, less wrappers that say nothing.

    Only if `full` does a named link within the site have its URL, and a landmark that takes no click its ref.
    """
    roots: list[_Branch] = []
    ancestors: list[_Branch] = []
    for place, node in enumerate(nodes):
        if node.url and not full and "//" not in node.url and _has_words(nodes, place):
            node = node.model_copy(update={"url": ""})
        elif node.role in _LANDMARKS and not (full or node.cursor):
            node = node.model_copy(update={"ref": ""})
        del ancestors[min(max(node.depth - nodes[0].depth, 0), _DEEPEST) :]
        (ancestors[-1].children if ancestors else roots).append(branch := _Branch(node))
        ancestors.append(branch)
    return _lines_of_all(roots, "", in_control=False)


def _has_words(nodes: Sequence[Node], place: int) -> bool:
    node = nodes[place]
    inner = takewhile(lambda other: other.depth > node.depth, nodes[place + 1 : place + 10])
    return any(each.name or _without_icons(each.text) for each in chain([node], inner))


def _lines_of_all(branches: Sequence[_Branch], ref: str, *, in_control: bool) -> list[Line]:
    """Neighbouring pieces of one run of text become one line."""
    lines: list[Line] = []
    run: list[str] = []
    for branch in branches:
        own = _lines_of(branch, ref, in_control=in_control)
        if len(own) == 1 and own[0].words and (in_control or branch.node.role in _TEXT - {"paragraph"}):
            run.append(own[0].words)
        elif own:
            lines += _words(" ".join(run), ref) + own
            run = []
    return lines + _words(" ".join(run), ref)


def _lines_of(branch: _Branch, outer_ref: str, *, in_control: bool) -> list[Line]:
    node = branch.node
    ref = node.ref or outer_ref
    is_plain = not (node.name or (node.cursor and not in_control) or node.url)
    if node.role == "row" and (row := _row(branch, ref)):
        return [row]
    is_control = node.role in _CONTROLS or (bool(node.ref) and node.role in _OPENERS and _has_only_a_label(branch))
    inner = _words(node.text, ref) + _lines_of_all(branch.children, ref, in_control=in_control or is_control)
    if node.role == "img" and in_control:
        return _words(node.name, ref)
    words = inner[0].words if len(inner) == 1 else ""
    if is_plain and node.role in _WRAPPERS:
        # A div with text of its own may listen for clicks, with nothing to show that it does.
        if node.role == "generic" and node.ref and not in_control:
            if words:
                return [Line(0, f"{_quoted(words)} [ref={node.ref}]", ref)]
            if node.text:  # An icon.
                return [Line(0, _head(node, None), ref)]
        return inner
    if not node.name and node.role in _ITEMS and len(inner) == 1 and "[ref=" in inner[0].text and not words:
        return inner
    if is_plain and node.role in _SECTIONS and not inner:
        return []
    if words and node.role in _NAMED_BY_CONTENT and (not node.name or words in node.name):
        return [Line(0, _head(node.model_copy(update={"name": node.name or words}), _LONGEST_URL), ref)]
    if len(node.name) > _LONG_NAME and node.role in ("heading", "generic") and _spell_out(inner, node.name):
        node = node.model_copy(update={"name": ""})
    head = _head(node, _LONGEST_URL)
    if words:
        return [Line(0, head + _value(words), ref)]
    return [Line(0, head, ref), *(Line(line.depth + 1, line.text, line.ref) for line in inner)]


def _spell_out(lines: Sequence[Line], name: str) -> bool:
    """Whether the lines quote the whole name, piece by piece, as they do when it was made from them."""
    pieces = (first[1] for line in lines[:20] if (first := _QUOTED.search(line.text)))
    return " ".join(pieces) == name


def _has_only_a_label(branch: _Branch) -> bool:
    """Whether a drop-down that takes clicks is closed: it shows one piece of text, and perhaps icons."""
    shown = [child for child in branch.children if child.node.role != "img"]
    return bool(branch.node.cursor) and len(shown) == 1 and not shown[0].children


def _row(branch: _Branch, ref: str) -> Line | None:
    """A table's row on one line, unless it is long or holds a table."""
    cells = []
    for cell in branch.children:
        node = cell.node
        if node.role not in _CELLS or _has_row(cell):
            return None
        if node.cursor or node.role != "cell":
            lines = _lines_of(cell, ref, in_control=False)
        else:
            lines = _words(node.text, ref) + _lines_of_all(cell.children, ref, in_control=False)
        cells.append(" ".join(line.text for line in lines or _words(node.name, ref)))
    text = " | ".join(cells)
    if not cells or len(text) > _LONGEST_ROW:
        return None
    return Line(0, f"{_head(branch.node, _LONGEST_URL)}: {text}", ref)


def _has_row(branch: _Branch) -> bool:
    return any(child.node.role == "row" or _has_row(child) for child in branch.children)


def _words(text: str, ref: str) -> list[Line]:
    return [Line(0, _quoted(text), ref, text)] if text and _without_icons(text) else []


def _head(node: Node, longest_url: int | None) -> str:
    role = "clickable" if node.cursor and node.role == "generic" else node.role
    parts = [role, *([_quoted(_without_icons(node.name) or node.name)] if node.name else [])]
    for state in _STATES:
        if value := getattr(node, state):
            parts.append(f"[{state}]" if value is True else f"[{state}={value}]")
    if node.ref:
        parts.append(f"[ref={node.ref}]")
    if node.cursor and node.role not in _KNOWN_TO_BE_CLICKABLE:
        parts.append("[clickable]")
    if node.box:
        parts.append(f"[box={','.join(f'{number:g}' for number in node.box.values())}]")
    if node.placeholder:
        parts.append(f"[placeholder={_quoted(node.placeholder)}]")
    if node.url not in ("", "#"):
        parts.append(_shortened(_quoted(node.url)[1:-1], longest_url))
    return " ".join(parts)


def _without_icons(text: str) -> str:
    return _ICON.sub("", text).strip()


def _value(text: str) -> str:
    return f": {_quoted(text)}" if text else ""


def _quoted(text: str) -> str:
    """Text from the page is always quoted, so that it cannot pass for an element."""
    return _JSON.encode(text)


def _shortened(text: str, size: int | None) -> str:
    return text if size is None or len(text) <= size else f"{text[:size]}…"


def changes(old: Sequence[Line], new: Sequence[Line]) -> list[str]:
    """What differs: `+` a new line, `~` an element's new state, `-` a line that has gone.

    Each group follows the unchanged line that comes before it, marked `=`.
    """
    old_refs, new_refs = ({line.ref for line in lines if not line.words} for lines in (old, new))
    result: list[str] = []
    last_old = last_new = -1
    for at_old, at_new in (*_common(old, new), (len(old), len(new))):
        added = new[last_new + 1 : at_new]
        restated = {line.ref for line in added if not line.words}
        gone = [line for line in old[last_old + 1 : at_old] if line.words or line.ref not in restated]
        if last_new >= 0 and (added or gone):
            result.append(f"={_shortened(str(new[last_new]), _REMINDER)}")
        moved = sum(not line.words and line.ref in new_refs for line in gone)
        result += [f"-{_shortened(str(line), _REMINDER)}" for line in gone[:_REMOVED_LINES_SHOWN]]
        if rest := gone[_REMOVED_LINES_SHOWN:]:
            last = _shortened(rest[-1].text, _REMINDER)
            result.append(f"- and {len(rest)} more{', some of them moved' if moved else ''}, as far as {last}")
        result += [f"{'~' if line.ref in old_refs and not line.words else '+'}{line}" for line in added]
        last_old, last_new = at_old, at_new
    return result


def _common(old: Sequence[Line], new: Sequence[Line]) -> list[tuple[int, int]]:
    """The places of the lines that both have in the same order.

    Refs make lines all but unique, so this is a longest increasing subsequence. difflib would take quadratic time.
    """
    places = {key: place for place, key in enumerate(_numbered(old))}
    tails: list[int] = []
    ends: list[tuple[int, int]] = []
    before: dict[tuple[int, int], tuple[int, int] | None] = {}
    for at_new, key in enumerate(_numbered(new)):
        if (at_old := places.get(key)) is not None:
            length = bisect_left(tails, at_old)
            before[at_old, at_new] = ends[length - 1] if length else None
            tails[length : length + 1], ends[length : length + 1] = [at_old], [(at_old, at_new)]
    pairs = []
    pair = ends[-1] if ends else None
    while pair:
        pairs.append(pair)
        pair = before[pair]
    return pairs[::-1]


def _numbered(lines: Sequence[Line]) -> Iterator[tuple[Line, int]]:
    seen: Counter[Line] = Counter()
    for line in lines:
        seen[line] += 1
        yield line, seen[line]
