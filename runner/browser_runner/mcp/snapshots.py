"""The last snapshot: which refs it has, and its text in parts of bounded size."""

import re

from browser_runner.mcp.reply import Outcome, Refusal
from browser_runner.mcp.tools import REF

PART_SIZE = 16_000
OTHER_TEXT_SIZE = 16_000

_SECTION = re.compile(r"^### Snapshot\n```yaml\n(.*)\n```$", re.MULTILINE | re.DOTALL)
# Role, quoted name, states, ref. A comment on the page that spells a ref must not rename an element in a question.
_ELEMENT = re.compile(rf""" *- '?[a-z-]+(?: "(?:[^"\\]|\\.)*+")?(?: \[[a-z=0-9-]+\])*? \[ref=({REF})\]""")
# A link or a button is known to be clickable.
_NEEDLESS_CURSOR = re.compile(r"^( *- '?(?:link|button) .*) \[cursor=pointer\]", re.MULTILINE)
_CONSOLE_LINK = re.compile(r"^(?:### Events\n)?- New console entries: .*(?![\s\S])|^- New console entries: .*\n", re.M)


class Snapshots:
    def __init__(self) -> None:
        self._elements: dict[str, str] = {}
        self._parts: list[str] = []

    def element(self, ref: str) -> str:
        """The snapshot's line for a ref."""
        if ref not in self._elements:
            raise Refusal("That ref is not in the last snapshot. Take a new one with browser_snapshot.")
        return self._elements[ref]

    def take(self, text: str) -> Outcome:
        """Keep the snapshot that a reply of Playwright MCP holds, and give the reply with its first part."""
        self._elements, self._parts = {}, []
        text = _CONSOLE_LINK.sub("", text)
        if (section := _SECTION.search(text)) is None:
            return bounded(text)
        tree = _NEEDLESS_CURSOR.sub(r"\1", section[1])
        self.learn(tree)
        self._parts = split(tree, PART_SIZE)
        return bounded((text[: section.start()] + text[section.end() + 1 :]).strip()).then(self.part(1))

    def learn(self, text: str) -> None:
        for line in text.split("\n"):
            if element := _ELEMENT.match(line):
                self._elements[element[1]] = line.strip(" -:")[:300]

    def part(self, number: int) -> Outcome:
        count = len(self._parts)
        if number > count:
            raise Refusal(f"The last snapshot has {count} part(s). Call browser_snapshot without part for a new one.")
        outcome = Outcome(page=f"### Snapshot\n```yaml\n{self._parts[number - 1]}\n```")
        if count == 1:
            return outcome
        onward = f"Read on with browser_snapshot and part={number + 1}, or search" if number < count else "Search"
        return outcome.noting(f"This is part {number} of {count} of the snapshot. {onward} it all with browser_find.")


def bounded(text: str) -> Outcome:
    text = _CONSOLE_LINK.sub("", text).strip()
    if len(text) <= OTHER_TEXT_SIZE:
        return Outcome(page=text)
    note = f"The result is cut to {OTHER_TEXT_SIZE:,} of its {len(text):,} characters. Ask for less."
    return Outcome((note,), text[:OTHER_TEXT_SIZE])


def split(text: str, size: int) -> list[str]:
    """Break at the end of a line, unless the line alone is longer than a part."""
    parts, start = [], 0
    while len(text) - start > size:
        end = text.rfind("\n", start + 1, start + size + 1)
        parts.append(text[start : end if end > 0 else start + size])
        start = end + 1 if end > 0 else start + size
    return [*parts, text[start:]]
