"""Where an installed service keeps things. Every command reads this, so it must be quick to import."""

import os
import pwd
import sys
from contextlib import suppress
from pathlib import Path

IS_MACOS = sys.platform == "darwin"
ACCOUNT = "_browser-runner" if IS_MACOS else "browser-runner"

# Root's, and read-only for everyone else: a copy of Python and of this package.
PROGRAM = Path("/opt/browser-runner")
LAUNCHER = PROGRAM / "bin/runner"
LINK = Path("/usr/local/bin/runner")

CONFIG = Path("/etc/browser-runner")
POLICIES = CONFIG / "policies"
ENVIRONMENT = CONFIG / "environment"
# The path of the socket of the service's engine, for the check that a person cannot reach it.
ENGINE = CONFIG / "engine"
# For each person, a file that only they can read, with the service's URL and its client token.
CLIENTS = CONFIG / "clients"
SUDO_RULE = Path("/etc/sudoers.d/browser-runner")

# The service account's home.
DATA = Path("/var/db/browser-runner" if IS_MACOS else "/var/lib/browser-runner")
STATE = DATA / "state"
KEY = DATA / "key"


def own_name() -> str | None:
    """The name of this process's account, whatever its environment claims."""
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return None


def is_linked() -> bool:
    return LINK.is_symlink() and LINK.readlink() == LAUNCHER


def sudo_runner() -> str:
    """How to run root's own copy. Any other `runner` on the path may be one that an agent can change."""
    return "sudo runner" if is_linked() else f"sudo {LAUNCHER}"


def is_installed_copy() -> bool:
    return Path(sys.prefix) == PROGRAM


def is_the_service() -> bool:
    """Whether this process is the installed program under the service's account."""
    return is_installed_copy() and own_name() == ACCOUNT


def is_the_operator() -> bool:
    """Whether root runs this for the installed service: with its copy of the program, or by a client's sudo."""
    if os.getuid() != 0:
        return False
    person = os.environ.get("SUDO_USER")
    return is_installed_copy() or bool(person and (CLIENTS / person).is_file())
