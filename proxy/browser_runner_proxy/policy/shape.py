"""A request's shape: what it has in common with the same action on another object.

Teaching, hints and `policy learn` all build their rules from it. It holds no value that could be a secret.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from browser_runner_proxy.policy.parsing.fields import Field, JsonObject, embedded_json, members, scalar_text
from browser_runner_proxy.policy.parsing.graphql import STORED_IDS
from browser_runner_proxy.policy.tripwires.words import is_action_field, is_route, split_words

type Actions = tuple[tuple[str, tuple[str, ...]], ...]

ANY_VALUE = "*"
PLAIN_NAME = re.compile(r"[A-Za-z_$@][\w$@.:\[\]-]{0,63}", re.ASCII)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z0-9]+")
_HEX = re.compile(r"(?=.*\d)[0-9a-f]{7,}|[0-9a-f]{12,}", re.IGNORECASE)
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[\w=+~.-]{16,}", re.ASCII)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_MAX_SEGMENT = 100
# Stands for an id until the rest of a segment has been escaped.
_ID = "\ue000"
_PLAIN_ACTION = re.compile(r"[A-Za-z_][A-Za-z_./:#-]{0,63}+\d{0,2}[A-Za-z_./:#-]{0,63}|-?\d{1,3}|", re.ASCII)
_PLAIN_ROUTE = re.compile(r"[\w:/.-]{1,200}", re.ASCII)
_STORED_ID = re.compile(r"[\w:./=+-]{1,128}", re.ASCII)
# Besides action fields, these pick what an app with one URL does.
_SELECTORS = frozenset({"mode", "type", "event", "route", "r", "controller", "module"})
_CALL_NAMES = frozenset({"action", "method", "cmd", "command"})
_BATCH_PATH = re.compile(r"/(\$?batch|batchexecute|multicall)/?$|/trpc/.*(,|%2c)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Shape:
    """`path` has `*` for each id. `actions` pairs each field that picks what the server does with patterns for its
    values. `roots` are GraphQL root fields, such as "mutation addComment".
    """

    methods: tuple[str, ...]
    site: str
    path: str
    actions: Actions = ()
    roots: tuple[str, ...] = ()

    def __str__(self) -> str:
        details = [*(f"{name}={'|'.join(values)}" for name, values in self.actions), *self.roots]
        return f"{'|'.join(self.methods)} {self.site}{self.path}" + (f" ({', '.join(details)})" if details else "")


@dataclass(frozen=True, slots=True)
class NoShape:
    """A request of which it cannot be told what another like it would do."""

    why: str


def general_path(path: str) -> str:
    """A pattern for this path, with `*` for each number, UUID and hash, and for what the audit log has masked."""
    return "/".join("%2F".join(map(_general_segment, re.split("(?i)%2f", segment))) for segment in path.split("/"))


def _general_segment(segment: str) -> str:
    return ANY_VALUE if len(segment) > _MAX_SEGMENT else _general_short_segment(segment)


@lru_cache(maxsize=4096)
def _general_short_segment(segment: str) -> str:
    text = _UUID.sub(_ID, unquote(segment.replace("{token}", _ID)))
    if _BASE64.fullmatch(text) and _is_random(text):
        return ANY_VALUE
    text = _RUN.sub(lambda run: _ID if run[0].isdigit() or _is_hash(run[0]) else run[0], text)
    parts = re.split(f"{_ID}(?:[-_.:,]?{_ID})*=*", text)
    return re.sub("^:", "%3A", ANY_VALUE.join(quote(part, safe="@:+=,~!$&'()") for part in parts))


def has_token(text: str) -> bool:
    """Whether a UUID, a hash or a random token is in the text."""
    text = text[:_MAX_SEGMENT]
    is_base64 = _BASE64.fullmatch(text) and _is_random(text)
    return len(text) >= 12 and bool(
        is_base64 or _UUID.search(text) or any(_is_hash(run) and not run.isdigit() for run in _RUN.findall(text))
    )


def _is_hash(run: str) -> bool:
    """Whether these letters and digits are a hash or a random token, and not a name."""
    return _HEX.fullmatch(run) is not None or (len(run) >= 12 and _is_random(run))


def _is_random(text: str) -> bool:
    """A name is made of words. In a token, case changes and digits come every two or three characters."""
    pieces = _PIECE.findall(text)
    longest, average = max(map(len, pieces), default=0), sum(map(len, pieces)) / (len(pieces) or 1)
    numbers = sum(map(str.isdigit, pieces))
    is_unbroken = text.isalnum() and len(text) >= 16
    if is_unbroken and (numbers >= 2 or (numbers and len(text) >= 20 and (text.islower() or text.isupper()))):
        return True
    return longest >= 32 or (len(pieces) >= 5 and average < (2.4, 2.8, 4.0)[min(numbers, 2)])


def find_actions(fields: Sequence[Field], *, also: frozenset[str] = frozenset()) -> Actions:
    """The fields that pick what the server does. Those named in `also` do so whatever their value is."""
    found: dict[str, set[str]] = defaultdict(set)
    for field in fields:
        if field.name in also:
            found[field.name].add(ANY_VALUE)
        elif is_route(field):
            found[field.name].add(general_path(field.value) if _PLAIN_ROUTE.fullmatch(field.value) else ANY_VALUE)
        elif is_action_field(field.name) or field.name in _SELECTORS:
            found[field.name].add(_action_pattern(field.value))
        elif isinstance(inner := embedded_json(field.value), JsonObject):
            for name, value in inner:
                if name in _CALL_NAMES:
                    found[f"{field.name}.{name}"].add(_action_pattern(value))
    return tuple((name, tuple(sorted(found[name]))) for name in sorted(found))


def _action_pattern(value: Any) -> str:
    """Anything but a plain word may be typed text or a token, and is left open."""
    text = scalar_text(value)
    return text if text is not None and _PLAIN_ACTION.fullmatch(text) and not has_token(text) else ANY_VALUE


def stored_query_ids(fields: Sequence[Field]) -> Actions:
    """The fields that name a persisted GraphQL query. Empty if there is none, or if a query's text comes with it."""
    if any(field.name == "query" and field.text != "" for field in fields):
        return ()
    found = sorted(set(_stored_query_ids(fields)))
    return (
        tuple((name, (text,)) for name, text in found) if all(_STORED_ID.fullmatch(text) for _, text in found) else ()
    )


def _stored_query_ids(fields: Sequence[Field]) -> Iterator[tuple[str, str]]:
    for field in fields:
        if field.name.lower() in STORED_IDS and field.value:
            yield field.name, field.text or ""
        for key, stored in members(embedded_json(field.value)) if field.name == "extensions" else ():
            if key == "persistedQuery":
                yield "extensions.persistedQuery.sha256Hash", scalar_text(dict(members(stored)).get("sha256Hash")) or ""
            elif key == "operationId":
                yield "extensions.operationId", scalar_text(stored) or ""


def is_batch(path: str, fields: Sequence[Field]) -> bool:
    """Whether the request is a list of calls, each of which could do anything."""
    for field in fields:
        value = embedded_json(field.value)
        if type(value) is list:
            names = {name.lower() for name, _ in members(value)}
            is_list_of_calls = not field.name or split_words(field.name)[-1:] in (("calls",), ("requests",), ("batch",))
            if names & _CALL_NAMES or (is_list_of_calls and any(isinstance(item, list) for item in value)):
                return True
    return _BATCH_PATH.search(path) is not None
