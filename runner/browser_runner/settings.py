"""The RUNNER_* variables."""

import os
import re
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from browser_runner.errors import InputError
from browser_runner.terminal import show_diagnostics

APP_NAME = "browser-runner"
DATABASE_FILE = "state.db"
DEFAULT_RETENTION = 30 * 86400.0

_OF_THE_STORE = ("home", "key", "key_file", "database_url", "retention", "log")
_DURATIONS = ("retention", "timeout", "approval_timeout", "kubernetes_deadline")
_URLS = ("webhook", "console_url")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*([smhdw])\s*")
_LONGEST = 3650 * 86400


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `8h`, `1h30m`, `30d` or `2w`. A bare number could mean any of these: ValueError."""
    spelt = text.strip().lower()
    if not spelt or _PART.sub("", spelt):
        raise ValueError(f"{text!r} is not a duration. Give a number and its unit, such as 90s, 15m, 8h or 30d.")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelt))
    if not 0 < seconds <= _LONGEST:
        raise ValueError(f"{text!r} is out of range. Give a duration above 0 and up to 3650d.")
    return seconds


def own_key_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path(APP_NAME) / "key"


def _default_home() -> Path:
    import platformdirs

    return platformdirs.user_state_path(APP_NAME)


@dataclass(frozen=True, slots=True)
class Settings:
    """Field `name` is the variable RUNNER_NAME. Times are in seconds; None means that it is not set."""

    home: Path = field(default_factory=_default_home)
    key: str | None = field(default=None, repr=False)
    key_file: Path | None = None
    database_url: str | None = field(default=None, repr=False)
    retention: float | None = None

    engine: Literal["docker", "kubernetes"] = "docker"
    image: str | None = None
    runtime: str | None = None
    chromium_sandbox: bool = True
    memory: int = 2 * 1024**3
    cpus: float = 2.0
    pids: int = 1024
    require_limits: bool = True
    kubernetes_namespace: str = "browser-runner-sandboxes"
    kubernetes_uids: range | None = None
    kubernetes_deadline: float = 86400.0

    actor: str | None = None
    session: str | None = None
    timeout: float = 600.0
    approval_timeout: float = 300.0
    approvals: Literal["ask", "queue", "deny"] | None = None
    ca_file: Path | None = None
    webhook: str | None = field(default=None, repr=False)
    console_url: str | None = None

    server: str | None = None
    token: str | None = field(default=None, repr=False)
    approver_token: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    approver_token_file: Path | None = None

    log: str | None = None

    @property
    def sessions(self) -> tuple[str, ...]:
        """RUNNER_SESSION may name several, with commas between them."""
        return tuple(name.strip() for name in (self.session or "").split(",") if name.strip())

    @property
    def file_space(self) -> int:
        """How many bytes of files a sandbox can hold. They are in its memory, and the browser needs the rest."""
        return self.memory * 3 // 4


def variable(name: str) -> str:
    return f"RUNNER_{name.upper()}"


def load_settings() -> Settings:
    """Read the environment. An empty variable is an unset one. Raises InputError on a bad value."""
    return _load(fields(Settings))


def load_store_settings() -> Settings:
    """Only what the store needs, so that stopping or revoking is neither slowed nor refused for any other variable."""
    return _load(setting for setting in fields(Settings) if setting.name in _OF_THE_STORE)


def _load(wanted: Iterable[Field[Any]]) -> Settings:
    values: dict[str, Any] = {}
    to_parse = {}
    for setting in wanted:
        if not (text := os.environ.get(variable(setting.name), "").strip()):
            continue
        if setting.name in _URLS and not re.fullmatch(r"https?://[^\s/?#]+\S*", text, re.IGNORECASE):
            raise InputError(f"{variable(setting.name)}: give a whole URL, such as https://chat.example.com/path.")
        if setting.type == str | None:
            values[setting.name] = text
        elif setting.type in (Path, Path | None):
            values[setting.name] = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - never raises
        elif setting.name in _DURATIONS:
            values[setting.name] = _duration(setting.name, text)
        else:
            to_parse[setting.name] = setting.type
    if to_parse:
        # Importing pydantic-settings would hold up the container's start, so text, paths and durations do without it.
        from browser_runner.settings_parser import parse_variables

        values |= parse_variables(to_parse)
    if (level := values.get("log")) and level.lower() != "debug":
        raise InputError("RUNNER_LOG: the only value is debug.")
    if level:
        show_diagnostics()
    return Settings(**values)


def _duration(name: str, text: str) -> float:
    """A bare number is seconds, as in the flags. Not for retention, where it could as well be meant as days."""
    try:
        return parse_duration(text if text[-1].isalpha() or name == "retention" else f"{text}s")
    except ValueError as error:
        raise InputError(f"{variable(name)}: {error}") from None
