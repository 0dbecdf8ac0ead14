"""The forms in which a site may send a secret back."""

import base64
import json
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote_to_bytes

_NEVER_ESCAPED = frozenset(string.ascii_letters + string.digits)


def _escapes(characters: str, template: str) -> dict[int, str]:
    return {ord(character): template.format(ord(character)) for character in characters}


def _url_dialects() -> Iterator[dict[int, str]]:
    others = [chr(code) for code in range(256) if chr(code) not in _NEVER_ESCAPED]
    for safe in ("-._~", "-._~/", "-._~!*'()", "-._*", "-._", "-._~!*'();/?:@&=+$,#"):
        unsafe = "".join(character for character in others if character not in safe)
        for template in ("%{:02X}", "%{:02x}", "%25{:02X}"):
            yield _escapes(unsafe, template)
        yield _escapes(unsafe, "%{:02X}") | {ord(" "): "+"}


def _json_dialects() -> Iterator[dict[int, str]]:
    plain = str.maketrans({'"': '\\"', "\\": "\\\\"})
    yield plain
    yield plain | {ord("/"): "\\/"}  # PHP
    yield plain | _escapes("<>&", "\\u{:04x}")  # Go
    yield plain | _escapes("<>&'", "\\u{:04x}")  # Jinja
    yield plain | _escapes("<>&'=", "\\u{:04x}")  # Gson
    yield plain | _escapes("<>&'\"+`", "\\u{:04X}")  # .NET
    yield plain | _escapes("<>/", "\\u{:04X}")  # Nuxt, serialize-javascript
    yield plain | _escapes("<>&'\"+`", "\\u{:04x}") | {ord("/"): "\\/"}  # Go's templates
    yield _escapes("<>&'\"=-;`\\", "\\u{:04X}")  # Django


def _html_dialects() -> Iterator[dict[int, str]]:
    text = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
    quoted = text | {ord('"'): "&quot;"}
    yield from (text, quoted, quoted | {ord("'"): "&#039;"}, quoted | {ord("'"): "&apos;"})
    for characters in ("'", "'/", "'=`", "'+", "'/=`"):
        yield quoted | _escapes(characters, "&#x{:X};")
        yield quoted | _escapes(characters, "&#x{:x};")
    for characters in ("'", "'\"", "'\"+"):
        yield quoted | _escapes(characters, "&#{};")


_DIALECTS = [*_url_dialects(), *_json_dialects(), *_html_dialects()]
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def echoes(secret: str, stand_in: str) -> dict[bytes, bytes]:
    """Each form of the secret, with what takes its place."""
    raw, replacement = as_sent(secret), stand_in.encode()
    forms: dict[bytes, bytes] = {}
    # Frameworks unquote a cookie before the application sees it.
    for value in dict.fromkeys((raw, raw.strip(b'"'), unquote_to_bytes(raw))):
        forms |= {form: replacement for spelling in _spellings(value) for form in _escaped(spelling)}
        for offset in range(3):
            core, other = base64_core(value, offset), base64_core(fitted(replacement, len(value)), offset)
            forms |= dict.fromkeys(_escaped(core), other)
            forms[core.translate(_URL_SAFE)] = other.translate(_URL_SAFE)
    return forms


def as_sent(text: str) -> bytes:
    """A script's string may hold half of a surrogate pair, which browsers send as U+FFFD. Others stand for bytes."""
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text).encode("utf-8", "surrogateescape")


def _spellings(value: bytes) -> set[bytes]:
    """A server reads a header as UTF-8 or as Latin-1, and may write what is not ASCII in several ways."""
    if value.isascii() and value.decode().isprintable():
        return {value}
    spellings = {value}
    for text in (value.decode(errors="replace"), value.decode("latin-1")):
        spellings |= {text.encode(), text.encode("latin-1", "replace"), text.encode("ascii", "xmlcharrefreplace")}
    return spellings


def _escaped(value: bytes) -> set[bytes]:
    if value.isalnum():
        return {value}
    text = value.decode("latin-1")
    forms = {value, *(text.translate(dialect).encode("latin-1") for dialect in _dialects_for(text))}
    return forms | {json.dumps(value.decode(errors="replace"))[1:-1].encode()}


def _dialects_for(text: str) -> list[dict[int, str]]:
    return _distinct_dialects(frozenset(map(ord, set(text) - _NEVER_ESCAPED)))


@lru_cache(maxsize=256)
def _distinct_dialects(codes: frozenset[int]) -> list[dict[int, str]]:
    """Most dialects agree on the few characters that one secret holds."""
    distinct = dict.fromkeys(tuple((code, dialect[code]) for code in codes if code in dialect) for dialect in _DIALECTS)
    return [dict(escapes) for escapes in distinct]


def fitted(text: bytes, length: int) -> bytes:
    return text[:length].ljust(length, b"0")


def base64_core(value: bytes, offset: int) -> bytes:
    """The characters that depend on the value alone, when it starts `offset` bytes into a group of three."""
    return base64.b64encode(bytes(offset) + value)[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]
