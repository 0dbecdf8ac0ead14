"""Splitting names such as `user[isAdmin]` and `doDelete` into words."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from browser_runner_proxy.policy.parsing.fields import MAX_TEXT
from browser_runner_proxy.policy.parsing.paths import fold
from browser_runner_proxy.policy.tripwires import table

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STEMS = "|".join(table.RUN_TOGETHER.split())
_RUN_TOGETHER = re.compile(rf"^({_STEMS})(?!(?:e?[dsr]|e?rs|ing|able|red)$)|(?<!^un)({_STEMS})$")


def split_words(text: str) -> tuple[str, ...]:
    """In order, in lower case."""
    return _split_words(text.strip()[:MAX_TEXT])


def words_in(text: str) -> frozenset[str]:
    """Every word that the text could be said to contain."""
    return _words_in(text.strip()[:MAX_TEXT])


@lru_cache(maxsize=4096)
def _split_words(text: str) -> tuple[str, ...]:
    return tuple(map(str.lower, _WORD.findall(unicodedata.normalize("NFKC", text).replace("2fa", "_twofa_"))))


@lru_cache(maxsize=4096)
def _words_in(text: str) -> frozenset[str]:
    found: set[str] = set()
    # `dElEtE` is one word to a server that ignores case.
    for words in (split_words(text), split_words(fold(text))):
        found.update(words, map("".join, pairwise(words)))
        found.update(stem[0] for word in words for stem in _RUN_TOGETHER.finditer(word))
    return frozenset(found)


def leaf(name: str) -> str:
    """The last named part of a nested name: `admin` in `user[admin]`, `user.admin` and `form-0-admin`."""
    parts = [part for part in re.split(r"[\[\].:$@]|-\d+-", name[-MAX_TEXT:]) if part and not part.isdigit()]
    return parts[-1] if parts else name
