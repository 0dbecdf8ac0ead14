"""A request's shape: what it has in common with the same action on another object.

Teaching, hints and `policy learn` all build their rules from it. It holds no value but an action's.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from browser_runner_proxy.policy.parsing.fields import (
    MAX_FIELDS,
    Field,
    JsonObject,
    embedded_json,
    members,
    name_steps,
    scalar_text,
)
from browser_runner_proxy.policy.parsing.graphql import STORED_IDS
from browser_runner_proxy.policy.tripwires.words import (
    HEADER,
    is_action_field,
    is_prose_field,
    is_route,
    is_view_field,
    leaf,
    split_words,
)

type Actions = tuple[tuple[str, tuple[str, ...]], ...]

ANY_VALUE = "*"
PLAIN_NAME = re.compile(r"[A-Za-z_$@][\w$@.:\[\]-]{0,63}", re.ASCII)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z0-9]+")
_HEX = re.compile(r"(?=.*\d)[0-9a-f]{7,}|[0-9a-f]{12,}", re.IGNORECASE)
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(eyJ[\w.-]{16,}|[\w=+~-]{16,})", re.ASCII)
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
_BATCH_NAMES = frozenset({"calls", "requests", "batch", "operations", "ops", "actions", "commands"})
_MAX_DEPTH = 5
_BATCH_PATH = re.compile(r"/(\$?batch|batchexecute|multicall)/?$|/trpc/.*(,|%2c)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Shape:
    """`path` has `*` for each id. `actions` pairs each field that picks what the server does with patterns for its
    values. `roots` are GraphQL root fields, such as "mutation addComment". `token_ids` says that an id is a random
    token: a word can be dressed up as one of those, but not as a number or a hash.
    """

    methods: tuple[str, ...]
    site: str
    path: str
    actions: Actions = ()
    roots: tuple[str, ...] = ()
    token_ids: bool = False

    @property
    def has_open_action(self) -> bool:
        return any(ANY_VALUE in values and is_action_field(leaf(name)) for name, values in self.actions)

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


def has_token_ids(path: str) -> bool:
    """Whether `general_path` puts a `*` for anything but numbers, UUIDs and hex digits."""
    return _letters(unquote(general_path(path))) != _letters(_RUN.sub(_without_hex, _UUID.sub("", unquote(path))))


def _without_hex(run: re.Match[str]) -> str:
    return "" if _HEX.fullmatch(run[0]) else run[0]


def _letters(path: str) -> str:
    return re.sub("[^A-Za-z]", "", path)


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
        elif is_route(field) and _PLAIN_ROUTE.fullmatch(field.value) and not has_token_ids(field.value):
            found[field.name].add(general_path(field.value))
        elif field.name in _SELECTORS and not isinstance(field.value, JsonObject):
            # `r=0.5718` only defeats a cache.
            is_number = re.fullmatch(r"[\d.]{4,}", field.text or "")
            found[field.name].add(ANY_VALUE if is_number else _action_pattern(field.value))
        else:
            for name, value in _in_objects(field):
                if not isinstance(value, JsonObject) and (is_route(field) or _picks_action(name)):
                    found[name].add(_action_pattern(value))
    return tuple((name, tuple(sorted(found[name]))) for name in sorted(found))


def _in_objects(field: Field) -> Iterator[tuple[str, Any]]:
    """The field, and the members of the objects in it under their full names. Arrays hold data, or a batch."""
    level = [(field.name, field.value if is_prose_field(field.name) else embedded_json(field.value))]
    for _ in range(_MAX_DEPTH):
        yield from level
        inner = ((f"{name[:64]}.{key}", item) for name, it in level if isinstance(it, JsonObject) for key, item in it)
        level = list(islice(inner, MAX_FIELDS))


def _picks_action(name: str) -> bool:
    """`action`, `do[save]` and `request.op` do. `filter[op]` and `rows[0][op]` are data."""
    steps = name_steps(name)
    is_data = any(step.isdigit() or is_view_field(step) for step in steps[:-1])
    if len(steps) > 1 and is_action_field(steps[-1]):
        return not is_data
    return "." not in name and is_action_field(name)


def _action_pattern(value: Any) -> str:
    """A value that is long, or could be a token or be read as a wildcard, is left open."""
    text = scalar_text(value)
    is_short = text is not None and len(text) <= _MAX_SEGMENT and text.isprintable()
    return text if text is not None and is_short and ANY_VALUE not in text and not has_token(text) else ANY_VALUE


def without_typed_text(actions: Iterable[tuple[str, tuple[str, ...]]]) -> Actions:
    """For a log or a hint, which no person has read first: only plain words and routes stay."""

    def kept(name: str, value: str) -> str:
        is_route_pattern = ":" in value or value.startswith("/")
        is_plain = _PLAIN_ACTION.fullmatch(value) or (
            is_route_pattern and _PLAIN_ROUTE.fullmatch(value.replace("*", ""))
        )
        return value if is_plain or name.startswith(HEADER) else ANY_VALUE

    return tuple((name, tuple(sorted({kept(name, value) for value in values}))) for name, values in actions)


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
        for name, value in _in_objects(field):
            if type(value) is list and any(isinstance(item, list) for item in value):
                is_named_so = not name or not _BATCH_NAMES.isdisjoint(split_words(leaf(name))[-1:])
                if is_named_so or (name == field.name and any(key.lower() in _CALL_NAMES for key, _ in members(value))):
                    return True
        if re.search(r"\[\d+\]", field.name) and leaf(field.name) in _CALL_NAMES:
            return True
    return _BATCH_PATH.search(path) is not None
