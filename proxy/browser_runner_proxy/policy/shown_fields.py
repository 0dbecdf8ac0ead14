"""A request's content as a person is shown it. Whatever is left out is said to be left out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from browser_runner_proxy.http import Headers
from browser_runner_proxy.policy.parsing.bodies import Body
from browser_runner_proxy.policy.parsing.fields import (
    MAX_FIELDS,
    MAX_TEXT,
    Field,
    File,
    JsonObject,
    embedded_json,
    scalar_text,
)
from browser_runner_proxy.policy.tripwires.trip import WAIVABLE, Trip
from browser_runner_proxy.policy.tripwires.words import is_action_field, is_csrf_field, leaf, split_words, words_in

MAX_SHOWN_FIELDS = 500
MAX_SHOWN_TEXT = 4_000
MASK = "••••••"
_UNCERTAIN = " (only to some servers)"

_SECRETS = frozenset({"pw", "retype", "pin", "secret", "otp", "totp", "cvv", "cvc", "apikey", "privatekey", "token"})
_NEVER_MASKED = frozenset(
    {"amount", "price", "total", "quantity", "currency", "iban", "payee", "beneficiary", "recipient", "recipients"}
    | {"to", "cc", "bcc", "action", "role"}
)
# A value that names someone or somewhere: an e-mail address, a URL, or a long account or card number.
_DESTINATION = re.compile(r"\w@\w|://|(?<![\w.-])(?:[A-Z]{2}\d\d[A-Z\d ]{11}|\d{14})")
_ROUTINE_HEADER = re.compile(
    r"host|connection|user-agent|accept(-encoding|-language)?|content-(type|length|encoding)|origin|referer|priority|dnt"
    r"|proxy-connection|keep-alive|transfer-encoding|te|cache-control|pragma|upgrade(-insecure-requests)?|sec-.*"
    r"|x-requested-with|traceparent|sentry-trace|baggage",
    re.IGNORECASE,
)
_CREDENTIAL_HEADER = re.compile("auth|cookie|session|signature|jwt|bearer|[-_]key$")
_PASSWORD = r"(?<!by)(?<!com)pass(?!enger|port|age|ive|ed)|pwd"
# A value after a secret's name, in text that has no fields: GraphQL, XML, or JSON that does not parse.
# The mask stops at anything that could start another value, or a job could hide an amount under it.
_SECRET_IN_TEXT = re.compile(
    rf"""((?:{_PASSWORD}|secret)\w{{0,20}}["']?\s{{0,9}}[:=>]\s{{0,9}})("[^"\r\n:=<{{}}]*+"|[^\s&<,()$:={{}}]+)""",
    re.IGNORECASE,
)


def is_secret_field(name: str) -> bool:
    """The job picks the names, so one that a server may read as an amount or a recipient is never a secret's."""
    name = name[-MAX_TEXT:]
    last, first = leaf(name), name.partition("[")[0]
    is_secret = re.search(_PASSWORD, name, re.IGNORECASE) or is_csrf_field(name) or _SECRETS & words_in(last)
    return bool(is_secret) and _NEVER_MASKED.isdisjoint([*split_words(last)[-1:], first.lower()])


def show_fields(fields: Sequence[Field], body: Body, size: int = 0) -> list[tuple[str, str]]:
    """`size` is that of the body as sent. Of a large one, `body` has only the beginning."""
    if {"u", "p"} <= {field.name for field in fields}:
        # The shortest names for a user and a password.
        fields = [replace(field, value=MASK) if field.name == "p" else field for field in fields]
    leaves = list(islice((item for field in fields for item in _flatten(field)), MAX_FIELDS))
    if (hidden := len(leaves) - MAX_SHOWN_FIELDS) > 0:
        # Padding must not push an amount or a recipient out of sight.
        leaves.sort(key=lambda item: not _is_risky(leaf(item.name[-32:])))
    shown = list(map(_show, leaves[:MAX_SHOWN_FIELDS]))
    if hidden > 0:
        shown.append(("(not shown)", f"{'over ' if len(leaves) == MAX_FIELDS else ''}{hidden:,} more fields"))
    described = f"{body.media_type[:100] or 'no type'}, {max(size, len(body.content)):,} bytes"
    if body.kind == "file":
        shown.append(("(body)", f"a file: {described}"))
    elif body.kind != "fields":
        label = f"(body: {described}; {body.problem})" if body.problem else f"(body: {described})"
        shown.append((label, _clip(body.content[: 8 * MAX_SHOWN_TEXT].decode(errors="replace"), is_raw=True)))
    return shown


def show_headers(headers: Headers) -> list[tuple[str, str]]:
    """Those that the page added: an API may take its action or its arguments in one. Credentials are left out."""
    added = [(name.lower(), value) for name, value in headers if not _ROUTINE_HEADER.fullmatch(name)]
    return [(f"(header) {_clip(name)}", _clip(value, is_raw=True)) for name, value in added if not _is_credential(name)]


def risky_fields(
    shown: Sequence[tuple[str, str]], trips: Iterable[Trip], actions: Iterable[str] = ()
) -> tuple[int, ...]:
    """The positions of the shown fields that a short view must keep.

    They are those that set off a tripwire, or are among the `actions`, or have SQL, an amount, a recipient or a file,
    and our own remarks about the body.
    """
    tripped = [trip for trip in trips if isinstance(trip.at, str)]
    words = {"sql", *(trip.word for trip in tripped)}
    places = {*actions, *(trip.at for trip in tripped)}

    def is_risky(name: str, value: str) -> bool:
        last = leaf(name.removesuffix(_UNCERTAIN))
        if name.startswith("(") and not name.startswith("(header)"):
            return True
        if name in places or name.endswith(_UNCERTAIN) or not words.isdisjoint(words_in(last) | words_in(value)):
            return True
        if value in ("", "null", "[]", "{}", MASK):
            return False
        # Only a name's last word says what the field is: `order_desc` is no order.
        is_named = is_action_field(last) or not (WAIVABLE | _NEVER_MASKED).isdisjoint(split_words(last)[-1:])
        return is_named or value.startswith("file ") or _DESTINATION.search(value) is not None

    return tuple(index for index, field in enumerate(shown) if is_risky(*field))


def _is_credential(header: str) -> bool:
    return is_secret_field(header) or _CREDENTIAL_HEADER.search(header) is not None


def _is_risky(name: str) -> bool:
    return is_action_field(name) or not WAIVABLE.isdisjoint(words_in(name))


def _flatten(field: Field) -> Iterator[Field]:
    """Each single value in the field, under its full name."""
    waiting = [(field.name, field.value)]
    while waiting:
        name, text = waiting.pop()
        value = embedded_json(text)
        if value is not text and is_secret_field(name):
            value = text
        if not (isinstance(value, list) and value):
            yield Field(name, text, field.certain)
            continue
        name, entered = name[-MAX_TEXT:], value[:MAX_FIELDS]
        if isinstance(value, JsonObject):
            waiting += [(f"{name}.{key}" if name else key, item) for key, item in reversed(entered)]
        else:
            waiting += reversed([(f"{name}[{index}]", item) for index, item in enumerate(entered)])


def _show(item: Field) -> tuple[str, str]:
    note = "" if item.certain else _UNCERTAIN
    return _clip(item.name or "(body)", is_raw=True) + note, _show_value(item.name, item.value)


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
