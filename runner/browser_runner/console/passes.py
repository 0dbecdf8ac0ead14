"""Passes: what an unlocked console holds in place of the approver token. Each is a signed name and expiry.

It is no cookie, since a host's cookies go to all of its ports. The page sends it in a header.
"""

import base64
import hmac
import secrets
import time
from dataclasses import dataclass

SHORT_LIFETIME = 12 * 3600
LONG_LIFETIME = 30 * 86400


@dataclass(frozen=True, slots=True)
class PassHolder:
    """With `only_run`, the holder may watch and stop that run. They see no question, session or other run."""

    name: str
    expires_at: int
    only_run: str = ""


@dataclass(frozen=True, slots=True)
class Invitation:
    """What a link's ticket stands for."""

    run_id: str
    only_this_run: bool


class Passes:
    """A pass works for the console alone, and only for as long as `key` and `token` stay the same.

    With `tab_only` the page keeps its pass in memory alone, for where an agent can read the browser's profile.
    """

    def __init__(self, key: bytes, token: str, *, tab_only: bool = False) -> None:
        self.tab_only = tab_only
        self._key = hmac.digest(key, token.encode(), "sha256")
        self._token_mac = self._mac(f"token {token}")
        self._tickets: dict[str, Invitation] = {}

    def issue(self, name: str, seconds: int, only_run: str = "") -> str:
        body = f"{int(time.time()) + seconds}.{name.encode(errors='replace').hex()}.{only_run}"
        return f"{body}.{self._mac(f'pass {body}')}"

    def holder(self, text: str) -> PassHolder | None:
        body, _, mac = text.rpartition(".")
        if not (mac.isascii() and hmac.compare_digest(mac, self._mac(f"pass {body}"))):
            return None
        expires_at, name, only_run = body.split(".")
        holder = PassHolder(bytes.fromhex(name).decode(), int(expires_at), only_run)
        return holder if holder.expires_at > time.time() else None

    def is_token(self, text: str) -> bool:
        return hmac.compare_digest(self._mac(f"token {text.strip()}"), self._token_mac)

    def new_ticket(self, invitation: Invitation) -> str:
        """Make a ticket for a link. It can be traded for a pass once, in this process."""
        ticket = secrets.token_urlsafe(16)
        self._tickets[self._mac(f"ticket {ticket}")] = invitation
        return ticket

    def spend_ticket(self, ticket: str) -> Invitation | None:
        """Use a ticket up. Returns None if it is unknown or spent."""
        return self._tickets.pop(self._mac(f"ticket {ticket}"), None)

    def _mac(self, text: str) -> str:
        digest = hmac.digest(self._key, text.encode(errors="replace"), "sha256")
        return base64.urlsafe_b64encode(digest).decode().rstrip("=")
