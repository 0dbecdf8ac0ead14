"""What travels on a stream of the pipe: JSON messages, each after its length, and runs of raw bytes.

The host opens one stream for each request, and sends the request as its first message.
Streams that the guest opens are connections to the proxy, and hold no messages.
"""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Protocol

from browser_runner_guest.protocol.pipe import MAX_FRAME, ProtocolError

type Message = dict[str, Any]

SMALL_MESSAGE = 64 * 1024
LARGE_MESSAGE = 64 * 1024 * 1024
# For JSON of a job's making: what it returns, and the browser's storage.
MAX_RETURNED = 16 * 1024 * 1024
MAX_STORAGE = 32 * 1024 * 1024
MAX_VALUES = 1_000_000


class Reader(Protocol):
    async def read(self, n: int, /) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...
    def write_eof(self) -> None: ...


def encode(message: Message) -> bytes:
    return encode_text(json.dumps(message))


def encode_text(text: str) -> bytes:
    return len(text).to_bytes(4) + text.encode("ascii")


def why_too_large(text: str, limit: int) -> str | None:
    """Ask before parsing a job's JSON: three bytes of it can become an object of seventy."""
    if len(text) > limit:
        return f"it is longer than {limit >> 20} MiB"
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        # Those inside strings do not count. A value and its key have four quotes at most.
        outside = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_VALUES)[::2]
        if sum(map("".join(outside).count, ",[{")) > MAX_VALUES:
            return f"it holds more than {MAX_VALUES:,} values"
    return None


async def receive_text(reader: Reader, limit: int) -> str:
    """A message, or the JSON that follows one, still unparsed."""
    size = int.from_bytes(await read_exactly(reader, 4))
    if size > limit:
        raise ProtocolError(f"a message of more than {limit:,} bytes")
    try:
        return (await read_exactly(reader, size)).decode("ascii")
    except UnicodeError:
        raise ProtocolError("a message that is not JSON") from None


async def receive(reader: Reader, limit: int = SMALL_MESSAGE) -> Message:
    try:
        message = json.loads(await receive_text(reader, limit))
    except (ValueError, RecursionError):
        raise ProtocolError("a message that is not JSON") from None
    if not isinstance(message, dict):
        raise ProtocolError("a message that is not an object")
    return message


def field[T](message: Message, name: str, kind: type[T]) -> T:
    value = message.get(name)
    if type(value) is not kind:
        raise ProtocolError(f"a message with no valid {name}")
    return value


async def chunks(reader: Reader, size: int) -> AsyncIterator[bytes]:
    """Exactly `size` bytes, as they arrive."""
    while size:
        data = await reader.read(min(size, MAX_FRAME))
        if not data:
            raise ConnectionResetError("the stream ended early")
        size -= len(data)
        yield data


async def read_exactly(reader: Reader, size: int) -> bytes:
    whole = bytearray()
    async for data in chunks(reader, size):
        whole += data
    return bytes(whole)


async def copy(reader: Reader, writer: Writer) -> None:
    """Pass everything on, the end included."""
    while data := await reader.read(MAX_FRAME):
        writer.write(data)
        await writer.drain()
    with suppress(OSError):
        writer.write_eof()
