"""The named values of a request, from its query and its body."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from browser_runner_proxy.policy.paths import fold

MAX_ESCAPES = 3_000_000
MAX_FIELDS = 20_000
MAX_JSON_VALUES = 1_000_000

_JSON_START = re.compile(rb"[\s\x00\xef\xbb\xbf\xfe\xff]*+(\{|\[[\s\x00\[]*+\{)")


class Unreadable(ValueError):
    """Servers could disagree about what this says. The message quotes none of it."""


class JsonObject(list[tuple[str, Any]]):
    """An object's members in order, repeated names included."""


@dataclass(frozen=True, slots=True)
class File:
    name: str
    size: int


@dataclass(frozen=True, slots=True)
class Field:
    """`value` is text, a File, or parsed JSON. A field is not `certain` if only some servers would see it."""

    name: str
    value: Any
    certain: bool = True

    @property
    def text(self) -> str | None:
        """A single value as a form would carry it. None for a file, an array or an object."""
        return scalar_text(self.value)


def scalar_text(value: object) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else value if isinstance(value, str) else None


class Number(str):
    """A JSON number, kept as it was written: a person must see the amount that is sent."""

    __slots__ = ()


def loose_name(name: str) -> str:
    """Names that some framework reads as one: `Action`, `action[]` and ` action`; `a.b` and `a_b`."""
    if name.isalnum() and name.isascii():
        return name.lower()
    return re.sub(r"[. \[]", "_", re.split(r"\x00|\[(?=\d*\])", fold(name), maxsplit=1)[0].strip(" []"))


def looks_like_json(data: bytes) -> bool:
    return _JSON_START.match(data) is not None


def parse_json(data: bytes) -> Any:
    if len(data) > MAX_JSON_VALUES and sum(map(data.count, b",[{")) > MAX_JSON_VALUES:
        raise Unreadable(f"its JSON has more than {MAX_JSON_VALUES:,} commas and brackets")
    try:
        return json.loads(
            data, object_pairs_hook=JsonObject, parse_int=Number, parse_float=Number, parse_constant=Number
        )
    except (ValueError, RecursionError):
        raise Unreadable("its JSON does not parse") from None


def embedded_json(value: object) -> Any:
    """The object that a field's text spells, as with `variables={...}`. Any other value is returned as it is."""
    if isinstance(value, str) and looks_like_json(value[:256].encode(errors="replace")):
        try:
            return parse_json(value.encode(errors="replace"))
        except Unreadable:
            pass
    return value


def json_fields(document: Any, *, certain: bool = True) -> list[Field]:
    """The members of an object. An array, such as a batch, has no names: it is one field with an empty one."""
    if isinstance(document, JsonObject):
        if len(document) > MAX_FIELDS:
            raise Unreadable(f"it has more than {MAX_FIELDS:,} fields")
        return [Field(name, value, certain) for name, value in document]
    return [Field("", document, certain)]


def form_fields(text: str, *, certain: bool = True) -> list[Field]:
    fields = [Field(name, value, certain) for name, value in _pairs(text)]
    if ";" in text:
        # Older servers also end a field at a semicolon.
        seen = {(field.name, field.value) for field in fields}
        fields += [Field(*pair, certain=False) for pair in _pairs(text.replace(";", "&")) if pair not in seen]
    return fields


def _pairs(text: str) -> list[tuple[str, str]]:
    # Decoding splits the text at each one, in a single call that no stop can interrupt.
    if text.count("%") > MAX_ESCAPES:
        raise Unreadable(f"it has more than {MAX_ESCAPES:,} percent escapes")
    try:
        return parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FIELDS)
    except ValueError:
        raise Unreadable(f"it has more than {MAX_FIELDS:,} fields") from None


def members(value: Any) -> Iterator[tuple[str, Any]]:
    """The members of an object, or of each object in an array, however the arrays nest."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, JsonObject):
            yield from item
        elif isinstance(item, list):
            waiting += reversed(item)
