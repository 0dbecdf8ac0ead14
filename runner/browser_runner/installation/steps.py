"""What `runner service install`, `policy` and `uninstall` do, as steps that are shown before any is taken."""

import grp
import json
import os
import shutil
import socket
import stat
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from browser_runner.errors import InputError, RunnerError
from browser_runner.installation import accounts, daemon, layout
from browser_runner.installation.accounts import SYSTEM_PATH, Account, run, writable_place
from browser_runner.installation.exposure import Exposure
from browser_runner.installation.program import PYTHON, copy_program
from browser_runner.policy_tools.load import read_policy
from browser_runner.sandbox.engine import open_engine
from browser_runner.sessions.vault_info import check_name
from browser_runner.settings import load_settings
from browser_runner.store.keys import new_key

_CHOICES = layout.CONFIG / "install.json"
_TIME_TO_START = 60.0


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    take: Callable[[], object]


@dataclass(frozen=True, slots=True)
class Choices:
    """What an install was told, which the next one keeps. `options` are for `runner serve`."""

    port: int = 8420
    options: Sequence[str] = ()
    version: int = 1

    @classmethod
    def earlier(cls) -> "Choices":
        return cls(**json.loads(_CHOICES.read_text())) if _CHOICES.exists() else cls()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def command(self) -> list[str]:
        own = ["--listen", f"127.0.0.1:{self.port}", "--policy", str(layout.POLICIES), "--tab-only"]
        return [str(layout.LAUNCHER), "serve", *own, *self.options]


def install_steps(person: Account, choices: Choices, policies: Sequence[Step]) -> Iterator[Step]:
    """Raises InputError for what would keep the service from working, or from being apart from the person."""
    people = list({each.pw_name: each for each in (*accounts.people(), person)}.values())
    for path in (layout.PROGRAM, layout.CONFIG, layout.DATA, daemon.FILE):
        if place := writable_place(path, people):
            raise InputError(f"{place} is not root's alone, so an agent could change the service. Make it so first.")
    engine = _engine_socket()
    group = grp.getgrgid(engine.stat().st_gid).gr_name
    account = accounts.service_account()
    if not (daemon.FILE.exists() and choices.port == Choices.earlier().port) and _is_listening(choices.port):
        raise InputError(f"Port {choices.port} is taken. Stop what listens there, or choose another with --port.")

    yield Step("Build the sandbox image, if it is missing.", lambda: open_engine(load_settings()).build_image())
    if daemon.has_manager() and daemon.FILE.exists():
        yield Step("Stop the service, which ends its live runs.", daemon.stop)
    if not layout.is_installed_copy():
        yield Step(
            f"Copy this program from {sys.prefix} to {layout.PROGRAM}, where only root can change it.\n"
            "It is trusted as it is now: if an agent may have changed it, install it afresh first.",
            lambda: copy_program(people),
        )
    if _may_link(people):
        yield Step(f"Link {layout.LINK} to that copy, for `sudo runner`.", _link)
    yield Step(
        f"{'Keep' if account else 'Make'} the account {layout.ACCOUNT}, in the group {group}, for {engine}.",
        lambda: accounts.create_service_account(group),
    )
    yield Step(f"Keep the key, the logins and the audit logs in {layout.DATA}, for that account alone.", _make_state)
    yield Step(f"Keep the policies and the settings in {layout.CONFIG}.", lambda: _make_config(choices, engine))
    yield from policies
    yield Step(
        f"Point the commands of {person.pw_name} at {choices.url}, with only the client token.",
        lambda: _point(people, choices.url),
    )
    if layout.SUDO_RULE.parent.is_dir():
        sudo_path = _safe_sudo_path(people)
        yield Step(
            f"Have sudo ask {person.pw_name} for the password each time ({layout.SUDO_RULE}):\n"
            "an agent in the same terminal could otherwise use one that was just typed."
            + (f"\nHave it look for programs only where an agent can put none: {sudo_path}" if sudo_path else ""),
            lambda: _write_sudo_rule(people, sudo_path),
        )
    yield Step(f"Write {daemon.FILE}.", lambda: _write(daemon.FILE, daemon.definition(choices.command), 0o644))
    if daemon.has_manager():
        yield Step("Start the service, now and at each boot.", lambda: _start(choices.port))


def policy_steps(files: Sequence[Path], sessions: Sequence[str], people: Sequence[Account]) -> Iterator[Step]:
    """The steps that install these policies.

    Each policy is shown whole, and what was shown is what is written: an agent may have edited its file.
    """
    texts = [(check_name(name), f"session = {json.dumps(name)}\n") for name in sessions]
    texts += [(file.stem, _checked_policy(file, people)) for file in files]
    for name, text in texts:
        if [other for other, _ in texts].count(name) > 1 or name.startswith("."):
            raise InputError(f"Clients name a policy by its stem, and {name!r} is taken or hidden. Rename it.")
        target = layout.POLICIES / f"{name}.toml"
        if name in sessions and target.exists() and target.read_bytes() != text.encode():
            raise InputError(f"--session {name}: there is a policy {name} already. Edit {target} with sudo.")
        shown = "".join(f"\n  {line}" for line in text.strip().replace("\r\n", "\n").expandtabs().split("\n"))
        verb = "Replace" if target.exists() else "Offer"
        yield Step(f"{verb} the policy {name}, as {target}:{shown}", partial(_write, target, text, 0o644))


def uninstall_steps(*, purge: bool) -> Iterator[Step]:
    account = accounts.service_account()
    if daemon.FILE.exists():
        if daemon.has_manager():
            yield Step("Stop the service, which ends its live runs.", daemon.stop)
        elif _is_listening(Choices.earlier().port):
            raise InputError("The service is running, and was not started by systemd. Stop it first.")
        yield Step(f"Delete {daemon.FILE}.", daemon.remove)
    if layout.CLIENTS.exists():
        names = ", ".join(each.pw_name for each in accounts.people()) or "its users"
        yield Step(f"Let the commands of {names} use their own state again.", lambda: shutil.rmtree(layout.CLIENTS))
    kept = [folder for folder in (layout.DATA, layout.CONFIG) if folder.exists()]
    if purge:
        for folder in kept:
            what = "the key, every login and every audit log" if folder == layout.DATA else "the policies and settings"
            yield Step(f"Delete {folder}, with {what}.", partial(shutil.rmtree, folder))
    elif kept and account:
        yield Step(
            f"Keep {' and '.join(map(str, kept))}, as root's, for the next install. --purge deletes them.",
            lambda: _give(kept, 0, 0),
        )
    if account:
        yield Step(f"Delete the account {layout.ACCOUNT}.", accounts.delete_service_account)
    for file in (layout.SUDO_RULE, layout.LINK):
        if layout.is_linked() if file == layout.LINK else file.exists():
            yield Step(f"Delete {file}.", file.unlink)
    if layout.PROGRAM.exists():
        yield Step(f"Delete {layout.PROGRAM}.", lambda: shutil.rmtree(layout.PROGRAM))


def exposures_of(person: Account) -> list[Exposure]:
    found = run(PYTHON, "-I", "-m", "browser_runner.installation.exposure", account=person)
    return [Exposure(**each) for each in json.loads(found)]


def _engine_socket() -> Path:
    host = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
    path = Path(host.removeprefix("unix://"))
    if not (host.startswith("unix://") and path.is_socket()):
        raise InputError(
            f"The service needs an engine with a socket on this machine, and there is none at {host}.\n"
            "Start Docker, or name the socket: sudo DOCKER_HOST=unix:///PATH runner service install"
        )
    if (status := path.stat()).st_gid == 0 or not status.st_mode & stat.S_IWGRP:
        raise InputError(
            f"Only the owner of {path} may use it, so the service's account could not. An engine that a person's "
            "account runs, such as Docker Desktop, is also within their agent's reach.\n"
            "Use one that root runs, and give its socket a group."
        )
    return path


def _checked_policy(file: Path, people: Sequence[Account]) -> str:
    read_policy(file)
    text = file.read_text(encoding="utf-8-sig")
    for rule in tomllib.loads(text).get("rule", ()):
        undo = rule.get("undo")
        if isinstance(undo, dict) and "job" in undo:
            job = layout.POLICIES / undo["job"]
            if not job.is_file() or writable_place(job, people):
                raise InputError(
                    f"{file}: the service runs the undo job {job} with the login, so it must be there, and root's.\n"
                    f"Copy it to {layout.POLICIES} with sudo, and give its bare name."
                )
    return text


def _may_link(people: Sequence[Account]) -> bool:
    return not os.path.lexists(layout.LINK) and not writable_place(layout.LINK, people)


def _link() -> None:
    layout.LINK.parent.mkdir(parents=True, exist_ok=True)
    layout.LINK.symlink_to(layout.LAUNCHER)


def _service() -> Account:
    account = accounts.service_account()
    assert account
    return account


def _make_state() -> None:
    layout.DATA.mkdir(0o700, parents=True, exist_ok=True)
    layout.DATA.chmod(0o700)
    if not layout.KEY.exists():
        _write(layout.KEY, f"{new_key()}\n", 0o600)
    _give([layout.DATA], _service().pw_uid, _service().pw_gid)


def _give(folders: Sequence[Path], uid: int, gid: int) -> None:
    for folder in folders:
        for path in (folder, *folder.rglob("*")):
            os.lchown(path, uid, gid)


def _make_config(choices: Choices, engine: Path) -> None:
    for folder in (layout.CONFIG, layout.POLICIES, layout.CLIENTS):
        folder.mkdir(exist_ok=True)
    _write(_CHOICES, json.dumps(asdict(choices)), 0o600)
    _write(layout.ENGINE, f"{engine}\n", 0o644)
    heading = "# The service's variables, as NAME=VALUE. `sudo runner service install` restarts it with them."
    lines = layout.ENVIRONMENT.read_text().splitlines() if layout.ENVIRONMENT.exists() else [heading]
    lines = [*(line for line in lines if not line.startswith("DOCKER_HOST=")), f"DOCKER_HOST=unix://{engine}", ""]
    _write(layout.ENVIRONMENT, "\n".join(lines), 0o640, gid=_service().pw_gid)


def _point(people: Sequence[Account], url: str) -> None:
    token = run(layout.LAUNCHER, "token", account=_service()).strip()
    for person in people:
        _write(layout.CLIENTS / person.pw_name, f"{url}\n{token}\n", 0o400, uid=person.pw_uid)


def _safe_sudo_path(people: Sequence[Account]) -> str | None:
    """A path for a sudo that passes on its caller's, as that of macOS does. None if it has a safe one of its own."""
    was_needed = layout.SUDO_RULE.exists() and "secure_path" in layout.SUDO_RULE.read_text()
    if not (was_needed or any(writable_place(Path(folder).absolute(), people) for folder in os.get_exec_path())):
        return None
    folders = ["/usr/local/sbin", str(layout.LINK.parent), *SYSTEM_PATH.split(":"), str(layout.LAUNCHER.parent)]
    return ":".join(folder for folder in folders if not writable_place(Path(folder), people))


def _write_sudo_rule(people: Sequence[Account], path: str | None) -> None:
    """A file that sudo cannot parse would lock everyone out of it, so it is checked first."""
    settings = "timestamp_timeout=0" + (f', secure_path="{path}"' if path else "")
    text = "".join(f"Defaults:#{person.pw_uid} {settings}\n" for person in people)
    if visudo := shutil.which("visudo", path=SYSTEM_PATH):
        with tempfile.NamedTemporaryFile("w") as draft:
            print(text, file=draft, flush=True)
            run(visudo, "-c", "-f", draft.name)
    _write(layout.SUDO_RULE, text, 0o440)


def _write(path: Path, text: str, mode: int, *, uid: int = 0, gid: int = 0) -> None:
    """The file appears whole, and is never open to more accounts than it should be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(text)
        os.fchown(draft.fileno(), uid, gid)
        os.fchmod(draft.fileno(), mode)
    Path(draft.name).replace(path)


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return False
    return True


def _start(port: int) -> None:
    daemon.start()
    deadline = time.monotonic() + _TIME_TO_START
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        time.sleep(0.2)
    raise RunnerError(f"The service is installed, but has not started. Its log says why: {daemon.LOG}.")
