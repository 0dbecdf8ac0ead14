"""The check of which set-up is in use, and of whether an agent with this account's shell could get around it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from browser_runner.check.items import Finding, Item, confirm, failed, passed
from browser_runner.client.server import Server
from browser_runner.installation import layout
from browser_runner.installation.exposure import Exposure, find_exposures

_TITLE = "An agent with a shell is kept from the logins"
_INSTALL = "`sudo runner service install` keeps them under an account of their own."


@dataclass(frozen=True, slots=True)
class ClientAccount:
    """What a client has found out about its own account, which the service cannot see."""

    url: str
    is_installed: bool
    shares_machine: bool
    exposures: tuple[Exposure, ...]


def describe_client(server: Server) -> ClientAccount:
    host = urlsplit(server.url).hostname or ""
    is_here = host in ("localhost", "::1") or host.startswith("127.")
    return ClientAccount(server.url, server.is_installed, is_here, tuple(find_exposures()) if is_here else ())


def setup_items(client: Mapping[str, Any] | None) -> Iterator[Item]:
    """`client` has the fields of a ClientAccount, if the service runs this check for one."""
    yield Item.of("setup", _TITLE, _of_client(client) if client else _of_own_state())


def _of_own_state() -> Iterator[Finding]:
    if layout.is_the_service():
        yield confirm(
            "Set-up: the installed service, seen from its own account.",
            "Run `runner check` without sudo too: that checks the account that agents use.",
        )
    else:
        yield confirm(
            "Set-up: local. An agent with this account's shell can read the logins and approve its own requests.",
            f"If your agent has a shell, {_INSTALL}",
        )


def _of_client(client: Mapping[str, Any]) -> Iterator[Finding]:
    if client["is_installed"]:
        yield passed(f"Set-up: a client of the installed service at {client['url']}, which has an account of its own.")
    elif client["shares_machine"]:
        yield confirm(
            f"Set-up: a client of the service at {client['url']}, which `runner service install` did not set up.",
            f"The logins are safe only if it runs under another account, or elsewhere. {_INSTALL}",
        )
    else:
        yield passed(f"Set-up: a client of the service at {client['url']}.")
    for exposure in client["exposures"]:
        yield failed(exposure["text"], exposure["fix"])
