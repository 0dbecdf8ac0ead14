"""The options of a run. The command line's flags are made from this one list, and Python's keywords checked by it."""

# ruff: noqa: RUF009  (`_option` makes a dataclass field)

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from browser_runner.errors import InputError
from browser_runner.sandbox.emulation import Emulation, choose_emulation
from browser_runner.sandbox.job import Job

MAX_SECONDS = 30 * 86400
_RULE = "'METHOD SITE/PATH'"

type Approvals = Literal["ask", "queue", "deny"]


@dataclass(frozen=True, slots=True)
class Option:
    """How a field of RunSpec appears on the command line. One whose default is empty can be repeated."""

    metavar: str | None
    help: str
    type: type | tuple[str, ...] = str
    flag: str | None = None


def _option(default: Any, *about: Any, secret: bool = False, **more: Any) -> Any:
    initial: dict[str, Any] = {"default_factory": dict} if default == {} else {"default": default}
    return field(**initial, repr=not secret, metadata={"option": Option(*about, **more)})


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSpec:
    """What a caller asks for. None leaves the choice to the settings, and then to the policy.

    The Python API and the service check their callers' types with pydantic. The command line has typed its own
    already, and would start its sandbox a tenth of a second later for importing it.
    """

    job: Job | None = None

    policy: Path | None = _option(None, "FILE", "A policy file. Flags add to it.", Path)
    allow: tuple[str, ...] = _option((), "SITE", "Allow a site. Repeatable.")
    assets: tuple[str, ...] = _option((), "SITE", "Allow GET and HEAD only, without credentials.")
    private: tuple[str, ...] = _option((), "SITE", "Let a site resolve to a private address.")
    read: tuple[str, ...] = _option((), _RULE, "Let through a request that changes nothing.")
    write: tuple[str, ...] = _option((), _RULE, "Let through a change that can be undone.")

    session: tuple[str, ...] = _option((), "NAME", "Use a stored login, and allow its sites. Repeatable.")
    state: bytes | Path | None = _option(None, "FILE", "A login for this run only; - is stdin.", Path, secret=True)
    grant: tuple[str, ...] = _option((), "SITE", "Borrow a site's login from your own browser.")
    secret: tuple[str, ...] = _option((), "VAR=SITE", "Allow SITE, with the key in $VAR shielded.")
    readable: tuple[str, ...] = _option((), "NAME", "Give the job the real value of this cookie or storage key.")
    shield: tuple[str, ...] = _option((), "NAME", "Give the job a stand-in for this cookie or storage key.")
    save_storage: bool = _option(False, None, "Keep the session's localStorage and IndexedDB.")

    timezone: str | None = _option(None, "ZONE", "The browser's time zone, as Asia/Tokyo. [default: this machine's]")
    locale: str | None = _option(None, "TAG", "The browser's language, as pt-BR. [default: this machine's]")
    device: str | None = _option(None, "NAME", "One of Playwright's devices, as 'Pixel 7'. [default: a desktop]")

    inputs: tuple[Path, ...] = _option((), "PATH", "Copy a file or folder to /job/in.", Path, flag="--in")
    out: Path | None = _option(None, "DIR", "Copy /job/out, where downloads land, to this folder.", Path)
    env: dict[str, str] = _option({}, "KEY=VALUE", "Set a variable. None of yours goes in.", secret=True)
    audit: Path | None = _option(None, "FILE", "Also append this run's audit events to a file.", Path)
    result: Path | None = _option(None, "FILE", "Write the outcome, the job's value and the problems as JSON.", Path)
    record: bool = _option(False, None, "Keep a picture of each page and each write, for the console's timeline.")

    timeout: float | None = _option(None, "SECONDS", "End the run after this long. [default: 600]", float)
    approval_timeout: float | None = _option(None, "SECONDS", "How long a question waits. [default: 300]", float)
    approvals: Approvals | None = _option(
        None,
        None,
        "Ask at the terminal, only queue the question, or refuse. [default: ask with a terminal, else deny]",
        ("ask", "queue", "deny"),
    )
    actor: str | None = _option(None, "NAME", "Who acts, in questions and the audit log.")
    task: str | None = _option(None, "TEXT", "What the run is for, shown with each question.")

    ca_file: Path | None = _option(None, "FILE", "Trust this CA too, for the sites' certificates.", Path)
    client_cert: tuple[str, ...] = _option((), "SITE=FILE", "Allow SITE, and present this client certificate to it.")
    resolve: tuple[str, ...] = _option((), "NAME=ADDRESS", "Dial that address for that name.")
    no_cache: bool = _option(False, None, "Neither use nor fill the session's cache of static files.")
    image: str | None = _option(None, "IMAGE", "An image built on the runner's, with the job's own packages.")

    def __post_init__(self) -> None:
        for name in ("timeout", "approval_timeout"):
            if (seconds := getattr(self, name)) is not None and not 0 < seconds <= MAX_SECONDS:
                raise InputError(f"{FLAGS[name]}: give a number of seconds, above 0 and up to {MAX_SECONDS:,}.")

    def emulation(self) -> Emulation:
        """The browser's zone, language and device, checked, with this machine's for those not given."""
        return choose_emulation(self.timezone, self.locale, self.device, self.env)


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(RunSpec) if each.metadata}
FLAGS = {name: option.flag or f"--{name.replace('_', '-')}" for name, option in OPTIONS.items()}
# A command that a message quotes is matched whole, so that its flags stay.
_COMMAND_OR_FLAG = re.compile(r"`[^`\n]*`|\brunner [a-z][^\n]*|(?<![\w-])--[a-z-]+")


def respell_flags(message: str, spell: Callable[[str], str | None]) -> str:
    """Rewrite a message for a caller that has no flags. `spell` is given an option's name, and may decline."""
    names = {flag: name for name, flag in FLAGS.items()}
    return _COMMAND_OR_FLAG.sub(lambda found: (found[0] in names and spell(names[found[0]])) or found[0], message)
