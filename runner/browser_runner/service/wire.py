"""What passes between the service and a worker. They share a multiplexed pipe, like a run and its sandbox."""

import base64
import json
import pickle
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from browser_runner.errors import RunnerError
from browser_runner.run.cdp import MAX_MESSAGE
from browser_runner.run.result import Result
from browser_runner_guest.protocol.messages import Message, read_exactly
from browser_runner_guest.protocol.pipe import Stream

# A run's result is a sealed record in the store, so that any replica can answer for it.
RESULT_RECORD = "service result"

HEARTBEAT_INTERVAL = 5.0
MCP_REQUESTS = 16
PIECE = 128 * 1024


def error_message(error: RunnerError) -> Message:
    return {"error": str(error), "exit_code": error.exit_code}


def pack(value: object) -> str:
    """An object of ours as text, for a worker. Only the service writes to that pipe, and nothing goes back this way."""
    return base64.b64encode(pickle.dumps(value)).decode()


def unpack(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def result_message(result: Result) -> Message:
    """A result as the API gives it and the store keeps it, but for `value`, which stays JSON text."""
    return {name: getattr(result, name) for name in ("run_id", "outcome", "exit_code", "job_exit", "problem")} | {
        "named_by_sites": list(result.named_by_sites),
        "value": result.value_json,
        "files": list(result.file_names),
        "summary": result.summary or None,
        "problems": list(result.problems),
    }


def to_json(fields: Mapping[str, object]) -> bytes:
    """A job's `value` is JSON text that its worker has checked. Parsing it here could stall every run."""
    text = json.dumps({name: field for name, field in fields.items() if name != "value"})
    return (f'{text[:-1]}, "value": {fields["value"] or "null"}}}' if "value" in fields else text).encode()


async def in_pieces(data: bytes) -> AsyncIterator[bytes]:
    """What is written to a connection is copied, and a reader that stalls makes us keep the copy."""
    for start in range(0, len(data), PIECE):
        yield data[start : start + PIECE]


class TextChannel:
    """Text messages on a stream, each after its length."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def send(self, message: str) -> None:
        data = message.encode()
        self._stream.write(len(data).to_bytes(4) + data)
        await self._stream.drain()

    async def receive(self) -> str | None:
        with suppress(ConnectionError):
            if (size := int.from_bytes(await read_exactly(self._stream, 4))) <= MAX_MESSAGE:
                return (await read_exactly(self._stream, size)).decode()
        return None
