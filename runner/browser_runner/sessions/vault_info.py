"""What is known of a stored session without its key: never a value."""

import re
from dataclasses import asdict, dataclass

from browser_runner.errors import InputError
from browser_runner.store.clock import iso_time

_NAME = re.compile(r"\w[\w.@+-]{0,99}")


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """`owner` is the first actor that used it, unless it is shared. `signed_in` changes with each new sign-in."""

    name: str
    sites: tuple[str, ...]
    owner: str | None
    account: str | None
    shared: bool
    exclusive: bool
    granted: bool
    unattended: bool
    saved_at: float
    expires_at: float
    signed_in: str

    def as_json(self) -> dict[str, object]:
        times = {"saved_at": iso_time(self.saved_at), "expires_at": iso_time(self.expires_at)}
        return asdict(self) | {"sites": list(self.sites), **times}


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name[:120]!r} cannot name a session. Use up to 100 letters, digits and . _ - @ +, such as gitea-work."
        )
    return name
