"""Having systemd or launchd run the service."""

import plistlib
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from browser_runner.errors import RunnerError
from browser_runner.installation import layout
from browser_runner.installation.accounts import SYSTEM_PATH, run

_NAME = "browser-runner"
_PLIST = Path(f"/Library/LaunchDaemons/{_NAME}.plist")
_UNIT = Path(f"/etc/systemd/system/{_NAME}.service")
_LAUNCHD_LOG = layout.DATA / "service.log"
# The grace, and then the time that workers have to remove their sandboxes.
_TIME_TO_STOP = 90

FILE = _PLIST if layout.IS_MACOS else _UNIT
LOG = str(_LAUNCHD_LOG) if layout.IS_MACOS else f"`journalctl -u {_NAME}`"


def definition(command: Sequence[str]) -> str:
    return launchd_plist(command) if layout.IS_MACOS else systemd_unit(command)


def systemd_unit(command: Sequence[str]) -> str:
    return f"""\
# Written by `runner service install`, which replaces it. Settings go in {layout.ENVIRONMENT}.
[Unit]
Description=browser-runner: browsers for agents, with the logins kept here
Wants=network-online.target
After=network-online.target docker.service podman.socket

[Service]
Type=exec
User={layout.ACCOUNT}
ExecStart={" ".join(map(_systemd_word, command))}
WorkingDirectory={layout.DATA}
Restart=on-failure
RestartSec=5
# Only the main process is told to stop, and it ends its runs in order.
KillMode=mixed
TimeoutStopSec={_TIME_TO_STOP}
UMask=0077
LimitCORE=0
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=strict
ReadWritePaths={layout.DATA}
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes

[Install]
WantedBy=multi-user.target
"""


def _systemd_word(word: str) -> str:
    if re.fullmatch(r"[\w/.:=,@+-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'[\\"\x00-\x1f]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return f'"{escaped.replace("%", "%%").replace("$", "$$")}"'


def launchd_plist(command: Sequence[str]) -> str:
    job = {
        "Label": _NAME,
        "UserName": layout.ACCOUNT,
        "ProgramArguments": list(command),
        "WorkingDirectory": str(layout.DATA),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": _TIME_TO_STOP,
        "Umask": 0o077,
        "StandardErrorPath": str(_LAUNCHD_LOG),
    }
    return plistlib.dumps(job).decode()


def has_manager() -> bool:
    """False in a container, or with another init system."""
    return layout.IS_MACOS or (
        Path("/run/systemd/system").is_dir() and bool(shutil.which("systemctl", path=SYSTEM_PATH))
    )


def start() -> None:
    if layout.IS_MACOS:
        run("launchctl", "bootstrap", "system", FILE)
    else:
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", "--now", FILE.name)


def stop() -> None:
    """Stop the service if it runs, and keep it from starting at boot."""
    if not (has_manager() and FILE.exists()):
        return
    if layout.IS_MACOS:
        with suppress(RunnerError):  # It fails for a job that is not loaded.
            run("launchctl", "bootout", f"system/{_NAME}")
    else:
        run("systemctl", "disable", "--now", FILE.name)


def remove() -> None:
    FILE.unlink(missing_ok=True)
    if has_manager() and not layout.IS_MACOS:
        run("systemctl", "daemon-reload")
