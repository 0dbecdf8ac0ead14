"""Undo a response's Content-Encoding, in pieces of bounded size."""

import zlib
from collections.abc import Iterator

import brotli

from browser_runner_proxy.http import Headers, HttpResponse

PIECE = 256 * 1024
MAX_WHOLE = 64 * 1024 * 1024
_MAX_LAYERS = 2
_OFFERED = ("gzip", "br")
# Servers put these in Content-Encoding when they mean none.
_NO_CODING = {"", "identity", "none", "binary", "utf-8", "utf8"}


class Withheld(Exception):
    """The response cannot be searched for secrets, so it is not passed on. The message is shown, and quotes nothing."""


def _names(headers: Headers, field: str) -> list[str]:
    return [part.partition(";")[0].strip().lower() for part in (headers.get(field) or "").split(",")]


def accept_encoding(headers: Headers) -> str:
    """Those of the client's codings that can be undone here."""
    return ", ".join(name for name in _names(headers, "accept-encoding") if name in _OFFERED) or "identity"


def content_codings(headers: Headers) -> list[str]:
    return [name for name in _names(headers, "content-encoding") if name not in _NO_CODING]


class _Zlib:
    def __init__(self) -> None:
        self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._stream.eof:
                # A gzip file may have several members. Anything else after its end is dropped, as browsers do.
                if not data.startswith(b"\x1f"):
                    return
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            piece = self._stream.decompress(data, PIECE)
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            yield piece
            if not data and len(piece) < PIECE:
                return


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        while piece := self._stream.process(data, output_buffer_limit=PIECE):
            yield piece
            data = b""


_DECODERS: dict[str, type[_Zlib | _Brotli]] = {"gzip": _Zlib, "x-gzip": _Zlib, "deflate": _Zlib, "br": _Brotli}


class Decoder:
    def __init__(self, headers: Headers) -> None:
        codings = content_codings(headers)
        framing = set(_names(headers, "transfer-encoding")) - {"", "chunked", "identity"}
        if framing or len(codings) > _MAX_LAYERS or not set(codings) <= _DECODERS.keys():
            raise Withheld("the site answered in an encoding that was not asked for and cannot be checked for secrets")
        self._layers = [_DECODERS[name]() for name in reversed(codings)]

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from self._through(0, data)
        except (zlib.error, brotli.error):
            raise Withheld("the site's compressed answer is damaged, so it cannot be checked for secrets") from None

    def _through(self, depth: int, data: bytes) -> Iterator[bytes]:
        if depth == len(self._layers):
            yield data
        elif data:
            for piece in self._layers[depth].feed(data):
                yield from self._through(depth + 1, piece)


def decoded(response: HttpResponse) -> HttpResponse:
    body = bytearray()
    for piece in Decoder(response.headers).feed(response.body):
        body += piece
        if len(body) > MAX_WHOLE:
            raise Withheld(f"the site's answer had to be read whole, and is over {MAX_WHOLE >> 20} MB")
    headers = response.headers.without("content-encoding", "content-length", "transfer-encoding")
    return HttpResponse(response.status, headers, bytes(body))
