"""The places that `--out`, `--audit` and `--result` name."""

import json
import os
from pathlib import Path

from browser_runner.errors import InputError, RunnerError


def check_outputs(out: Path | None, audit: Path | None, result: Path | None) -> None:
    """A run's results must not be lost to a path that turns out to be unwritable once the work is done."""
    for option, path in (("--out", out), ("--audit", audit), ("--result", result)):
        if path is None:
            continue
        wants_folder = option == "--out"
        nearest = next(each for each in (path.absolute(), *path.absolute().parents) if os.path.exists(each))  # noqa: PTH110
        if nearest.is_dir() != (wants_folder or nearest != path.absolute()):
            kind = "folder" if nearest.is_dir() else "file"
            raise InputError(f"{option} {path}: {nearest} is a {kind}. Name a {'folder' if wants_folder else 'file'}.")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{option} {path}: you may not write to {nearest}. Name another place.")


def write_result(path: Path, content: dict[str, object]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if path.is_file() and not path.is_symlink():  # Not /dev/stdout.
                path.chmod(0o600)
            print(json.dumps(content), file=file)
    except OSError as error:
        raise RunnerError(f"--result {path}: {error.strerror}.") from None
