"""A request's content as a person is shown it. Whatever is left out is said to be left out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from browser_runner_proxy.policy.bodies import Body
from browser_runner_proxy.policy.fields import MAX_FIELDS, Field, File, JsonObject, embedded_json, scalar_text
from browser_runner_proxy.policy.tripwires import WAIVABLE, is_action_field, is_csrf_field
from browser_runner_proxy.policy.words import MAX_TEXT, leaf, words_in

MAX_SHOWN_FIELDS = 500
MAX_SHOWN_TEXT = 4_000
MASK = "••••••"

_SECRETS = frozenset({"pw", "retype", "pin", "secret", "otp", "totp", "cvv", "cvc", "apikey", "privatekey", "token"})
_PASSWORD = r"(?<!by)(?<!com)pass(?!enger|port|age|ive|ed)|pwd"
# A value after a secret's name, in text that has no fields: GraphQL, XML, or JSON that does not parse.
# The mask stops at anything that could start another value, or a job could hide an amount under it.
_SECRET_IN_TEXT = re.compile(
    rf"""((?:{_PASSWORD}|secret)\w{{0,20}}["']?\s{{0,9}}[:=>]\s{{0,9}})("[^"\r\n:=<{{}}]*+"|[^\s&<,()$:={{}}]+)""",
    re.IGNORECASE,
)


def is_secret_field(name: str) -> bool:
    is_password = re.search(_PASSWORD, name[-MAX_TEXT:], re.IGNORECASE) is not None
    return is_password or is_csrf_field(name) or not _SECRETS.isdisjoint(words_in(leaf(name)))


def show_fields(fields: Sequence[Field], body: Body) -> list[tuple[str, str]]:
    if {"u", "p"} <= {field.name for field in fields}:
        # The shortest names for a user and a password.
        fields = [replace(field, value=MASK) if field.name == "p" else field for field in fields]
    pairs = (pair for field in fields for pair in _flatten(field.name, field.value, field.certain))
    shown = list(islice(pairs, MAX_FIELDS))
    more = "over " if len(shown) == MAX_FIELDS else ""
    if (hidden := len(shown) - MAX_SHOWN_FIELDS) > 0:
        # Padding must not push an amount or a recipient out of sight.
        shown.sort(key=lambda pair: not (is_action_field(pair[0]) or WAIVABLE & words_in(leaf(pair[0]))))
        shown[MAX_SHOWN_FIELDS:] = [("(not shown)", f"{more}{hidden:,} more fields")]
    described = f"{body.media_type[:100] or 'no type'}, {len(body.content):,} bytes"
    if body.kind == "file":
        shown.append(("(body)", f"a file: {described}"))
    elif body.kind != "fields":
        label = f"(body: {described}; {body.problem})" if body.problem else f"(body: {described})"
        shown.append((label, _clip(body.content[: 8 * MAX_SHOWN_TEXT].decode(errors="replace"), is_raw=True)))
    return shown


def _flatten(top_name: str, top_value: object, certain: bool) -> Iterator[tuple[str, str]]:
    note = "" if certain else " (only to some servers)"
    waiting = [(top_name, top_value)]
    while waiting:
        name, value = waiting.pop()
        value = value if is_secret_field(name) else embedded_json(value)
        if isinstance(value, list) and value:
            name, entered = name[-MAX_TEXT:], value[:MAX_FIELDS]
            if isinstance(value, JsonObject):
                waiting += [(f"{name}.{key}" if name else key, item) for key, item in reversed(entered)]
            else:
                waiting += reversed([(f"{name}[{index}]", item) for index, item in enumerate(entered)])
        else:
            yield _clip(name or "(body)", is_raw=True) + note, _show_value(name, value)


def _show_value(name: str, value: object) -> str:
    if isinstance(value, File):
        return f"file {value.name} ({value.size:,} bytes)"
    if value is None or isinstance(value, list):
        return "null" if value is None else "{}" if isinstance(value, JsonObject) else "[]"
    text = scalar_text(value) or ""
    if text and not isinstance(value, bool) and is_secret_field(name):
        return MASK
    return _clip(text, is_raw=name == "query")


def _clip(text: str, *, is_raw: bool = False) -> str:
    """`is_raw` text may have fields of its own inside it, passwords among them."""
    hidden = len(text) - MAX_SHOWN_TEXT
    # JSON can spell half of a surrogate pair, which cannot be stored or printed.
    kept = text[:MAX_SHOWN_TEXT].encode(errors="backslashreplace").decode()
    if is_raw:
        kept = _SECRET_IN_TEXT.sub(rf"\1{MASK}", kept)
    return f"{kept}… (and more, not shown: at least {hidden:,} characters)" if hidden > 0 else kept
