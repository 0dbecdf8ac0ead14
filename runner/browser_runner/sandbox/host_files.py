"""The host's side of `--in` and `--out`: which files go in, and saving those that come out."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from browser_runner.errors import InputError
from browser_runner.sandbox.forms import JAVASCRIPT_SUFFIXES
from browser_runner.terminal import one_line, say
from browser_runner_guest.protocol.names import MAX_NAME, numbered_names
from browser_runner_proxy.interfaces import Problem

MAX_FILES = 10_000
MAX_BYTES = 4 * 1024**3
MAX_DEPTH = 32
LIMITS = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"


@dataclass(frozen=True, slots=True)
class Input:
    path: Path
    name: str
    is_module: bool = False  # It goes beside the job, not in in/.


def collect_inputs(paths: Iterable[Path], secret: Iterable[Path] = ()) -> list[Input]:
    """A file or a folder goes in under its own name. Raises InputError, so call it before anything is started."""
    inputs: dict[str, Input] = {}
    total = 0
    kept_out = [path.stat() for path in secret if os.path.isfile(path)]  # noqa: PTH113 - it never raises
    for given in paths:
        try:
            for found in _walk(given):
                if not inputs.setdefault(found.name, found).path.samefile(found.path):
                    other = inputs[found.name].path
                    raise InputError(f"--in: {other} and {found.path} would both be in/{found.name}. Rename one.")
                with found.path.open("rb") as file:
                    status = os.fstat(file.fileno())
                if any(os.path.samestat(status, one) for one in kept_out):
                    raise InputError(
                        f"--in {given}: {found.path} holds a real login or key, which the job must not see.\n"
                        "Name only the files that the job needs."
                    )
                total += status.st_size
                if len(inputs) > MAX_FILES or total > MAX_BYTES:
                    raise InputError(f"--in {given}: more than {LIMITS}. Name only what the job needs.")
        except OSError as error:
            raise InputError(f"--in {error.filename or given}: {error.strerror}.") from None
    return list(inputs.values())


def collect_modules(folder: Path, secret: Iterable[Path]) -> list[Input]:
    """The code in a job's folder. Any other file stays behind, since people keep logins and keys beside their jobs."""
    kept_out = [path.stat() for path in secret if os.path.isfile(path)]  # noqa: PTH113 - it never raises
    modules, left, total = [], [], 0
    try:
        for found in _walk(folder, option="", skip=_is_no_module):
            status, name = found.path.stat(), found.name.partition("/")[2]
            # A link goes by what it leads to.
            is_code = _is_code(found.path.resolve().relative_to(folder.resolve()))
            if not is_code or any(os.path.samestat(status, one) for one in kept_out):
                left.append(name)
                continue
            modules.append(Input(found.path, name, is_module=True))
            total += status.st_size
            if len(modules) > MAX_FILES or total > MAX_BYTES:
                raise InputError(f"{folder}: more than {LIMITS}. Give the job a folder of its own.")
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}.") from None
    if left:
        names = ", ".join(left[:3]) + (f" and {len(left) - 3:,} more" if left[3:] else "")
        say(one_line(f"runner: only the code in {folder} goes in, not {names}. Pass data with --in."))
    return modules


def _is_code(path: Path) -> bool:
    return path.suffix in (".py", *JAVASCRIPT_SUFFIXES) or path.name == "package.json" or "node_modules" in path.parts


def _is_no_module(path: Path, root: Path) -> bool:
    is_playwright = path.parent.name == "node_modules" and path.name in ("playwright", "playwright-core")
    is_python_cache = path.name == "__pycache__" or (path / "pyvenv.cfg").exists()
    return path.name.startswith(".") or is_playwright or is_python_cache or path in (root / "in", root / "out")


def _walk(given: Path, option: str = "--in ", skip: Callable[[Path, Path], bool] = lambda *_: False) -> Iterator[Input]:
    def fail(error: OSError) -> None:
        raise error

    name = Path(os.path.abspath(given)).name  # noqa: PTH100 - a link keeps its own name
    if stat.S_ISREG(given.stat().st_mode):
        yield Input(given, name)
        return
    if not given.is_dir():
        raise InputError(f"--in {given}: this is neither a file nor a folder. Save it to a file first.")
    root = given.resolve()
    for folder, folders, names in root.walk(on_error=fail):
        folders[:] = (name for name in folders if not skip(folder / name, root))
        for path in (folder / name for name in sorted(names) if not skip(folder / name, root)):
            # A link must not hand the job a file that the operator never named.
            if not path.resolve().is_relative_to(root):
                raise InputError(
                    f"{option}{given}: {path} is a link out of the folder. Remove it, or copy the file in."
                )
            if path.is_file():
                yield Input(path, Path(name, path.relative_to(root)).as_posix())


def why_unsafe(name: str) -> str | None:
    parts = name.split("/")
    if any(part in ("", ".", "..") for part in parts) or "\\" in name:
        return "its name is not a plain path"
    if one_line(name) != name:
        return "its name has control characters, or is not UTF-8"
    if len(parts) > MAX_DEPTH or any(len(part.encode()) > MAX_NAME for part in parts):
        return "its path is too deep or too long"
    return None


def why_reserved(out: Path, name: str, reserved: Sequence[Path], *, replace: bool) -> str | None:
    """Why this file would change one of the runner's own, or None.

    With `--out .`, a job could otherwise rewrite its own policy for the next run, or this run's audit log.

    A reserved `FOLDER/*.py` stands for every file of that suffix below the folder.
    """
    parts, target = name.split("/"), out.resolve() / name
    for path in reserved:
        if path.stem == "*" and target.suffix.lower() == path.suffix and target.is_relative_to(path.parent):
            return f"a session's credentials command could import it from {path.parent}"
        if replace and target == Path(os.path.realpath(path)):
            return f"it would change {path}, which the runner itself uses"
    # A file that replaces nothing can do harm only by the folder that it lands in.
    for place in (out.joinpath(*parts[:depth]) for depth in range(1, len(parts) + replace)):
        for path in reserved:
            with suppress(OSError):
                if place.samefile(path):
                    return f"it would change {path}, which the runner itself uses"
    return None


def not_copied(name: str, why: str) -> Problem:
    return Problem("file_not_copied", f"out/{one_line(name[:200])} was not copied: {why}", outcome="incomplete")


class NotSaved(Exception):
    """Why a file cannot be put in --out."""


@dataclass(slots=True)
class Saved:
    """A file that is being written to --out. Once it is, `name` is where it went, and `problem` what to say of that."""

    file: IO[bytes]
    name: str
    problem: Problem | None = None


@contextmanager
def saving(out: Path, name: str, *, executable: bool, replace: bool) -> Iterator[Saved]:
    """Write a private file, which appears whole or not at all, and never through a link.

    Unless `replace`, a different file of its name is left alone, and this one gets a number.
    """
    *folders, base = name.split("/")
    draft = f".{os.urandom(8).hex()}.part"
    try:
        with _open_folder(out, folders) as folder:
            try:
                with os.fdopen(_create(folder, draft, 0o700 if executable else 0o600), "wb") as file:
                    yield (saved := Saved(file, name))
                if not replace:
                    saved.name = "/".join([*folders, base := _claim_name(folder, draft, base)])
                if saved.name != name:
                    message = f"{out / name} was already there, so the new file is {out / saved.name}"
                    saved.problem = Problem("file_renamed", message)
                elif replace and _exists(folder, base) and not _is_copy(folder, draft, base):
                    saved.problem = Problem("file_replaced", f"the job's file replaced {out / name}")
                os.replace(draft, base, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
    except IsADirectoryError:
        raise NotSaved("--out has a folder of that name") from None
    except ConnectionError:
        raise
    except OSError as error:
        raise NotSaved(f"it could not be written to {out}: {error.strerror}") from None


def _create(folder: int, name: str, mode: int) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)


def _claim_name(folder: int, draft: str, wanted: str) -> str:
    """The first name that is free or has the draft's content. An empty file takes it, so that no other run can."""
    for name in numbered_names(wanted):
        try:
            os.close(_create(folder, name, 0o600))
        except FileExistsError:
            if not _is_copy(folder, draft, name):
                continue
        break
    return name


def _exists(folder: int, name: str) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder)


def _is_copy(folder: int, draft: str, name: str) -> bool:
    """Whether `name` is a regular file with the same bytes as `draft`."""

    def digest(name: str) -> bytes:
        with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    try:
        status, size = os.lstat(name, dir_fd=folder), os.lstat(draft, dir_fd=folder).st_size
        return stat.S_ISREG(status.st_mode) and status.st_size == size and digest(name) == digest(draft)
    except OSError:
        return False


@contextmanager
def _open_folder(out: Path, parts: Sequence[str]) -> Iterator[int]:
    """Descend one name at a time, following no link."""
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(out, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=folder)
            if not stat.S_ISDIR(os.lstat(part, dir_fd=folder).st_mode):
                raise NotSaved(f"in --out, {part} is a link or a file, not a folder")
            parent, folder = folder, os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)
