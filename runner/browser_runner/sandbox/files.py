"""Files into /job/in and out of /job/out. Names, sizes and contents that come out are the job's own claims."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from browser_runner.errors import RunnerError
from browser_runner.sandbox.executables import HEAD_SIZE, why_executable
from browser_runner.sandbox.host_files import (
    LIMITS,
    MAX_BYTES,
    MAX_FILES,
    Input,
    Obstacle,
    saving,
    why_reserved,
    why_unsafe,
)
from browser_runner.terminal import one_line
from browser_runner_guest.protocol import messages
from browser_runner_guest.protocol.pipe import MAX_FRAME, ProtocolError, Stream

# Asked before an executable is written: its name, its size, and why it counts as one.
type Admit = Callable[[str, int, str], Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class Copied:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True, slots=True)
class Outputs:
    copied: list[Copied] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Name, and why.


async def send_inputs(stream: Stream, inputs: Sequence[Input]) -> list[Copied]:
    copied = []
    for one in inputs:
        digest = hashlib.sha256()
        try:
            with one.path.open("rb") as file:
                status = os.fstat(file.fileno())
                header = {"name": one.name, "size": status.st_size, "executable": bool(status.st_mode & 0o111)}
                stream.write(messages.encode(header))
                while left := status.st_size - file.tell():
                    if not (data := file.read(min(left, MAX_FRAME))):
                        raise RunnerError(f"--in {one.path}: it changed while it was being copied.")
                    digest.update(data)
                    stream.write(data)
                    await stream.drain()
        except ConnectionError:
            break  # The guest's reply says why.
        except OSError as error:
            raise RunnerError(f"--in {one.path}: {error.strerror}.") from None
        copied.append(Copied(one.name, status.st_size, digest.hexdigest()))
    stream.write(messages.encode({}))
    return copied


async def receive_outputs(
    stream: Stream, out: Path, admit: Admit | None, outputs: Outputs | None = None, reserved: Sequence[Path] = ()
) -> Outputs:
    outputs = outputs or Outputs()
    total = 0
    while header := await messages.receive(stream):
        await asyncio.sleep(0)  # One window holds thousands of small files.
        if "error" in header:
            raise RunnerError(f"The files in out/ could not be read: {one_line(str(header['error']))}")
        name = messages.field(header, "name", str)
        size = 0 if "skipped" in header else messages.field(header, "size", int)
        if size < 0 or len(name) > 4096:
            raise ProtocolError("a file with an impossible name or size")
        total += size
        if total > MAX_BYTES or len(outputs.copied) + len(outputs.skipped) >= MAX_FILES:
            raise RunnerError(f"The job left more than {LIMITS} in out/. Only the first were copied to {out}.")
        if "skipped" in header:
            outputs.skipped.append((name, str(header["skipped"])[:200]))
            continue
        head = await messages.read_exactly(stream, min(size, HEAD_SIZE))
        rest = messages.chunks(stream, size - len(head))
        has_mode_bit = header.get("executable") is True
        why = why_unsafe(name) or why_reserved(out, name, reserved)
        if not why and (kind := why_executable(name, head, has_mode_bit=has_mode_bit)):
            why = None if admit and await admit(name, size, kind) else f"{kind}, and that was not approved"
        if not why:
            try:
                digest = await _save(out, name, head, rest, mode=0o777 if has_mode_bit else 0o666)
                outputs.copied.append(Copied(name, size, digest))
            except Obstacle as obstacle:
                why = str(obstacle)
        if why:
            outputs.skipped.append((name, why))
            async for _ in rest:
                pass
    return outputs


async def _save(out: Path, name: str, head: bytes, rest: AsyncIterator[bytes], mode: int) -> str:
    digest = hashlib.sha256(head)
    with saving(out, name, mode) as file:
        file.write(head)
        async for data in rest:
            digest.update(data)
            file.write(data)
    return digest.hexdigest()
