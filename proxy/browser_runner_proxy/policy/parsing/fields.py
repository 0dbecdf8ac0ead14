"""The named values of a request, from its query and its body."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from browser_runner_proxy.policy.parsing.paths import fold

MAX_ESCAPES = 3_000_000
MAX_FIELDS = 20_000
MAX_JSON_VALUES = 1_000_000
MAX_EMBEDDED_VALUES = 200_000
MAX_NAME_TEXT = 500_000
_MAX_SEARCHED = 50_000
# No name of a field or of an action is longer. The rest of such a text is not read.
MAX_TEXT = 512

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
    folded = fold(name.lstrip(" []")[:MAX_TEXT])
    return re.sub(r"[. \[]", "_", re.split(r"\x00|\[(?=\d*\])", folded, maxsplit=1)[0].strip(" []"))


def alike_name(name: str) -> str:
    """Looser still: protobuf's JSON reads `extraList` as `extra_list`."""
    return re.sub(r"(?<=[^\W_])[_-]", "", loose_name(name))


def by_loose_name(fields: Iterable[Field]) -> dict[str, list[Field]]:
    """Under each name, the fields that some server would read for it. `do[delete]` sets `do` too."""
    filed = defaultdict(list)
    for field in fields:
        in_batch = [] if field.name else [Field(*member, certain=False) for member in members(field.value)]
        for item in (field, *in_batch):
            for name in set(map(alike_name, {item.name, item.name.partition("[")[0]})):
                filed[name].append(item)
    return dict(filed)


def name_steps(name: str) -> list[str]:
    """The parts of a nested name: `issue[labels][0]` and `issue.labels.0` have the same three."""
    return [step for step in re.split(r"[\[\].]", name[:MAX_TEXT]) if step]


def plain_name(name: str) -> str:
    """`items.count` for `items[0][count]`."""
    return ".".join(step for step in name_steps(name) if not step.isdigit())


class _Lead(NamedTuple):
    """A value under a `key` that is still to be read, after `depth` steps of a nested name have been found."""

    key: str
    value: Any
    certain: bool
    depth: int = 0
    is_exact: bool = True
    has_skipped: bool = False


def nested_fields(fields: Iterable[Field], name: str) -> Iterator[Field]:
    """The values at a nested name, however it is spelt, and in every item of the collections on the way.

    One that is spelt as that field has `name` as its own. One under an item's key, as in `items[k][count]`, is not
    `certain`, since it may as well belong to an inner object.
    """
    wanted = name_steps(name)
    # A server that wants `a[b]` does not read `a.b`.
    waiting = [_Lead(it.name, it.value, it.certain, is_exact="." in name or "." not in it.name) for it in fields]
    for key, value, certain, depth, is_exact, has_skipped in waiting:
        if len(waiting) > _MAX_SEARCHED:
            yield Field(f" {name}.(not searched)", None)
            return
        steps = name_steps(key)
        while steps and depth < len(wanted):
            step = steps.pop(0)
            if alike_name(step) == alike_name(wanted[depth]):
                is_exact, depth = is_exact and step == wanted[depth], depth + 1
            elif not depth or wanted[depth].isdigit() or (has_skipped and not step.isdigit()):
                break
            elif not step.isdigit():
                certain, has_skipped = False, True
        else:
            if depth == len(wanted):
                found = name if is_exact and all(map(str.isdigit, steps)) else ".".join([f" {name}", *steps])
                yield Field(found, value, certain)
            elif isinstance(inner := embedded_json(value), list):
                for number, item in enumerate(inner[: _MAX_SEARCHED + 1]):
                    step, item = item if isinstance(inner, JsonObject) else (str(number) * bool(depth), item)
                    # To most servers, the JSON key "a.b" is not b inside a.
                    is_one_step = len(name_steps(step)) == 1
                    waiting.append(_Lead(step, item, certain, depth, is_exact and is_one_step, has_skipped))


def check_effort(fields: Iterable[Field]) -> None:
    """Refuses fields that would take seconds to judge, however the load is spread among them."""
    names = name_text = embedded = 0
    for field in fields:
        in_batch = () if field.name else islice(members(field.value), MAX_FIELDS)
        for name, value in [(field.name, field.value), *in_batch]:
            names += 1
            name_text += min(len(name), MAX_TEXT)
            embedded += sum(map(value.count, ",[{")) if _spells_json(value) else 0
        if names > MAX_FIELDS or name_text > MAX_NAME_TEXT:
            raise Unreadable(f"it has more than {MAX_FIELDS:,} fields, or {MAX_NAME_TEXT:,} characters in their names")
        if embedded > MAX_EMBEDDED_VALUES:
            raise Unreadable(f"the JSON inside its fields has more than {MAX_EMBEDDED_VALUES:,} commas and brackets")


def looks_like_json(data: bytes) -> bool:
    return _JSON_START.match(data) is not None


def _spells_json(value: object) -> bool:
    return isinstance(value, str) and looks_like_json(value.lstrip()[:256].encode(errors="replace"))


def parse_json(data: bytes) -> Any:
    if len(data) > MAX_JSON_VALUES and sum(map(data.count, b",[{")) > MAX_JSON_VALUES:
        raise Unreadable(f"its JSON has more than {MAX_JSON_VALUES:,} commas and brackets")
    try:
        return json.loads(
            data, object_pairs_hook=JsonObject, parse_int=Number, parse_float=Number, parse_constant=Number
        )
    except (ValueError, RecursionError):
        raise Unreadable("its JSON does not parse") from None


def embedded_json(value: Any) -> Any:
    """The object that a field's text spells, as with `variables={...}`. Any other value is returned as it is."""
    if _spells_json(value):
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
    # PHP ends a name at a NUL.
    cut = [Field(field.name.partition("\x00")[0], field.value, False) for field in fields if "\x00" in field.name]
    return fields + cut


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
            waiting += [inner for inner in reversed(item) if inner and isinstance(inner, list)]
