"""What the sandbox image is made of, and its name, which is a hash of that."""

import hashlib
from functools import cache
from pathlib import Path

from playwright._repo_version import version as playwright_version

import browser_runner_guest

GUEST = Path(browser_runner_guest.__file__).parent
PLAYWRIGHT = playwright_version
SECCOMP = GUEST / "seccomp.json"


def inputs() -> list[Path]:
    return sorted(path for path in GUEST.iterdir() if path.suffix in (".py", ".js", ".sh") or path.name == "Dockerfile")


@cache
def image_name() -> str:
    digest = hashlib.sha256(PLAYWRIGHT.encode())
    for path in inputs():
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"browser-runner:{digest.hexdigest()[:12]}"
