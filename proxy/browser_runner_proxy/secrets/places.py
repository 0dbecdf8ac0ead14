"""Find the parts of a request that hold one whole value, and put another value there.

A job chooses every byte of its requests. So a place in a query, a body or a message counts only together with all
that selects what the server does with it: otherwise the same field could carry the secret into a comment.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.policy.parsing.fields import JsonObject, Unreadable, parse_json, scalar_text
from browser_runner_proxy.policy.request import Request, reroutes
from browser_runner_proxy.policy.tripwires.words import is_action_field
from browser_runner_proxy.secrets.api_keys import USUAL_HEADERS, basic_header, basic_pair
from browser_runner_proxy.secrets.login import Place
from browser_runner_proxy.secrets.stand_ins import random_text
from browser_runner_proxy.secrets.values.guesses import is_credential_name, is_opaque

# Every stored token may go in these.
CREDENTIAL_HEADERS = (
    *USUAL_HEADERS,
    *("x-auth-token", "x-access-token", "x-authorization", "x-session-token", "x-token", "apikey", "private-token"),
)
MAX_BODY = 1024 * 1024
# Sites log these, show them or act on them. No evidence makes one a place.
_NEVER_A_PLACE = re.compile(
    r"cookie|referer|origin|host|user-agent|from|via|range|forwarded|x-forwarded-.*|(accept|content|if)(-.*)?"
    r"|sec-(?!websocket-protocol).*|.*(request|correlation|trace)-?id"
)
_SCHEME_AND_VALUE = re.compile(r"([\w-]+ +)?(\S+)")
_PARAMETER = re.compile(r"""[ ,]([\w-]++)=("[^"\\]*+"|[^\s,"\\]++)""")
_PARAMETERS = re.compile(rf"[\w-]++(?:,?+ *{_PARAMETER.pattern})++")
_HEADER_TEXT = re.compile(r"[ -~]+")
# Socket.IO and its like put a packet type and a namespace before the JSON.
_PACKET = re.compile(rb"(\d*+(?:/[\w/-]*+,)?)(?=[{\[])")
_SELECTORS = ("query", "operationname", "sha256hash", "type", "event", "msg", "route", "rest_route", "controller")
_SELECTOR_HEADERS = ("x-amz-target", "soapaction")
_COUNTERS = ("id", "seq", "ref", "page", "offset", "limit")
_WORD = re.compile(r"[A-Za-z_/][\w.:/-]{0,63}")

type Wanted = Callable[[str], object]
type Fields = list[tuple[str, str | None]]


@dataclass(frozen=True, slots=True)
class Spot:
    """A part of a request that holds `text` and nothing else. Its `place` names no value yet.

    `write` gives the new header, target, body or message with another value in the spot, or None if the spot
    cannot hold that value.
    """

    place: Place
    text: str = field(repr=False)
    write: Callable[[str], str | None] = field(repr=False)

    @property
    def is_usual(self) -> bool:
        """Whether any stored token may go here."""
        header, _, parameter = self.place.field.partition(" ")
        is_header = self.place.kind == "header" and header in CREDENTIAL_HEADERS
        return is_header and (not parameter or is_credential_name(parameter))

    @property
    def is_for_credentials(self) -> bool:
        return self.is_usual or is_credential_name(re.split(r"[ .]", self.place.field)[-1])

    def place_for(self, name: str) -> Place:
        return replace(self.place, value=name)

    def filled(self, request: HttpRequest, value: str) -> HttpRequest:
        if (text := self.write(value)) is None:
            return request
        if self.place.kind == "header":
            return replace(request, headers=request.headers.replacing(self.place.field.partition(" ")[0], text))
        if self.place.kind == "query":
            return replace(request, target=text)
        body = text.encode("latin-1")
        return replace(request, body=body, headers=request.headers.replacing("content-length", str(len(body))))


def header_spots(request: HttpRequest, wanted: Wanted) -> Iterator[Spot]:
    """At most one for each header."""
    for name in dict.fromkeys(name.lower() for name, _ in request.headers):
        if _NEVER_A_PLACE.fullmatch(name.replace("_", "-")):
            continue
        parts = _header_parts(name, (request.headers.get(name) or "").strip())
        if found := next((part for part in parts if wanted(part[1])), None):
            yield Spot(Place("", "header", f"{name} {found[0]}".strip(), str(request.origin)), *found[1:])


def _header_parts(name: str, text: str) -> Iterator[tuple[str, str, Callable[[str], str | None]]]:
    """Each value that the header could be said to hold, with its parameter's name and a way to replace it."""

    def at(start: int, end: int, forbidden: str, value: str) -> str | None:
        fits = _HEADER_TEXT.fullmatch(value) and not set(forbidden) & set(value)
        return text[:start] + value + text[end:] if fits else None

    if whole := _SCHEME_AND_VALUE.fullmatch(text):
        yield "", whole[2], partial(at, *whole.span(2), "")
    if name == "sec-websocket-protocol":
        yield from (("", item[0], partial(at, *item.span(), ", ")) for item in re.finditer(r"[^\s,]+", text))
    elif pair := basic_pair(text):
        user, _, password = pair.partition(":")
        yield "", password or user, lambda value: basic_header(f"{user}:{value}" if password else f"{value}:")
    elif len(text) < 8192 and _PARAMETERS.fullmatch(text):
        for part in _PARAMETER.finditer(text):
            quoted = part[2].startswith('"')
            start, end = part.start(2) + quoted, part.end(2) - quoted
            yield part[1].lower(), text[start:end], partial(at, start, end, '"\\' if quoted else '"\\, ')


def field_spots(request: HttpRequest, wanted: Wanted) -> Iterator[Spot]:
    """The spots in the query and the body."""
    fields = fields_of(request) or []
    for name, text in fields:
        if not (text and wanted(text)):
            continue
        body, media_type = request.body.decode("latin-1"), request.headers.get("content-type") or ""
        in_body = _in_form if "urlencoded" in media_type else _in_part if "multipart/" in media_type else _in_json
        kind: Literal["query", "body"]
        for kind, write in (("query", _writer(request.target, text, _in_form)), ("body", _writer(body, text, in_body))):
            if write and _is_alone(name, text, fields):
                binding = binding_of(request, fields, name)
                spot = Spot(
                    Place("", kind, name, str(request.origin), request.method, request.path, binding), text, write
                )
                if fields_of(spot.filled(request, canary := random_text(32))) == _with(fields, name, canary):
                    yield spot


def message_spots(handshake: HttpRequest, message: bytes, wanted: Wanted) -> Iterator[Spot]:
    """The spots in a WebSocket message: the strings of its JSON, or else its words, bound to all the other text."""
    if len(message) > MAX_BODY:
        return
    raw, fields = message.decode("latin-1"), _message_fields(message)
    words = [("text", word) for word in re.findall(r"[\w.~+/=-]{8,}", raw)] if fields is None else []
    for name, text in fields or words:
        if not (text and wanted(text) and (fields is None or _is_alone(name, text, fields))):
            continue
        write, canary = _writer(raw, text, _in_part if fields is None else _in_json), random_text(32)
        tried = write and write(canary)
        if (
            write
            and tried
            and (fields is None or _message_fields(tried.encode("latin-1")) == _with(fields, name, canary))
        ):
            binding = binding_of(handshake, [("type", raw.replace(text, ""))] if fields is None else fields, name)
            yield Spot(Place("", "message", name, str(handshake.origin), "WS", handshake.path, binding), text, write)


def _message_fields(message: bytes) -> Fields | None:
    if not (packet := _PACKET.match(message)):
        return None
    try:
        document = parse_json(message[packet.end() :])
        # In an array, the first word is the event's name.
        first = document[:1] if not isinstance(document, JsonObject) else []
        return [("type", packet[1].decode() + "".join(filter(None, map(scalar_text, first)))), *_flat("", document)]
    except (Unreadable, RecursionError):
        return None


def fields_of(request: HttpRequest) -> Fields | None:
    """The fields of the query and the body, by dotted name. None if servers could read them in several ways."""
    headers = request.headers
    if request.body_size > MAX_BODY or request.large_body or headers.get("content-encoding") or reroutes(headers):
        return None
    try:
        parsed = Request.parse(request)
        fields = [pair for item in parsed.fields if item.certain for pair in _flat(item.name, item.value)]
    except (ValueError, RecursionError):
        return None
    # A field that only some servers see still selects what those do.
    doubtful = [("type", f"{item.name}={item.text}") for item in parsed.fields if not item.certain]
    return fields + doubtful if parsed.body.kind == "fields" and len(parsed.methods) == 1 else None


def _flat(name: str, node: Any) -> Iterator[tuple[str, str | None]]:
    if not isinstance(node, list):
        yield name, scalar_text(node)
        return
    for key, value in node if isinstance(node, JsonObject) else enumerate(node):
        yield from _flat(f"{name}.{key}" if name else str(key), value)


def _is_alone(name: str, text: str, fields: Fields) -> bool:
    return sum(other.lower() == name.lower() or text in (value or "") for other, value in fields) == 1


def _with(fields: Fields, name: str, text: str) -> Fields:
    return [(other, text if other == name else value) for other, value in fields]


def _in_form(value: str) -> str | None:
    return quote(value, safe="", errors="replace")


def _in_json(value: str) -> str | None:
    return json.dumps(value)[1:-1]


def _in_part(value: str) -> str | None:
    return value if _HEADER_TEXT.fullmatch(value) else None


def _writer(raw: str, text: str, encode: Callable[[str], str | None]) -> Callable[[str], str | None] | None:
    """Replaces text that is written exactly once, and leaves every other byte.

    With escapes, a job can make that one place lie in another field. So the caller first writes a canary, reads the
    result, and checks that the canary is in the field and that nothing else has changed.
    """
    written = encode(text)
    written = written if written and written in raw else text
    if raw.count(written) != 1:
        return None
    return lambda value: (new := encode(value)) and raw.replace(written, new)


def may_select(name: str, text: str) -> bool:
    """Whether a value could pick what a server does: a word, or a small number that is no id or counter."""
    if text.isdigit():
        return len(text) <= 3 and name.rpartition(".")[2].lower() not in _COUNTERS
    return bool(_WORD.fullmatch(text)) and not is_opaque(text)


def binding_of(request: HttpRequest, fields: Fields, name: str = "token") -> str:
    """A digest of what selects the server's action. `name` is the field that holds the secret.

    Servers read a field with a credential's name only as a credential. One called `value` or `params.0` means what
    the other fields make it mean, so it is bound to all their names, and to each of their values that is a word.
    """
    is_generic = not is_credential_name(name.rpartition(".")[2])
    bound = [(header, text) for header in _SELECTOR_HEADERS if (text := request.headers.get(header))]
    for key, text in fields:
        last = key.rpartition(".")[2]
        if key == name:
            continue
        if last.lower() in _SELECTORS or is_action_field(last):
            bound.append((key, text or ""))
        elif is_generic:
            bound.append((key, text if text and may_select(key, text) else ""))
    return base64.urlsafe_b64encode(hashlib.sha256(json.dumps(sorted(bound)).encode()).digest()).decode()
