"""`sudo runner COMMAND` where a service is installed: the command runs under that service's account."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from browser_runner.cli.params import as_words, named_file
from browser_runner.client.commands import SERVED, Params
from browser_runner.errors import InputError, RunnerError, reading
from browser_runner.installation import accounts, layout
from browser_runner.installation.accounts import writable_place
from browser_runner.terminal import say

_TERMINAL_VARIABLES = ("TERM", "COLUMNS", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "RUNNER_LOG")
# The audit log names the person for these. Any other might take that name for a run's actor.
_BY_THE_PERSON = ("approve", "deny", *(f"session {verb}" for verb in ("login", "import", "export", "revoke", "set")))
_PATH_IN_TEXT = re.compile(r"""(?<![\w.:/])/[^\s'"`;|&<>()]+""")


def run_as_operator(name: str, command: click.Command, given: Params) -> NoReturn:
    """Become the service's account, and run this command with the installed program and the service's settings."""
    if (account := accounts.service_account()) is None:
        raise RunnerError("The service's account is gone. Run `sudo runner service install` again.")
    if not layout.is_installed_copy() and writable_place(Path(sys.prefix), accounts.people()):
        say(f"Warning: sudo ran a copy of runner that an agent can change. Use `{layout.sudo_runner()}`.")
    if name.startswith("session "):
        refuse_peoples_files(given, accounts.people())
    params = _with_files_in_reach(name, given)
    words = sys.argv[1:] if params == given else [*name.split(), *as_words(command, params)]
    environment = {variable: os.environ[variable] for variable in _TERMINAL_VARIABLES if variable in os.environ}
    environment["PATH"] = accounts.SYSTEM_PATH
    if name in _BY_THE_PERSON:
        environment["LOGNAME"] = os.environ.get("SUDO_USER", "root")
    os.setgroups(accounts.groups_of(account))
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.execve(layout.LAUNCHER, [str(layout.LAUNCHER), *words], environment)


def refuse_peoples_files(params: Params, people: Sequence[accounts.Account]) -> None:
    """A sign-in's script is given the password, and its command runs outside any sandbox. No agent may change them."""
    certificates = params.get("client_cert")
    named: dict[str, Sequence[object]] = {
        "--script": [params.get("script")],
        "--ca-file": [params.get("ca_file")],
        "--client-cert": [text.partition("=")[2] for text in certificates] if isinstance(certificates, list) else [],
        "--credentials": _paths_in(str(params.get("credentials", ""))),
    }
    for flag, texts in named.items():
        for path in (Path(text).absolute() for text in texts if isinstance(text, str)):
            if place := writable_place(path, people):
                raise InputError(
                    f"{flag}: the service would use {path}, and {place} is not root's alone.\n"
                    f"Read it, and copy it with sudo to where an agent cannot change it, such as {layout.DATA}."
                )


def _paths_in(command: str) -> list[str]:
    """The program of a command, the files that it names, and whatever looks like a path that may yet be made."""
    with reading("--credentials"):
        words = shlex.split(command)
    program = shutil.which(words[0], path=accounts.SYSTEM_PATH) if words else None
    relative = [value for word in words if os.path.lexists(value := word.rpartition("=")[2])]
    found = [program, *relative, *_PATH_IN_TEXT.findall(" ".join(words))]
    return [path for path in found if path and path != os.devnull]


def _with_files_in_reach(name: str, given: Params) -> Params:
    """The service's account may not read a person's files, so root opens the one that the command is about."""
    params = dict(given)
    if (path := named_file(name, params)) and path != "-":
        try:
            os.dup2(os.open(path, os.O_RDONLY), 0)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        params[SERVED[name].file or ""] = "-"
    # As for a client, --policy may name one of the service's.
    if name in SERVED and SERVED[name].takes_policy and (policy := params.get("policy")):
        offered = layout.POLICIES / f"{policy}.toml"
        params["policy"] = str(offered) if "/" not in str(policy) and offered.is_file() else policy
    return params
