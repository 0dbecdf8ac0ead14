"""Serve a byte range without letting its edge cut an echoed secret in two.

The site is asked for a margin more on each side. That is scrubbed with the rest, length kept, and then cut off.
"""

import re
from dataclasses import dataclass

from browser_runner_proxy.http import Headers
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, content_codings

_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})", re.I)
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})", re.I)


@dataclass(slots=True)
class Window:
    """Bytes `first` to `last` of a resource of `size`, cut from a stream that has reached `position`."""

    first: int
    last: int
    size: int
    position: int

    @property
    def is_past_the_end(self) -> bool:
        return self.first >= self.size

    def describe(self, headers: Headers) -> Headers:
        headers = headers.replacing("content-range", f"bytes {self.first}-{self.last}/{self.size}")
        return headers.without("transfer-encoding").replacing("content-length", str(self.last - self.first + 1))

    def cut(self, data: bytes) -> bytes:
        start, self.position = self.position, self.position + len(data)
        return data[max(0, self.first - start) : max(0, self.last + 1 - start)]


@dataclass(frozen=True, slots=True)
class Range:
    """With no `first`, the final `last` bytes."""

    first: int | None
    last: int | None
    margin: int

    @classmethod
    def parse(cls, header: str | None, margin: int) -> "Range | None":
        """None for anything but one range. The site is then asked for the whole, which any client must accept."""
        match = _RANGE.fullmatch(header or "")
        if not match or not any(match.groups()):
            return None
        first, last = (int(number) if number else None for number in match.groups())
        return None if first is not None and last is not None and last < first else cls(first, last, margin)

    def widened(self) -> str:
        first = "" if self.first is None else max(0, self.first - self.margin)
        return f"bytes={first}-{'' if self.last is None else self.last + self.margin}"

    def window(self, headers: Headers) -> Window:
        """What can safely be passed on of the part that the site chose to send."""
        match = _CONTENT_RANGE.fullmatch(headers.get("content-range") or "")
        if not match or content_codings(headers):
            raise Withheld("the site sent a part of a file in a form that cannot be checked for secrets")
        start, end, size = map(int, match.groups())
        first = max(0, size - (self.last or 0)) if self.first is None else self.first
        last = end if end == size - 1 else end - self.margin
        if self.first is not None and self.last is not None:
            last = min(last, self.last)
        if first < size and (start > max(0, first - self.margin) or last < first):
            raise Withheld("the site sent too small a part of a file to be checked for secrets")
        return Window(first, last, size, start)
