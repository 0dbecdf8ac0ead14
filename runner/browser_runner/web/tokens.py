"""The service's two credentials. One that is not given is derived from the vault's key, so it is stored nowhere."""

import hmac
import os
from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING

from browser_runner.errors import InputError
from browser_runner.settings import Settings

if TYPE_CHECKING:
    from browser_runner.store.database import Store

_SALT = "service token salt"


class Role(StrEnum):
    CLIENT = "client"
    APPROVER = "approver"

    @property
    def variable(self) -> str:
        return "RUNNER_TOKEN" if self is Role.CLIENT else "RUNNER_APPROVER_TOKEN"

    @property
    def command(self) -> str:
        return "runner token" if self is Role.CLIENT else "runner token --approver"


class Tokens:
    def __init__(self, tokens: Mapping[Role, str]) -> None:
        if tokens[Role.CLIENT] == tokens[Role.APPROVER]:
            raise InputError(
                "RUNNER_TOKEN and RUNNER_APPROVER_TOKEN are the same, so an agent could approve its own requests.\n"
                "Give each its own value. `runner key` prints a random one."
            )
        self._digests = {role: _digest(token) for role, token in tokens.items()}

    def role_of(self, token: str) -> Role | None:
        """Digests are compared, so that the time taken tells nothing, not even a token's length."""
        digest = _digest(token)
        matches = [role for role, known in self._digests.items() if hmac.compare_digest(known, digest)]
        return matches[0] if matches else None


def _digest(token: str) -> bytes:
    return hmac.digest(b"token", token.encode(errors="replace"), "sha256")


def given_token(settings: Settings, role: Role) -> str | None:
    """Read a role's token from its variable, or from the file that the variable with _FILE names."""
    token, file = (
        (settings.token, settings.token_file)
        if role is Role.CLIENT
        else (settings.approver_token, settings.approver_token_file)
    )
    if token is None and file:
        try:
            with file.open(encoding="utf-8-sig", errors="replace") as text:
                token = text.read(4096).strip()
        except OSError as error:
            raise InputError(f"{role.variable}_FILE: {file}: {error.strerror}.") from None
    if token is not None and not (0 < len(token) <= 1024 and all("!" <= letter <= "~" for letter in token)):
        raise InputError(f"{role.variable}: a token is one word of ASCII, such as `runner key` prints.")
    return token


def find_token(store: "Store", role: Role) -> str:
    purpose = f"service token/{role}/{store.meta(_SALT) or ''}"
    return given_token(store.settings, role) or f"runner_{role}_{store.keys.derive(purpose).hex()[:48]}"


def rotate(store: "Store") -> None:
    """Replace the tokens that are derived."""
    store.set_meta(_SALT, os.urandom(16).hex())


def approver_name(by: str | None) -> str:
    """The token proves only the role, so a name is the holder's own claim, and is shown as such."""
    return f"approver ({by})" if by else "approver"
