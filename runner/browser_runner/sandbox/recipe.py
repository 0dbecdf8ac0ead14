"""What the sandbox image is made of, and its name, which is a hash of that."""

import hashlib
import importlib.metadata
from functools import cache
from pathlib import Path

import browser_runner_guest

GUEST = Path(browser_runner_guest.__file__).parent
PLAYWRIGHT = importlib.metadata.version("playwright")
SECCOMP = GUEST / "seccomp.json"


def inputs() -> dict[str, bytes]:
    """The guest's files, by their paths inside its package."""
    paths = (path for path in GUEST.rglob("*") if path.suffix in (".py", ".js", ".sh") or path.name == "Dockerfile")
    return {path.relative_to(GUEST).as_posix(): path.read_bytes() for path in sorted(paths)}


@cache
def image_name() -> str:
    digest = hashlib.sha256(PLAYWRIGHT.encode())
    for name, content in inputs().items():
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return f"browser-runner:{digest.hexdigest()[:12]}"
