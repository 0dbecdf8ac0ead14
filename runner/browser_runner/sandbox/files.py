"""Files into /job/in and out of /job/out. Names, sizes and contents that come out are the job's own claims."""

import hashlib
import os
import secrets
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox.executables import HEAD_SIZE, why_executable
from browser_runner.terminal import one_line
from browser_runner_guest import messages
from browser_runner_guest.pipe import MAX_FRAME, ProtocolError, Stream

MAX_FILES = 10_000
MAX_BYTES = 4 * 1024**3
MAX_DEPTH = 32

# Asked before an executable is written: its name, its size, and why it counts as one.
type Admit = Callable[[str, int, str], Awaitable[bool]]


@dataclass(frozen=True, slots=True)
class Input:
    path: Path
    name: str


@dataclass(frozen=True, slots=True)
class Copied:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True, slots=True)
class Outputs:
    copied: list[Copied] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Name, and why.


def collect_inputs(paths: Iterable[Path]) -> list[Input]:
    """A file or a folder goes in under its own name. Raises InputError, so call it before anything is started."""
    inputs: dict[str, Input] = {}
    total = 0
    for given in paths:
        try:
            for found in _walk(given):
                if not inputs.setdefault(found.name, found).path.samefile(found.path):
                    other = inputs[found.name].path
                    raise InputError(f"--in: {other} and {found.path} would both be in/{found.name}. Rename one.")
                with found.path.open("rb") as file:
                    total += os.fstat(file.fileno()).st_size
                if len(inputs) > MAX_FILES or total > MAX_BYTES:
                    raise InputError(f"--in {given}: more than {_LIMITS}. Name only what the job needs.")
        except OSError as error:
            raise InputError(f"--in {error.filename or given}: {error.strerror}.") from None
    return list(inputs.values())


_LIMITS = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"


def _walk(given: Path) -> Iterator[Input]:
    def fail(error: OSError) -> None:
        raise error

    name = Path(os.path.abspath(given)).name  # noqa: PTH100 - a link keeps its own name
    if stat.S_ISREG(given.stat().st_mode):
        yield Input(given, name)
        return
    if not given.is_dir():
        raise InputError(f"--in {given}: this is neither a file nor a folder. Save it to a file first.")
    root = given.resolve()
    for folder, _, names in root.walk(on_error=fail):
        for path in (folder / name for name in sorted(names)):
            # A link must not hand the job a file that the operator never named.
            if not path.resolve().is_relative_to(root):
                raise InputError(f"--in {given}: {path} is a link out of the folder. Remove it, or copy the file in.")
            if path.is_file():
                yield Input(path, Path(name, path.relative_to(root)).as_posix())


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


async def receive_outputs(stream: Stream, out: Path, admit: Admit | None) -> Outputs:
    outputs = Outputs()
    total = 0
    while header := await messages.receive(stream):
        if "error" in header:
            raise RunnerError(f"The files in out/ could not be read: {one_line(str(header['error']))}")
        name = messages.field(header, "name", str)
        size = 0 if "skipped" in header else messages.field(header, "size", int)
        if size < 0 or len(name) > 4096:
            raise ProtocolError("a file with an impossible name or size")
        total += size
        if total > MAX_BYTES or len(outputs.copied) + len(outputs.skipped) >= MAX_FILES:
            raise RunnerError(f"The job left more than {_LIMITS} in out/. Only the first were copied to {out}.")
        if "skipped" in header:
            outputs.skipped.append((name, str(header["skipped"])[:200]))
            continue
        head = await messages.read_exactly(stream, min(size, HEAD_SIZE))
        rest = messages.chunks(stream, size - len(head))
        has_mode_bit = header.get("executable") is True
        if not (why := _why_unsafe(name)) and (kind := why_executable(name, head, has_mode_bit=has_mode_bit)):
            why = None if admit and await admit(name, size, kind) else f"{kind}, and that was not approved"
        if not why:
            try:
                digest = await _save(out, name, head, rest, mode=0o777 if has_mode_bit else 0o666)
                outputs.copied.append(Copied(name, size, digest))
            except _Obstacle as obstacle:
                why = str(obstacle)
        if why:
            outputs.skipped.append((name, why))
            async for _ in rest:
                pass
    return outputs


def _why_unsafe(name: str) -> str | None:
    parts = name.split("/")
    if any(part in ("", ".", "..") for part in parts) or "\\" in name:
        return "its name is not a plain path"
    if one_line(name) != name:
        return "its name has control characters, or is not UTF-8"
    if len(parts) > MAX_DEPTH or any(len(part.encode()) > 255 for part in parts):
        return "its path is too deep or too long"
    return None


class _Obstacle(Exception):
    """Something that is already in --out stands in this file's way."""


async def _save(out: Path, name: str, head: bytes, rest: AsyncIterator[bytes], mode: int) -> str:
    """A file appears whole or not at all. Renaming replaces a link that has its name, and never writes through it."""
    *folders, base = name.split("/")
    digest = hashlib.sha256(head)
    draft = f".{secrets.token_hex(8)}.part"
    try:
        with _open_folder(out, folders) as folder:
            try:
                with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
                    file.write(head)
                    async for data in rest:
                        digest.update(data)
                        file.write(data)
                os.replace(draft, base, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
    except IsADirectoryError:
        raise _Obstacle("--out has a folder of that name") from None
    except ConnectionError:
        raise
    except OSError as error:
        raise RunnerError(f"--out {out}: {name} could not be written: {error.strerror}.") from None
    return digest.hexdigest()


@contextmanager
def _open_folder(out: Path, parts: Sequence[str]) -> Iterator[int]:
    """Descend one name at a time, following no link."""
    out.mkdir(parents=True, exist_ok=True)
    folder = os.open(out, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            if not stat.S_ISDIR(os.lstat(part, dir_fd=folder).st_mode):
                raise _Obstacle(f"in --out, {part} is a link or a file, not a folder")
            parent, folder = folder, os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)
