"""Whose a sandbox is: the marks by which it is found and swept, and the uid that it runs as."""

import os
import pwd
import secrets
from collections.abc import Mapping

from browser_runner.errors import RunnerError
from browser_runner.store.processes import is_gone, pid_space

RUN_LABEL = "browser-runner.run"
OWNER_LABEL = "browser-runner.owner"

# Above every range that Linux systems give to accounts and to containers, and below 2**31.
UIDS = range(0x7000_0000, 0x7FFE_0000)
NAME_TRIES = 50


def pick_uid(uids: range) -> int:
    """Pick a random uid that no account here has. The sandbox's name keeps it apart from other live runs."""
    for _ in range(NAME_TRIES):
        try:
            pwd.getpwuid(uid := secrets.choice(uids))
        except KeyError:
            return uid
    raise RunnerError(f"Nearly every uid from {uids[0]} to {uids[-1]} is an account's, so none is left for a sandbox.")


def this_runner() -> str:
    return f"{pid_space()} {os.getpid()}"


def owner_is_gone(marks: Mapping[str, str]) -> bool:
    """True only when that is certain, which it can be only on the owner's own machine."""
    space, _, pid = marks.get(OWNER_LABEL, "").rpartition(" ")
    return pid.isdecimal() and is_gone(space, int(pid))
