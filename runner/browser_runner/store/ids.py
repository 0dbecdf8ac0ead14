"""Ids of runs and questions, and the prefixes that people type for them."""

import os
from collections.abc import Sequence

from browser_runner.errors import InputError


def new_id() -> str:
    return os.urandom(6).hex()


def looks_like_id(text: str) -> bool:
    """Whether a word that could also name a file may be an id, or its beginning."""
    return 4 <= len(text) <= 12 and not text.strip("0123456789abcdef")


def like_prefix(prefix: str) -> str:
    """A pattern for `LIKE ? ESCAPE '!'`. An empty prefix, as from an unset shell variable, matches nothing."""
    prefix = prefix.strip()
    if not prefix or not prefix.isprintable():
        return ""
    return prefix.lower().replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


def only_match[Row](rows: Sequence[Row], prefix: str, advice: str) -> Row:
    if not rows:
        raise InputError(f"There is no run {prefix!r}. {advice}")
    if len(rows) > 1:
        raise InputError(f"More than one run begins with {prefix!r}. Give more of the id.")
    return rows[0]
