"""Folders that only their owner can enter."""

from contextlib import suppress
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
