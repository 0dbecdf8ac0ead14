"""Two shortcuts past h2's work for each frame and field. Each saves over a tenth of the gate's CPU time."""

import struct
from functools import lru_cache
from typing import Any

from hpack.hpack import Encoder, encode_integer

from browser_runner_proxy.transport._compat import H2Connection

# The length with the type in its low byte, the flags, and the stream. DATA is type 0.
_FRAME_HEAD = struct.Struct("!IBI")


class Http2(H2Connection):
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
            self.queue_frame(_FRAME_HEAD.pack(len(piece) << 8, 0, stream_id), piece)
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
