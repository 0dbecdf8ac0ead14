"""Wildcards. Each piece is placed at its first fit and never moved again, so no input makes matching backtrack."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum


class Match(IntEnum):
    """Ordered so that `min` is "and"."""

    NO = 0
    CANNOT_TELL = 1
    YES = 2


@dataclass(frozen=True, slots=True)
class Glob:
    """Literal pieces, with any text allowed between them."""

    pieces: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Glob":
        return cls(tuple(text.split("*")))

    @property
    def is_literal(self) -> bool:
        return len(self.pieces) == 1

    @property
    def is_anything(self) -> bool:
        return not self.is_literal and not any(self.pieces)

    def mapped(self, change: Callable[[str], str]) -> "Glob":
        return Glob(tuple(map(change, self.pieces)))

    def matches(self, text: str) -> bool:
        return self.capture(text) is not None

    def capture(self, text: str) -> list[str] | None:
        """What each wildcard stands for, or None if the text does not match."""
        if self.is_literal:
            return [] if text == self.pieces[0] else None
        first, *middle, last = self.pieces
        start, end = len(first), len(text) - len(last)
        if start > end or not text.startswith(first) or not text.endswith(last):
            return None
        captured = []
        for piece in middle:
            found = text.find(piece, start, end)
            if found < 0:
                return None
            captured.append(text[start:found])
            start = found + len(piece)
        return [*captured, text[start:end]]

    def __str__(self) -> str:
        return "*".join(self.pieces)
