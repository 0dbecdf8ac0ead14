"""Reading a request's body. Whatever two servers could read in two ways is unreadable, never guessed at."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from browser_runner_proxy.http import Headers, HttpRequest, LargeBody
from browser_runner_proxy.policy.parsing.fields import (
    MAX_FIELDS,
    Field,
    File,
    Unreadable,
    check_effort,
    form_fields,
    json_fields,
    looks_like_json,
    parse_json,
)

MAX_READ = 32 * 2**20
_MAX_PART_HEAD = 8192

_FORM = "application/x-www-form-urlencoded"
_TEXT_TYPE = re.compile(r"|text/.*|application/(graphql|.*xml|.*json.*|csp-report|x-www-form-urlencoded)")
_ASCII_CHARSET = re.compile(r"utf-?8|(us-)?ascii|iso-?8859-\d+|latin-?1|windows-125\d|shift[_-]jis|euc-..|gb\w+|big5")
_BOUNDARY = re.compile(r"""multipart/form-data\s*(?:;\s*charset=[\w-]+\s*)?;\s*boundary=("?)([\w'()+./:=?-]{1,200})\1
                           \s*(?:;\s*charset=[\w-]+)?""", re.IGNORECASE | re.VERBOSE | re.ASCII)  # fmt: skip
_PART_HEAD = re.compile(
    r"""content-disposition:\ ?form-data;\ ?name=(?:"(?P<quoted>[^"\\\r\n;\x00]*)"|(?P<bare>[\w.\[\]-]+))
        (?:;\ ?filename="(?P<file>[^"\r\n]*)(?<!\\)")?""",
    re.IGNORECASE | re.VERBOSE,
)
_FORM_LIKE = re.compile(r"[\w.\[\]-]{1,100}")


@dataclass(frozen=True, slots=True)
class Body:
    """`kind` is "fields" for a form or JSON. `content` is kept, decompressed, for the other kinds."""

    kind: Literal["fields", "text", "file", "unreadable"] = "fields"
    fields: tuple[Field, ...] = ()
    content: bytes = b""
    media_type: str = ""
    problem: str = ""


NO_BODY = Body()


def read_body(http: HttpRequest) -> Body:
    """It blocks on the disk for a request with a large body."""
    headers, raw = http.headers, http.body
    if not raw:
        return NO_BODY
    content_type = headers.get("content-type") or ""
    media_type = re.split(r"[;,\s]", content_type.strip().lower(), maxsplit=1)[0]
    content = raw
    try:
        content = raw if http.large_body else _decompress(headers, raw)
        if "," in content_type:
            raise Unreadable("it has two content types")
        _check_charset(content_type)
        body = (
            _read_large(http, http.large_body, media_type)
            if http.large_body
            else _read(content_type, media_type, content)
        )
        if content is not raw:
            # A server that ignores Content-Encoding reads the compressed bytes, and those can carry text.
            body = replace(body, fields=(*body.fields, *_as_if_form(raw)))
        check_effort(body.fields)
    except Unreadable as error:
        return Body("unreadable", (), content, media_type, str(error))
    return body


def _decompress(headers: Headers, raw: bytes) -> bytes:
    coding = (headers.get("content-encoding") or "identity").strip().lower()
    if coding == "identity":
        return raw
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise Unreadable("it is compressed with something other than gzip or deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        content = inflater.decompress(raw, MAX_READ + 1)
    except zlib.error:
        raise Unreadable("it does not decompress") from None
    _check_size(content)
    if not inflater.eof or inflater.unused_data:
        raise Unreadable("it does not decompress")
    return content


def _read(content_type: str, media_type: str, content: bytes) -> Body:
    if media_type.startswith("multipart/"):
        return Body("fields", tuple(_multipart_fields(content_type, [content])), media_type=media_type)
    if not _TEXT_TYPE.fullmatch(media_type):
        return Body("file", tuple(_as_if_json(content)), content, media_type)
    _check_size(content)
    if media_type == _FORM:
        fields = [*form_fields(content.decode(errors="replace")), *_as_if_json(content)]
    elif media_type.endswith(("/json", "+json")):
        fields = json_fields(parse_json(content))
    elif media_type != "application/graphql" and looks_like_json(content):
        fields = [*json_fields(parse_json(content)), *_as_if_form(content)]
    else:
        # fetch() sends a Blob of no type without a Content-Type.
        is_file = not media_type and b"\x00" in content
        return Body("file" if is_file else "text", tuple(_as_if_form(content)), content, media_type)
    return Body("fields", tuple(fields), media_type=media_type)


def _read_large(http: HttpRequest, large: LargeBody, media_type: str) -> Body:
    """Only a file, alone or in a form, can be judged without holding all of it."""
    if not http.headers.get("content-encoding"):
        if media_type.startswith("multipart/"):
            fields = _multipart_fields(http.headers.get("content-type") or "", large.chunks())
            return Body("fields", tuple(fields), media_type=media_type)
        is_file = not _TEXT_TYPE.fullmatch(media_type) or (not media_type and b"\x00" in http.body)
        if is_file and not _may_be_json(large):
            return Body("file", (), http.body, media_type)
    raise Unreadable("it is too large to read")


def _may_be_json(large: LargeBody) -> bool:
    """A disk image starts with zeros, so this reads on to the first byte that JSON could not have before a `{`."""
    for chunk in large.chunks():
        if not looks_like_json(chunk + b"{") or looks_like_json(chunk):
            return looks_like_json(chunk)
    return False


def _as_if_json(content: bytes) -> list[Field]:
    """What a server that takes every body for JSON would see."""
    if not looks_like_json(content):
        return []
    _check_size(content)
    return json_fields(parse_json(content), certain=False)


def _as_if_form(content: bytes) -> list[Field]:
    """What a server that takes every body for a form would see."""
    if b"=" not in content:
        return []
    pairs = [pair for pair in content.split(b"&", MAX_FIELDS) if b"=" in pair]
    fields = form_fields(b"&".join(pairs).replace(b";", b"%3B").decode(errors="replace"), certain=False)
    return [field for field in fields if _FORM_LIKE.fullmatch(field.name.strip())]


def _multipart_fields(content_type: str, chunks: Iterable[bytes]) -> list[Field]:
    """Accepts only the strict form that browsers write. Parsers for servers are lenient, each in its own way."""
    if not (header := _BOUNDARY.fullmatch(content_type.strip())):
        raise Unreadable("it is not a multipart form")
    before, *parts = _split_parts(chunks, b"--" + header[2].encode())
    last = parts.pop() if parts else _Part()
    if before.kept.strip() or last.kept.rstrip(b"\r\n") != b"--":
        raise Unreadable("its multipart form does not parse")
    return [_part_field(bytes(part.kept), part.dropped) for part in parts]


class _Part:
    """What lies between two delimiters. Of a file, only the head and the closing line break are kept."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data
        head_end = self.kept.find(b"\r\n\r\n", 0, _MAX_PART_HEAD)
        if head_end >= 0 and self.kept.find(b'filename="', 0, head_end) >= 0:
            self.dropped += max(len(self.kept) - head_end - 6, 0)
            del self.kept[head_end + 4 : -2]


def _split_parts(chunks: Iterable[bytes], delimiter: bytes) -> Iterator[_Part]:
    part, pending, count, held = _Part(), b"", 0, 0
    for chunk in chunks:
        *ends, rest = (pending + chunk).split(delimiter, MAX_FIELDS + 1)
        for end in ends:
            part.add(end)
            yield part
            part, count, held = _Part(), count + 1, held + len(part.kept)
        # A delimiter may begin in these last bytes.
        pending = rest[1 - len(delimiter) :]
        part.add(rest[: 1 - len(delimiter)])
        if count > MAX_FIELDS or held + len(part.kept) > MAX_READ:
            raise Unreadable(f"its form has more than {MAX_FIELDS:,} parts, or {MAX_READ // 2**20} MiB of text")
    part.add(pending)
    yield part


def _part_field(part: bytes, dropped: int) -> Field:
    head_end = part.find(b"\r\n\r\n", 0, _MAX_PART_HEAD)
    start, end = head_end + 4, len(part) - 2
    if head_end < 0 or start > end or not part.startswith(b"\r\n") or not part.endswith(b"\r\n"):
        raise Unreadable("its multipart form does not parse")
    names = []
    for line in part[2:head_end].decode(errors="replace").split("\r\n"):
        if disposition := _PART_HEAD.fullmatch(line):
            names.append(disposition)
        elif re.fullmatch(r"content-(type|length):[ -~]*|content-transfer-encoding: ?(binary|[78]bit)", line, re.I):
            _check_charset(line)
        else:
            raise Unreadable("a part of its form has an unusual header")
    if len(names) != 1:
        raise Unreadable("a part of its form has no single name")
    name, file = names[0]["bare"] or names[0]["quoted"], names[0]["file"]
    if file:
        return Field(name, File(file, end - start + dropped))
    if dropped or (file is not None and end > start):
        # With an empty file name, a part is a file to some servers and text to others.
        raise Unreadable("a part of its form is neither a file nor a short text")
    return Field(name, part[start:end].decode(errors="replace"))


def _check_charset(content_type: str) -> None:
    for charset in re.findall(r"""charset\*?\s*=\s*["']?([^\s;"']*)""", content_type.lower()):
        if not _ASCII_CHARSET.fullmatch(charset):
            raise Unreadable("its charset does not spell ASCII as ASCII")


def _check_size(content: bytes) -> None:
    if len(content) > MAX_READ:
        raise Unreadable(f"it is over {MAX_READ // 2**20} MiB")
