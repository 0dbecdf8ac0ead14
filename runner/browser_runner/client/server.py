"""Which service this process is a client of, if any. Every command asks, so this must be quick to import."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from browser_runner.errors import InputError
from browser_runner.installation import layout
from browser_runner.settings import load_settings
from browser_runner.web.tokens import Role, given_token

VARIABLE = "RUNNER_SERVER"
# In place of a URL: use this account's own state and engine, even where a service is installed.
LOCAL = "local"


@dataclass(frozen=True, slots=True)
class Server:
    """`installed_token` is set if this is the service that `runner service install` pointed this account at."""

    url: str
    installed_token: str | None = field(default=None, repr=False)

    @property
    def is_installed(self) -> bool:
        return self.installed_token is not None

    @property
    def console(self) -> str:
        return f"{self.url}/console/"

    def token(self, *roles: Role) -> str:
        """The token of the first of these roles that has one."""
        settings = load_settings()
        if token := next(filter(None, (given_token(settings, role) for role in roles)), self.installed_token):
            return token
        raise InputError(
            f"The service at {self.url} needs a token in RUNNER_TOKEN. On its machine, `runner token` prints it."
        )

    def operator_runs(self, command: str) -> str:
        """Half a sentence that says how the operator runs this command."""
        if self.is_installed:
            return f"`{layout.sudo_runner()} {command}`"
        return f"`runner {command}` on the service's machine, under its account"


def find_server(given: str | None = None) -> Server | None:
    """The service that `given` names, or RUNNER_SERVER, or else the installed one. None means to work locally."""
    named = os.environ.get(VARIABLE, "").strip() or None if given is None else given.strip()
    if named == LOCAL:
        return None
    installed = _installed()
    if named is None:
        return installed
    url = _checked(named)
    return installed if installed and installed.url == url else Server(url)


def _installed() -> Server | None:
    if not (os.path.isdir(layout.CLIENTS) and (name := layout.own_name())):  # noqa: PTH112 - never raises
        return None
    try:
        url, token = (layout.CLIENTS / name).read_text().split()
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise InputError(f"{layout.CLIENTS / name} is damaged. Run `sudo runner service install` again.") from None
    return Server(url, token)


def _checked(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text)
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if is_whole and url.path in ("", "/") and not re.search(r"[@?#\s]", text):
            return text.removesuffix("/")
    raise InputError(
        f"--server: give the service's URL, with no path, such as http://127.0.0.1:8420, or `{LOCAL}` for none. "
        f"The same holds for {VARIABLE}."
    )
