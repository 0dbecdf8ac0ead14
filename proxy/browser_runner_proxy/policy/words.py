"""Splitting names such as `user[isAdmin]` and `doDelete` into words."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from browser_runner_proxy.policy import tripwire_table as table
from browser_runner_proxy.policy.paths import fold

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STEMS = "|".join(table.RUN_TOGETHER.split())
_RUN_TOGETHER = re.compile(rf"^({_STEMS})(?!(?:e?[dsr]|e?rs|ing|able|red)$)|(?<!^un)({_STEMS})$")
_CACHED_LENGTH = 200


def split_words(text: str) -> list[str]:
    """In order, in lower case."""
    return [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", text).replace("2fa", "_twofa_"))]


def words_in(text: str) -> frozenset[str]:
    """Every word that the text could be said to contain."""
    return _short_words_in(text) if len(text) <= _CACHED_LENGTH else _words_in(text)


def _words_in(text: str) -> frozenset[str]:
    found: set[str] = set()
    # `dElEtE` is one word to a server that ignores case.
    for words in (split_words(text), split_words(fold(text))):
        found.update(words, map("".join, pairwise(words)))
        found.update(stem[0] for word in words for stem in _RUN_TOGETHER.finditer(word))
    return frozenset(found)


_short_words_in = lru_cache(maxsize=4096)(_words_in)


def leaf(name: str) -> str:
    """The last named part of a nested name: `admin` in `user[admin]`, `user.admin` and `form-0-admin`."""
    parts = [part for part in re.split(r"[\[\].:$]|-\d+-", name) if part and not part.isdigit()]
    return parts[-1] if parts else name
