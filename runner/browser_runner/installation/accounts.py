"""The service's account, and what the accounts of people can write."""

import grp
import os
import pwd
import stat
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from browser_runner.errors import InputError, RunnerError
from browser_runner.installation import layout
from browser_runner.terminal import one_line

type Account = pwd.struct_passwd

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# macOS hides accounts below 500, and takes the lower ones for itself.
_MACOS_IDS = range(499, 449, -1)


def find_account(name: str) -> Account | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def people() -> list[Account]:
    """The accounts whose commands are pointed at the service."""
    return [account for file in sorted(layout.CLIENTS.glob("*")) if (account := find_account(file.name))]


def groups_of(account: Account) -> list[int]:
    return os.getgrouplist(account.pw_name, account.pw_gid)


def writable_place(path: Path, accounts: Iterable[Account]) -> Path | None:
    """The file, link or folder by which one of these accounts could change what is at `path`, if there is one."""
    places = {real for each in (path, *path.parents) for real in (each, each.resolve(), *each.resolve().parents)}
    for account in accounts:
        groups = groups_of(account)
        for place in sorted(filter(os.path.exists, places)):
            status = place.stat()
            by_group = status.st_mode & stat.S_IWGRP and status.st_gid in groups
            if status.st_uid == account.pw_uid or by_group or status.st_mode & stat.S_IWOTH:
                return place
    return None


def run(
    *command: str | Path, account: Account | None = None, env: Mapping[str, str] = {}, with_stderr: bool = False
) -> str:
    """Run a program of the system with a clean environment, and return its stdout."""
    try:
        done = subprocess.run(
            command,
            env={"PATH": SYSTEM_PATH, **({"HOME": account.pw_dir} if account else {}), **env},
            cwd="/",
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=groups_of(account) if account else None,
            umask=0o022,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == 0:
            return done.stdout + (done.stderr if with_stderr else "")
        cause = " ".join(done.stderr.strip().splitlines()[-3:]) or f"exit code {done.returncode}"
    except OSError as error:
        cause = str(error.strerror)
    raise RunnerError(f"{command[0]} failed: {one_line(cause)}")


def service_account() -> Account | None:
    """Raises InputError if an account has the name, and is not one that we made."""
    account = find_account(layout.ACCOUNT)
    if account and Path(account.pw_dir) != layout.DATA:
        raise InputError(f"There is an account {layout.ACCOUNT} already, with the home {account.pw_dir}. Rename it.")
    return account


def create_service_account(engine_group: str) -> Account:
    """Make the account if it is missing. It has no password and no shell."""
    name = layout.ACCOUNT
    if service_account() is None:
        for command in _macos_creation() if layout.IS_MACOS else _linux_creation():
            run(*command)
    if layout.IS_MACOS:
        run("dseditgroup", "-o", "edit", "-a", name, "-t", "user", engine_group)
    else:
        run("usermod", "--groups", engine_group, name)
    return pwd.getpwnam(name)


def _linux_creation() -> Sequence[Sequence[str]]:
    home = ("--home-dir", str(layout.DATA), "--no-create-home")
    return [("useradd", "--system", "--user-group", *home, "--shell", "/bin/false", layout.ACCOUNT)]


def _macos_creation() -> Sequence[Sequence[str]]:
    taken = {account.pw_uid for account in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    if (number := next((str(each) for each in _MACOS_IDS if each not in taken), None)) is None:
        raise RunnerError("No id between 450 and 499 is free for the service's account.")
    user = {"UniqueID": number, "PrimaryGroupID": number, "NFSHomeDirectory": str(layout.DATA)}
    user |= {"UserShell": "/usr/bin/false", "Password": "*", "IsHidden": "1"}
    return [
        ("dscl", ".", "-create", f"/Groups/{layout.ACCOUNT}", "PrimaryGroupID", number),
        *(("dscl", ".", "-create", f"/Users/{layout.ACCOUNT}", key, value) for key, value in user.items()),
    ]


def delete_service_account() -> None:
    if layout.IS_MACOS:
        for kind in ("Users", "Groups"):
            run("dscl", ".", "-delete", f"/{kind}/{layout.ACCOUNT}")
    else:
        run("userdel", layout.ACCOUNT)
        if any(group.gr_name == layout.ACCOUNT for group in grp.getgrall()):
            run("groupdel", layout.ACCOUNT)


def adopt_environment() -> None:
    """Take the service's settings. The service and the operator's commands both do, so they cannot differ."""
    try:
        lines = layout.ENVIRONMENT.read_text().splitlines()
    except OSError as error:
        raise RunnerError(f"Cannot read {layout.ENVIRONMENT}: {error.strerror}.") from None
    os.environ.update(HOME=str(layout.DATA), RUNNER_HOME=str(layout.STATE), RUNNER_KEY_FILE=str(layout.KEY))
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            name, equals, value = line.partition("=")
            if not (equals and name.isidentifier()):
                raise InputError(f"{layout.ENVIRONMENT}, line {number}: write it as NAME=VALUE, with no quotes.")
            os.environ[name] = value
