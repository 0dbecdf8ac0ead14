"""Root's own copy of the program, so that the service runs no code that a person's account can write."""

import os
import re
import shutil
import stat
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

from browser_runner.errors import InputError, RunnerError
from browser_runner.installation import layout
from browser_runner.installation.accounts import Account, run, writable_place
from browser_runner.settings import APP_NAME

PYTHON = layout.PROGRAM / "bin/python"
_VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"
_PACKAGES = layout.PROGRAM / "lib" / _VERSION / "site-packages"
_OWN_PACKAGES = ("browser_runner", "browser_runner_proxy", "browser_runner_guest")
# With -I, Python heeds no PYTHON* variable, no user's packages and no current folder.
_LAUNCHER = f"""#!{PYTHON} -I
from browser_runner.cli import main

if __name__ == "__main__":
    main()
"""
# Imports what the service does, which also leaves the bytecode that its account could not write. OpenSSL reads
# its configuration, which can name a library to load, from beside its CAs.
_REHEARSAL = """
import sys, browser_runner.service.server, browser_runner.service.worker.process, browser_runner.cli.served
import browser_runner.installation.steps, ssl
print(*sys.path, *(getattr(module, "__file__", None) or "" for module in list(sys.modules.values())), sep="\\n")
print(ssl.get_default_verify_paths().openssl_cafile)
"""
# The dynamic loader then names each library that it loads, and with glibc each folder where it looked for one.
_LOADER_TRACE = {"LD_DEBUG": "libs", "DYLD_PRINT_LIBRARIES": "1"}


def copy_program(people: Sequence[Account]) -> None:
    """Replace the copy with the running program. If that fails, an earlier copy stays."""
    earlier = layout.PROGRAM.with_suffix(".old")
    shutil.rmtree(earlier, ignore_errors=True)
    if layout.PROGRAM.exists():
        layout.PROGRAM.rename(earlier)
    try:
        # Closed until all that is in it has root's modes.
        layout.PROGRAM.mkdir(0o700, parents=True)
        _copy_python(people)
        for source in _package_files():
            _copy(source, _PACKAGES / source.name)
        layout.LAUNCHER.write_text(_LAUNCHER)
        layout.LAUNCHER.chmod(0o755)
        _make_read_only()
        _check_what_it_loads(people)
    except BaseException:
        shutil.rmtree(layout.PROGRAM, ignore_errors=True)
        if earlier.exists():
            earlier.rename(layout.PROGRAM)
        raise
    shutil.rmtree(earlier, ignore_errors=True)


def _copy_python(people: Sequence[Account]) -> None:
    """A Python of the system's is used where it is, and gets its updates. One in a person's reach is copied."""
    prefix, executable = Path(sys.base_prefix).resolve(), Path(sys.executable).resolve()
    if not executable.is_relative_to(prefix):  # An environment may have a copy in place of a link.
        executable = prefix / "bin" / _VERSION
    library = Path(sysconfig.get_path("stdlib")).resolve()
    is_public = all(folder.stat().st_mode & stat.S_IXOTH for folder in (library, *library.parents))
    if is_public and not writable_place(executable, people) and not writable_place(library / "os.py", people):
        run(executable, "-I", "-m", "venv", "--without-pip", layout.PROGRAM)
        return
    _copy(executable, PYTHON)
    _copy(library, _PACKAGES.parent, "site-packages", "test", "idlelib", "*.opt-?.pyc", "*.a")
    for shared in (*prefix.glob("lib/*.so*"), *prefix.glob("lib/*.dylib")):
        if shared.is_file():
            _copy(shared, layout.PROGRAM / "lib" / shared.name)
    if not layout.IS_MACOS:
        for binary in (PYTHON, *layout.PROGRAM.glob("lib/libpython*"), *_PACKAGES.parent.glob("lib-dynload/*.so")):
            _repoint(binary, Path(sys.base_prefix, "lib"), layout.PROGRAM / "lib")


def _repoint(binary: Path, old: Path, new: Path) -> None:
    """Change the folder in which a binary looks for libraries. A Python built by pyenv has its own compiled in."""
    before, after = (os.fsencode(path) + b"\0" for path in (old, new))
    if len(after) <= len(before) and before in (content := binary.read_bytes()):
        binary.write_bytes(content.replace(before, after.ljust(len(before), b"\0")))


def _package_files() -> set[Path]:
    """The top-level files and folders of this package and of all that it needs, and no others."""
    found = {Path(spec.origin).parent for name in _OWN_PACKAGES if (spec := find_spec(name)) and spec.origin}
    own = metadata.distribution(APP_NAME)
    for distribution in _with_dependencies(own, own.metadata.get_all("Provides-Extra") or (), set()):
        tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        # A .pth file adds folders to the path, such as a person's checkout.
        found |= {Path(str(distribution.locate_file(top))) for top in tops if not top.endswith(".pth")}
    return {path for path in found if path.exists()}


def _with_dependencies(
    distribution: metadata.Distribution, extras: Sequence[str], seen: set[str]
) -> Iterator[metadata.Distribution]:
    yield distribution
    for wanted in map(Requirement, distribution.requires or ()):
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and (key := f"{wanted.name}{sorted(wanted.extras)}") not in seen:
            seen.add(key)
            for installed in list(metadata.distributions(name=wanted.name))[:1]:
                yield from _with_dependencies(installed, list(wanted.extras), seen)


def _copy(source: Path, target: Path, *left_out: str) -> None:
    """Links are followed, so that none leads back to a person's files."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if source.is_dir():
            ignore = shutil.ignore_patterns(*left_out)
            shutil.copytree(
                source,
                target,
                ignore=ignore,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
                copy_function=_copy_file,
            )
        else:
            _copy_file(source, target)
    except OSError as error:
        raise RunnerError(
            f"{source} could not be copied to {layout.PROGRAM}: {error.strerror or 'see the disk'}."
        ) from None


def _copy_file(source: str | Path, target: str | Path) -> None:
    """With its time, which its bytecode records, and without its access control list."""
    shutil.copy(source, target)
    status = Path(source).stat()
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _make_read_only() -> None:
    for folder, _, names in layout.PROGRAM.walk(top_down=False):
        for file in (folder / name for name in names):
            if not file.is_symlink():
                file.chmod(0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644)
        folder.chmod(0o755)


def _check_what_it_loads(people: Sequence[Account]) -> None:
    trace = run(PYTHON, "-I", "-c", _REHEARSAL, env=_LOADER_TRACE, with_stderr=True)
    paths = {
        Path(os.path.normpath(text))
        for text in re.findall(r"(?:^|(?<=[\s=:]))/[^\t\n:]*?(?=:|\t| \[| \(|$)", trace, re.M)
    }
    for path in sorted(path for path in paths if not path.is_relative_to(layout.PROGRAM)):
        if place := writable_place(path, people):
            raise InputError(
                f"A copy of this Python would still use {path}, and {place} is not root's alone.\n"
                f"Install {APP_NAME} with the system's Python, or by `uv tool install --managed-python`."
            )
