"""Downloads land in /job/out, under the names that their sites suggest."""

import asyncio
import filecmp
import itertools
import shutil
from contextlib import suppress
from pathlib import Path

from browser_runner_guest.protocol import layout

STALL_LIMIT = 10.0


def publish(source: Path, suggested: str) -> None:
    """A second file of the same name gets a number, unless it is the same file."""
    name = Path(Path(suggested).name.lstrip(".") or "download")
    for count in itertools.count():
        target = Path(layout.OUTPUTS, f"{name.stem} ({count}){name.suffix}" if count else name)
        try:
            target.hardlink_to(source)
        except FileExistsError:
            if not (target.is_file() and (target.samefile(source) or filecmp.cmp(source, target, shallow=False))):
                continue
        except OSError:  # Another file system.
            shutil.copyfile(source, target)
        return


class Downloads:
    """Follows those of the signed-in browser, whichever client started them."""

    def __init__(self) -> None:
        self._under_way: dict[str, str] = {}
        self._received: dict[str, float] = {}
        self._failed: list[str] = []
        self._progress = asyncio.Event()

    def begin(self, guid: str, suggested: str) -> None:
        self._under_way[guid] = suggested

    def progress(self, guid: str, state: str, received: float, path: str | None) -> None:
        # Chromium also reports on a download that is standing still.
        if state != "inProgress" or received != self._received.get(guid):
            self._progress.set()
        self._received[guid] = received
        if state == "completed" and guid in self._under_way:
            with suppress(OSError):
                publish(Path(path or f"{layout.DOWNLOADS}/{guid}"), self._under_way[guid])
                del self._under_way[guid]
        elif state == "canceled" and guid in self._under_way:
            self._failed.append(self._under_way.pop(guid))

    async def finish(self) -> None:
        """Wait for downloads that are still moving."""
        with suppress(TimeoutError):
            while self._under_way:
                self._progress.clear()
                await asyncio.wait_for(self._progress.wait(), STALL_LIMIT)

    def unfinished(self) -> list[str]:
        return [*self._failed, *self._under_way.values()]
