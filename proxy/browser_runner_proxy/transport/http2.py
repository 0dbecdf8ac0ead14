"""h2 with less work for each frame and field. It accepts and refuses what h2 does."""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from h2.config import H2Configuration
from h2.frame_buffer import FrameBuffer
from hpack.hpack import Encoder, encode_integer
from hyperframe.frame import DataFrame, Frame
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

# The length with the type in its low byte, the flags, and the stream. DATA is type 0.
_FRAME_HEAD = struct.Struct("!IBI")

# For a log that is off, h2 formats each frame that it receives, and so writes all of a download in hexadecimal.
Frame.__repr__ = object.__repr__  # type: ignore[method-assign]


class _JoiningBuffer(FrameBuffer):
    """Gives a row of plain DATA frames on one stream as one frame."""

    def __next__(self) -> Frame:
        frame = super().__next__()
        if isinstance(frame, DataFrame) and not frame.flags:
            frame.data = b"".join([frame.data, *self._take_data(frame.stream_id)])
        return frame

    def _take_data(self, stream_id: int) -> Iterable[bytearray]:
        while len(self._data) >= _FRAME_HEAD.size:
            word, flags, stream = _FRAME_HEAD.unpack_from(self._data)
            length, kind = divmod(word, 256)
            end = _FRAME_HEAD.size + length
            if kind or flags or stream != stream_id or length > self.max_frame_size or end > len(self._data):
                return
            yield self._data[_FRAME_HEAD.size : end]
            del self._data[:end]


class Http2(BufferedH2Connection):
    def __init__(self, config: H2Configuration) -> None:
        super().__init__(config)
        self.incoming_buffer = _JoiningBuffer(server=not config.client_side)

    def send_data(self, stream_id: int, data: bytes, end_stream: bool = False, pad_length: None = None) -> None:  # type: ignore[override]
        """h2 checks the stream's state with the first frame. What else fits in the windows is framed here."""
        size, sent = self.max_outbound_frame_size, 0
        if len(data) > size and stream_id not in self.stream_buffers:
            room = min(len(data), self.local_flow_control_window(stream_id))
            if room > size:
                super().send_data(stream_id, data[:size])
                self._add_frames(stream_id, memoryview(data)[size:room])
                sent = room
        if not sent or sent < len(data) or end_stream:
            super().send_data(stream_id, data[sent:], end_stream, pad_length)

    def _add_frames(self, stream_id: int, data: memoryview) -> None:
        for start in range(0, len(data), self.max_outbound_frame_size):
            piece = data[start : start + self.max_outbound_frame_size]
            self._data_to_send += _FRAME_HEAD.pack(len(piece) << 8, 0, stream_id)
            self._data_to_send += piece
        self.outbound_flow_control_window -= len(data)
        self.streams[stream_id].outbound_flow_control_window -= len(data)


class PlainEncoder(Encoder):
    """Writes each field out in full. Towards the sandbox, compression costs more time than it saves."""

    def encode(self, headers: Any, huffman: bool = True) -> bytes:
        table_size_changes = super().encode([])
        return table_size_changes + b"".join([b"\0" + _literal(name) + _literal(value) for name, value in headers])


def _literal(text: bytes) -> bytes:
    return _length(len(text)) + text


@lru_cache(maxsize=1024)
def _length(size: int) -> bytes:
    return bytes(encode_integer(size, 7))
