"""Undo a response's Content-Encoding, in pieces of bounded size."""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import brotli

from browser_runner_proxy.http import Headers, HttpResponse

PIECE = 256 * 1024
MAX_WHOLE = 64 * 1024 * 1024
_MAX_LAYERS = 2
_OFFERED = ("gzip", "deflate", "br", "zstd")
# Browsers ignore a name that they do not know, such as "utf-8" or "aws-chunked". These really hide the text.
_UNSUPPORTED = {"compress", "x-compress", "dcb", "dcz", "sdch", "bzip2", "xz", "lzma", "lz4", "snappy", "aes128gcm"}
# RFC 9659 allows a window of 8 MB.
_ZSTD_WINDOW_LOG = 23
_DAMAGED = "the site's compressed answer is damaged, so it cannot be checked for secrets"


class Withheld(Exception):
    """The response cannot be searched for secrets, so it is not passed on. The message is shown, and quotes nothing."""


def _names(headers: Headers, field: str) -> list[str]:
    return [part.partition(";")[0].strip().lower() for part in (headers.get(field) or "").split(",")]


def accept_encoding(headers: Headers) -> str:
    """Those of the client's codings that can be undone here."""
    return ", ".join(name for name in _names(headers, "accept-encoding") if name in _OFFERED) or "identity"


def content_codings(headers: Headers) -> list[str]:
    return [name for name in _names(headers, "content-encoding") if name in _DECODERS or name in _UNSUPPORTED]


class _Zlib:
    """gzip, zlib or, as some servers send for "deflate", a stream with no header."""

    def __init__(self, may_be_raw: bool = False) -> None:
        self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._start: bytes | None = b"" if may_be_raw else None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._start is not None:
            self._start = data = self._start + data
            if len(data) < 2:
                return
            self._start = None
            if not data.startswith(b"\x1f\x8b") and (data[0] & 15 != zlib.DEFLATED or int.from_bytes(data[:2]) % 31):
                self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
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


class _Zstd:
    def __init__(self) -> None:
        # Few runs meet this coding.
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
        self._new, self._error = partial(zstd.ZstdDecompressor, options=options), zstd.ZstdError
        self._stream = self._new()

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or not self._stream.needs_input:
            try:
                yield self._stream.decompress(data, PIECE)
            except self._error:
                raise Withheld(_DAMAGED) from None
            data = b""
            if self._stream.eof:
                data, self._stream = self._stream.unused_data, self._new()


_DECODERS: dict[str, Callable[[], _Zlib | _Brotli | _Zstd]] = {
    "gzip": _Zlib,
    "x-gzip": _Zlib,
    "deflate": partial(_Zlib, may_be_raw=True),
    "br": _Brotli,
    "zstd": _Zstd,
}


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
            raise Withheld(_DAMAGED) from None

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
