"""The service's log. Losing its terminal or its collector must not break off a run or a shutdown."""

import io
import sys
from collections.abc import Buffer


class _Lossy(io.FileIO):
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


def drop_what_cannot_be_logged() -> None:
    sys.stderr = io.TextIOWrapper(_Lossy(2, "w", closefd=False), errors="backslashreplace", line_buffering=True)
