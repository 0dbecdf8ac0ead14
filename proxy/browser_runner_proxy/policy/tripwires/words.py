"""Splitting names such as `user[isAdmin]` into words, and telling a field's purpose from its name."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from browser_runner_proxy.policy.parsing.fields import MAX_TEXT, Field
from browser_runner_proxy.policy.parsing.paths import fold
from browser_runner_proxy.policy.tripwires import table


def word_set(*texts: str) -> frozenset[str]:
    return frozenset(" ".join(texts).split())


# Starts the name under which a header that picks an action is read as a field.
HEADER = "header:"

ACTION_FIELDS = word_set(table.ACTION_FIELDS)
_ACTION_NAME_FIELDS = word_set(table.ACTION_NAME_FIELDS)
ROUTE_FIELDS = frozenset({"route", "r", "controller", "mode", "page"})
_CSRF_WORDS = word_set(table.CSRF_WORDS)
_VIEW_FIELDS = word_set(table.VIEW_FIELDS)
_PROSE_FIELDS = word_set(table.TEXT_FIELDS) - {"name"}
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
    # A thing, and not the verb that it starts with.
    text = text.replace("merge_request", "request")
    # `dElEtE` is one word to a server that ignores case.
    for words in (split_words(text), split_words(fold(text))):
        found.update(words, map("".join, pairwise(words)))
        found.update(stem[0] for word in words for stem in _RUN_TOGETHER.finditer(word))
    return frozenset(found)


def leaf(name: str) -> str:
    """The last named part of a nested name: `admin` in `user[admin]`, `user.admin` and `form-0-admin`."""
    parts = [part for part in re.split(r"[\[\].:$@]|-\d+-", name[-MAX_TEXT:]) if part and not part.isdigit()]
    return parts[-1] if parts else name


def is_action_field(name: str) -> bool:
    """`bulk_action`, `methodName` and `do[save]` pick an action; `sort_method` and `filter[op]` do not."""
    if name.startswith(HEADER):
        return True
    first = split_words(name.partition("[")[0])
    is_named_so = (len(first) == 1 and first[0] in ACTION_FIELDS) or "".join(first) in _ACTION_NAME_FIELDS
    return is_named_so or split_words(name)[-1:] == ("action",)


def is_route(field: Field) -> bool:
    """Whether the field stands in for the path, as `rest_route=/posts/7` and `title=Special:Block` do."""
    is_path = (field.text or "")[:1] == "/" and field.name in (*ROUTE_FIELDS, "rest_route")
    return is_path or is_special_page(field.name, field.value)


def is_csrf_field(name: str) -> bool:
    return name == "_token" or not _CSRF_WORDS.isdisjoint(words_in(name))


def is_special_page(name: str, value: object) -> bool:
    """A wiki routes to its own functions by title."""
    return name == "title" and isinstance(value, str) and value[:8].lower() == "special:"


def is_prose_field(name: str) -> bool:
    """Whether people type this field's value, so that it is one text and no list."""
    return leaf(name).strip("_").lower() in _PROSE_FIELDS


def is_view_field(name: str) -> bool:
    return not _VIEW_FIELDS.isdisjoint(split_words(name)[:1])
