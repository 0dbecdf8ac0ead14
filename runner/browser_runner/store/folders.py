"""Folders and files that only their owner can use."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from browser_runner.errors import RunnerError


def private_folder(path: Path) -> Path:
    """Create the folder, or close an existing one to others."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        # A sticky folder such as /tmp, or a volume that root mounted, is not ours to close; its files still are.
        if status.st_mode & 0o077 and not status.st_mode & 0o1000:
            with suppress(PermissionError):
                path.chmod(0o700)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise RunnerError(f"Cannot keep state in {path}: {cause}. It must be a folder that you can write to.") from None
    return path


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Lock a folder against other processes. Unless `wait`, raises OSError if one of them has the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def create_key_file(path: Path, key: str) -> None:
    """The file appears whole, with mode 0600, or not at all. Raises FileExistsError if there is one."""
    import tempfile

    with tempfile.NamedTemporaryFile("w", dir=private_folder(path.parent)) as draft:
        print(key, file=draft, flush=True)
        os.fsync(draft.fileno())
        os.link(draft.name, path)
