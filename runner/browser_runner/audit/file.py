"""The file of `--audit`. Each line is one appending write, so several runs can share it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from browser_runner.audit.chain import MAX_LINE_BYTES
from browser_runner.errors import InputError, RunnerError


class AuditFile:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._failure: str | None = None

    def write(self, line: str) -> None:
        # After a failure nothing more is written: the file stays unfinished, where a gap would read as altered.
        if self._failure is None:
            data = f"{line}\n".encode()
            try:
                if os.write(self._descriptor, data) < len(data):
                    self._failure = "the disk is full"
            except OSError as error:
                self._failure = error.strerror
        if self._failure is not None:
            raise RunnerError(f"Cannot write the audit log {self._path}: {self._failure}.")


@contextmanager
def open_file(path: Path) -> Iterator[AuditFile]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        mid_line = path.is_file() and _log_ends_mid_line(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"--audit {path}: {error.strerror}. Name a file that you can write to.") from None
    try:
        file = AuditFile(path, descriptor)
        if mid_line:
            file.write("")
        yield file
    finally:
        os.close(descriptor)


def _log_ends_mid_line(path: Path) -> bool:
    """Raises if it is no log: a slip such as `--audit job.py` must not append to the job."""
    with path.open("rb") as file:
        if not (start := file.read(MAX_LINE_BYTES).strip()):
            return False
        if b'"run_id"' not in start.splitlines()[0]:
            raise InputError(f"--audit {path}: that file exists and is not an audit log. Name a new file.")
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
