"""The guest's half of copying files. Each file is a message and then its bytes; an empty message ends the list."""

import os
import re
import stat
from pathlib import Path

from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import chunks, encode, receive
from browser_runner_guest.protocol.pipe import MAX_FRAME, Stream

# The job did not choose these names either, so they too replace nothing.
_EVIDENCE = re.compile(r"failure(-item)?(-[0-9]+)?\.(png|yml)")


async def receive_inputs(stream: Stream) -> None:
    while header := await receive(stream):
        path = Path(layout.JOB if header["is_module"] else layout.INPUTS, header["name"])
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            async for data in chunks(stream, header["size"]):
                file.write(data)
        path.chmod(0o755 if header["executable"] else 0o644)


async def send_outputs(stream: Stream, site_names: set[str]) -> None:
    def skip(name: str, why: str) -> None:
        stream.write(encode({"name": name, "skipped": why}))

    def fail(error: OSError) -> None:
        skip(os.path.relpath(error.filename, layout.OUTPUTS), "it is a folder that cannot be read")

    for folder, folders, names in Path(layout.OUTPUTS).walk(on_error=fail):
        folders.sort()
        for path in (folder / name for name in sorted(names)):
            name = str(path.relative_to(layout.OUTPUTS))
            if not stat.S_ISREG(path.lstat().st_mode):
                skip(name, "it is not a regular file")
            elif not os.access(path, os.R_OK):
                skip(name, "it is not readable")
            else:
                await _send_file(
                    stream, path, name, from_site=path.name in site_names or bool(_EVIDENCE.fullmatch(name))
                )
            await stream.drain()


async def _send_file(stream: Stream, path: Path, name: str, *, from_site: bool) -> None:
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        status = os.fstat(file.fileno())
        executable = bool(status.st_mode & 0o111)
        stream.write(encode({"name": name, "size": status.st_size, "executable": executable, "from_site": from_site}))
        left = status.st_size
        while left:
            if not (data := file.read(min(left, MAX_FRAME))):
                raise ConnectionAbortedError(f"{name} shrank while it was copied")
            left -= len(data)
            stream.write(data)
            await stream.drain()
