"""A frame from the sandbox, checked before a person's browser is asked to decode it."""

import base64
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_BYTES = 2 * 1024 * 1024
MAX_SIDE = 2048
_MAX_PAGE_SIDE = 16384
_BASELINE = 0xC0
# Tables, restart interval, JFIF and the colour profile: all that Chromium writes before the frame's header.
_BEFORE_HEADER = (0xC4, 0xDB, 0xDD, 0xE0, 0xE2)


@dataclass(frozen=True, slots=True)
class Frame:
    """`jpeg` is in base64. `width` and `height` are the page's, in the units that input uses."""

    jpeg: str = field(repr=False)
    width: float
    height: float

    @classmethod
    def parse(cls, event: Mapping[str, Any]) -> "Frame":
        """From the parameters of Page.screencastFrame. Raises ValueError."""
        match event:
            case {
                "data": str(jpeg),
                "metadata": {"deviceWidth": int() | float() as width, "deviceHeight": int() | float() as height},
            } if len(jpeg) <= MAX_BYTES * 4 // 3 and all(1 <= side <= _MAX_PAGE_SIDE for side in (width, height)):
                if all(1 <= side <= MAX_SIDE for side in _jpeg_size(base64.b64decode(jpeg, validate=True))):
                    return cls(jpeg, width, height)
        raise ValueError("not a frame of an allowed size")


def _jpeg_size(data: bytes) -> tuple[int, int]:
    """A few bytes can declare an image that takes gigabytes to decode."""
    at = 2
    while data.startswith(b"\xff\xd8") and at + 9 <= len(data):
        prefix, marker, length, _, height, width = struct.unpack_from(">BBHBHH", data, at)
        if (prefix, marker) == (0xFF, _BASELINE):
            return width, height
        if prefix != 0xFF or marker not in _BEFORE_HEADER or length < 2:
            break
        at += 2 + length
    raise ValueError("not a baseline JPEG")
