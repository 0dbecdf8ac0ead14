"""Downloads land in /job/out, under the names that their sites suggest. Those that do not are accounted for."""

import asyncio
import errno
import filecmp
import json
import shutil
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.messages import Message
from browser_runner_guest.protocol.names import numbered_names

STALL_LIMIT = 10.0
_LONGEST_URL = 2000


def _publish(source: Path, suggested: str) -> str:
    """Put a finished download in out/, and return its name there. A different file of that name is left alone."""
    for name in numbered_names(Path(suggested).name.lstrip(".") or "download"):
        target = Path(layout.OUTPUTS, name)
        try:
            target.hardlink_to(source)
        except FileExistsError:
            if not (target.is_file() and (target.samefile(source) or filecmp.cmp(source, target, shallow=False))):
                continue
        except OSError:  # Another file system.
            try:
                shutil.copyfile(source, target)
            except OSError:
                target.unlink(missing_ok=True)
                raise
        break
    return name


def notify(guid: str, state: str, **details: str) -> None:
    """Tell the guest, from a job's process, that a download has "begun", "finished" or "failed", or is "unwanted".

    Returns once the guest has acted on it.
    """
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(layout.DOWNLOAD_NOTICES)
        sock.sendall(json.dumps({"guid": guid, "state": state, **details}).encode())
        sock.shutdown(socket.SHUT_WR)
        sock.recv(1)


@dataclass(slots=True)
class _Download:
    name: str
    url: str
    received: float = 0
    declared_size: float | None = None
    is_stalled: bool = False
    failure: str | None = None


class Downloads:
    """Follows the signed-in browser's downloads by its events, and those of a job's own browsers by `notify`."""

    def __init__(self) -> None:
        self.site_names: set[str] = set()  # The file names that sites chose.
        self._missing: dict[str, _Download] = {}
        self._known: set[str] = set()
        self._watched: set[str] = set()  # Under way in the signed-in browser.
        self._progress = asyncio.Event()

    async def listen(self) -> None:
        await asyncio.start_unix_server(self._on_notice, layout.DOWNLOAD_NOTICES)

    async def _on_notice(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            match json.loads(await reader.read()):
                case {"guid": guid, "state": "begun", "name": name, "url": url}:
                    self._begin(guid, name, url)
                case {"guid": guid, "state": "finished", "path": path}:
                    self._keep(guid, Path(path))
                case {"guid": guid, "state": "failed"}:
                    self._fail(guid, size=0)
                case {"guid": guid, "state": "unwanted"}:
                    self._missing.pop(guid, None)

    def on_begin(self, event: Message) -> None:
        self._begin(event["guid"], event["suggestedFilename"], event["url"])
        self._watched.add(event["guid"])

    def on_progress(self, event: Message) -> None:
        guid, state, received = event["guid"], event["state"], event["receivedBytes"]
        download = self._missing.get(guid)
        if download and event["totalBytes"]:
            download.declared_size = event["totalBytes"]
        if state != "inProgress":
            self._watched.discard(guid)
        # Chromium also reports on a download that is standing still.
        elif download is None or received == download.received:
            return
        self._progress.set()
        if download is None:
            return
        download.is_stalled &= state != "inProgress"
        download.received = max(download.received, received)
        if state == "canceled":
            self._fail(guid, size=max(download.received, event["totalBytes"]))
        elif state == "completed":
            self._keep(guid, Path(event.get("filePath") or f"{layout.DOWNLOADS}/{guid}"))

    async def finish(self) -> None:
        """Wait for downloads that are still moving."""
        with suppress(TimeoutError):
            while self._watched:
                self._progress.clear()
                await asyncio.wait_for(self._progress.wait(), STALL_LIMIT)
        for download in self._missing.values():
            download.is_stalled = download.failure is None

    def take_lost(self, *, final: bool) -> list[Message]:
        """Those that have failed since the last call, and if `final`, those that are still under way."""
        lost = {guid: one for guid, one in self._missing.items() if one.failure or final}
        self._missing = {guid: one for guid, one in self._missing.items() if guid not in lost}
        return [{"name": one.name, "lost": one.failure or "unfinished", "url": one.url} for one in lost.values()]

    def _begin(self, guid: str, name: str, url: str) -> None:
        # A script that connects to the signed-in browser sees the same downloads as the guest.
        if guid not in self._known:
            self._known.add(guid)
            self._missing[guid] = _Download(name, url[:_LONGEST_URL])
            self.site_names.add(name)

    def _keep(self, guid: str, file: Path) -> None:
        if download := self._missing.get(guid):
            try:
                size = file.stat().st_size
                self.site_names.add(_publish(file, download.name))
                del self._missing[guid]
                self._forget_failed_tries(download, size)
            except OSError as error:
                download.failure = "no_room" if error.errno == errno.ENOSPC else "failed"

    def _forget_failed_tries(self, kept: _Download, size: int) -> None:
        """The size must match too: one URL, such as /export, can give many different files under one name."""
        for guid, other in list(self._missing.items()):
            if other.failure and (other.url, other.name, other.declared_size) == (kept.url, kept.name, size):
                del self._missing[guid]

    def _fail(self, guid: str, size: float) -> None:
        """Chromium gives no reason. If what is free would not hold the download, that is one."""
        download = self._missing.get(guid)
        if download and download.is_stalled:  # It was the end of the run that broke it off.
            download.failure = "unfinished"
        elif download and download.failure != "no_room":
            download.failure = "no_room" if shutil.disk_usage(layout.JOB).free <= size else "failed"
