"""Files into /job/in and out of /job/out. Names, sizes and contents that come out are the job's own claims."""

import asyncio
import hashlib
import itertools
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from browser_runner.errors import RunnerError
from browser_runner.sandbox.executables import HEAD_SIZE, why_executable
from browser_runner.sandbox.host_files import MAX_FILES, Input, NotSaved, not_copied, saving, why_reserved, why_unsafe
from browser_runner.terminal import one_line
from browser_runner_guest.protocol import messages
from browser_runner_guest.protocol.pipe import MAX_FRAME, ProtocolError, Stream
from browser_runner_proxy.interfaces import Problem

# Asked before an executable is written: its name, its size, and why it counts as one.
type Admit = Callable[[str, int, str], Awaitable[bool]]

# The guest's codes for a lost download: why, and what to do.
_LOSSES = {
    "failed": (
        "it was refused, or broken off",
        "Look for its request among the run's other problems. A job that tries again calls cancel() on the failed one.",
    ),
    "unfinished": ("it had not finished when the job ended", "Have the job wait for it, as download.path() does."),
    "no_room": ("the sandbox has room for {space} of files", "Raise RUNNER_MEMORY."),
}


@dataclass(frozen=True, slots=True)
class Copied:
    name: str
    size: int
    sha256: str
    from_site: bool = False  # A site chose its name.
    sent_as: str | None = field(default=None, compare=False)  # Its name in out/.


@dataclass(frozen=True, slots=True)
class Outputs:
    copied: list[Copied] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Name, and why.
    problems: list[Problem] = field(default_factory=list)


async def send_inputs(stream: Stream, inputs: Sequence[Input]) -> list[Copied]:
    copied = []
    for one in inputs:
        digest = hashlib.sha256()
        try:
            with one.path.open("rb") as file:
                status = os.fstat(file.fileno())
                header = {"name": one.name, "size": status.st_size, "executable": bool(status.st_mode & 0o111)}
                stream.write(messages.encode(header | {"is_module": one.is_module}))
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


class Receiver:
    """Saves what a guest sends of out/ in the folder `out`. `outputs` also tells what came before a failure.

    No more than `max_bytes` is taken, and the files of `reserved` are left alone.
    """

    def __init__(
        self, out: Path | None, max_bytes: int, admit: Admit | None = None, reserved: Sequence[Path] = ()
    ) -> None:
        self.outputs = Outputs()
        self._out = out
        self._max_bytes = max_bytes
        self._admit = admit
        self._reserved = reserved
        self._written: set[str] = set()

    async def receive(self, stream: messages.Reader) -> None:
        total, counter = 0, itertools.count(1)
        while header := await messages.receive(stream):
            await asyncio.sleep(0)  # One window holds thousands of small files.
            if "error" in header:
                raise RunnerError(f"The files in out/ could not be read: {one_line(str(header['error']))}")
            name = messages.field(header, "name", str)
            size = 0 if header.keys() & {"lost", "skipped"} else messages.field(header, "size", int)
            if size < 0 or len(name) > 4096:
                raise ProtocolError("a file with an impossible name or size")
            total += size
            is_over = total > self._max_bytes or next(counter) > MAX_FILES
            if "lost" in header and not is_over:
                self._lose(name, str(header["lost"]), str(header.get("url")))
            elif self._out is None:
                # Lost downloads come first, so nothing more need be read.
                message = f"the files in out/, such as {_shown(name)}, were dropped with the sandbox"
                self.outputs.problems.append(Problem("files_dropped", message, "Add --out DIR to keep them."))
                return
            elif is_over:
                limit = f"{MAX_FILES:,} files or {self._max_bytes >> 20:,} MiB"
                self._skip(name, f"the job left more than {limit}. The files after it were not copied either")
                return
            elif "skipped" in header:
                self._skip(name, one_line(str(header["skipped"])[:200]))
            else:
                await self._receive_file(stream, self._out, name, size, header)

    async def _receive_file(
        self, stream: messages.Reader, out: Path, name: str, size: int, header: messages.Message
    ) -> None:
        head = await messages.read_exactly(stream, min(size, HEAD_SIZE))
        rest = messages.chunks(stream, size - len(head))
        executable, from_site = header.get("executable") is True, header.get("from_site") is True
        # Some disks take A.txt and a.txt for one name.
        replace = not from_site and name.casefold() not in self._written
        try:
            if why := why_unsafe(name) or why_reserved(out, name, self._reserved, replace=replace):
                raise NotSaved(why)
            kind = why_executable(name, head, has_mode_bit=executable)
            if kind and not (self._admit and await self._admit(name, size, kind)):
                raise NotSaved(f"{kind}, and that was not approved")
            digest = hashlib.sha256(head)
            with saving(out, name, executable=executable, replace=replace) as saved:
                saved.file.write(head)
                async for data in rest:
                    digest.update(data)
                    saved.file.write(data)
        except NotSaved as obstacle:
            self._skip(name, str(obstacle))
            async for _ in rest:
                pass
            return
        self._written.add(saved.name.casefold())
        self.outputs.copied.append(Copied(saved.name, size, digest.hexdigest(), from_site, sent_as=name))
        self.outputs.problems.extend(filter(None, [saved.problem]))

    def _skip(self, name: str, why: str) -> None:
        self.outputs.skipped.append((name, why))
        self.outputs.problems.append(not_copied(name, why))

    def _lose(self, name: str, cause: str, url: str) -> None:
        why, fix = _LOSSES.get(cause, _LOSSES["failed"])
        why = why.format(space=f"{self._max_bytes >> 20:,} MiB")
        site, path = site_and_path(url)
        message = f"the download {_shown(name)} was lost: {why}"
        self.outputs.skipped.append((name, why))
        self.outputs.problems.append(Problem("download_lost", message, fix, "incomplete", site=site, path=path))


def site_and_path(url: str) -> tuple[str, str] | tuple[None, None]:
    """The site and path of a URL that the sandbox has named, without its password and its query."""
    found = re.match(r"https?://(?:[^/?#]*@)?([^/?#]{1,260})([^?#]{0,200})", url)
    return (one_line(found[1]), one_line(found[2])) if found else (None, None)


def _shown(name: str) -> str:
    return one_line(name[:200])
