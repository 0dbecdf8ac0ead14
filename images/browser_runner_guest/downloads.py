"""Downloads land in /job/out, under the names that their sites suggest."""

import asyncio
import filecmp
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

from browser_runner_guest import layout

_STALL_LIMIT = 10.0


def publish(source: Path, suggested: str) -> None:
    """A second file of the same name gets a number, unless it is the same file."""
    name = Path(Path(suggested).name.lstrip(".") or "download")
    for count in itertools.count():
        target = Path(layout.OUTPUTS, f"{name.stem} ({count}){name.suffix}" if count else name)
        if not os.path.lexists(target):
            try:
                target.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, target)
            return
        if target.is_file() and filecmp.cmp(source, target, shallow=False):
            return


class Downloads:
    """Follows those of the signed-in browser, whichever client started them."""

    def __init__(self) -> None:
        self._under_way: dict[str, str] = {}
        self._progress = asyncio.Event()

    def begin(self, guid: str, suggested: str) -> None:
        self._under_way[guid] = suggested

    def progress(self, guid: str, state: str, path: str | None) -> None:
        self._progress.set()
        if state == "completed" and guid in self._under_way:
            with suppress(OSError):
                publish(Path(path or f"{layout.DOWNLOADS}/{guid}"), self._under_way[guid])
                del self._under_way[guid]
        elif state == "canceled":
            self._under_way.pop(guid, None)

    async def finish(self) -> list[str]:
        """Wait for downloads that are still moving. Returns the names of those that did not arrive."""
        with suppress(TimeoutError):
            while self._under_way:
                self._progress.clear()
                await asyncio.wait_for(self._progress.wait(), _STALL_LIMIT)
        return list(self._under_way.values())
