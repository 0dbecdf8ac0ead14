"""A run's events as lines of JSON, for whoever follows it. Only the latest are held."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Mapping

from browser_runner.service.wire import PIECE, in_pieces, to_json

MAX_BYTES = 4 * 1024 * 1024
_PING_INTERVAL = 15.0


class Feed:
    """Events are numbered from 0. An owner misses none: the run waits for it. Any other reader is told of a gap."""

    def __init__(self, *, has_owner: bool) -> None:
        self.size = 0
        self._lines: deque[bytes] = deque()
        self._first = 0
        self._owner_at = 0 if has_owner else None
        self._ended = False
        self._changed = asyncio.Event()

    async def add(self, event: Mapping[str, object]) -> None:
        while self.size > MAX_BYTES:
            if self._owner_at is not None and self._owner_at <= self._first:
                await self._changed.wait()
            else:
                self.size -= len(self._lines.popleft())
                self._first += 1
        self._lines.append(_line({**event, "n": self._first + len(self._lines)}))
        self.size += len(self._lines[-1])
        self._ended = event["type"] == "end"
        self._notify()

    def disown(self) -> None:
        self._owner_at = None
        self._notify()

    async def read(self, position: int = 0, *, is_owner: bool = False) -> AsyncIterator[bytes]:
        while True:
            if position < self._first:
                missed, position = self._first - position, self._first
                yield _line({"type": "gap", "missed": missed})
            elif (start := position - self._first) < len(self._lines):
                lines = self._batch(start)
                position += len(lines)
                async for piece in in_pieces(b"".join(lines)):
                    yield piece
                if is_owner:
                    self._owner_at = position
                    self._notify()
            elif self._ended:
                return
            elif not await self._wait():
                # Proxies close a silent response, and only writing shows that a client has vanished.
                yield _line({"type": "ping"})

    def _batch(self, start: int) -> list[bytes]:
        """As many lines as fit in a piece, or one long one, which is then not copied."""
        lines, size = list[bytes](), 0
        for index in range(start, len(self._lines)):
            if (size := size + len(line := self._lines[index])) > PIECE and lines:
                break
            lines.append(line)
        return lines

    async def _wait(self) -> bool:
        try:
            async with asyncio.timeout(_PING_INTERVAL):
                return await self._changed.wait()
        except TimeoutError:
            return False

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _line(event: Mapping[str, object]) -> bytes:
    return to_json(event) + b"\n"
