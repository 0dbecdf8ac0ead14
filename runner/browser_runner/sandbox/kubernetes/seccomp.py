"""The seccomp profile as a file on each node, which is the only way in which a Pod can be given one."""

import hashlib
from functools import cache
from pathlib import Path

from browser_runner.errors import InputError
from browser_runner.sandbox.recipe import SECCOMP


@cache
def profile_name() -> str:
    """Named by its content, so that runners of two versions can share a node and neither gets the other's."""
    return f"browser-runner/{hashlib.sha256(SECCOMP.read_bytes()).hexdigest()[:12]}.json"


def install_profile(folder: Path) -> Path:
    """`folder` is the kubelet's for profiles. A Pod that starts meanwhile finds the whole file or none."""
    path = folder / profile_name()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_bytes(SECCOMP.read_bytes())
        draft.chmod(0o644)
        return draft.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Name a folder that you can write to.") from None
