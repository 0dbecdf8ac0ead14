"""What is known of a stored session without its key: never a value."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from browser_runner.errors import InputError
from browser_runner.store.clock import iso_time, rough_span

_NAME = re.compile(r"\w[\w.@+-]{0,99}")


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """`owner` is the first actor that used it, unless it is shared. `signed_in` changes with each new sign-in.

    `signed_out_at` marks a login that the site was seen to have ended. `script` is the state of the sign-in script, if
    there is one, and `script_ran_at` the start of its last automatic sign-in.
    """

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
    signed_out_at: float | None = None
    script: Literal["ready", "running", "failed"] | None = None
    script_ran_at: float | None = None
    script_files: Sequence[str] = ()

    def trouble(self, now: float) -> str | None:
        """What keeps runs from using the session, in a few words."""
        states = [f"signed out {rough_span(now - self.signed_out_at)} ago"] if self.signed_out_at else []
        return ", ".join(states + ["its script failed"] * (self.script == "failed")) or None

    def as_json(self) -> dict[str, object]:
        facts = asdict(self) | {"sites": list(self.sites), "signed_out": self.signed_out_at is not None}
        del facts["script_files"]
        return facts | {key: iso_time(at) for key in facts if key.endswith("_at") and (at := getattr(self, key))}


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name[:120]!r} cannot name a session. Use up to 100 letters, digits and . _ - @ +, such as gitea-work."
        )
    return name
