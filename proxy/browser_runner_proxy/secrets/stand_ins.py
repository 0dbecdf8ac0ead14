"""Random values that the container holds in place of secrets."""

import base64
import os
import re
from collections.abc import Hashable

from browser_runner_proxy.secrets.scrubbing.log_mask import LogMask

_LENGTHS = range(16, 257)
JWT = re.compile(r"(eyJ[\w-]+\.eyJ[\w-]+\.)([\w-]{16,})", re.ASCII)


def random_text(length: int) -> str:
    """Letters and digits only, so that no encoding but base64 changes it."""
    return base64.b32encode(os.urandom(length))[:length].decode().lower()


class StandIns[Slot: Hashable]:
    """A stand-in belongs to a slot, not to a value, so it stays good when the site rotates the secret."""

    def __init__(self, log_mask: LogMask) -> None:
        self._log_mask = log_mask
        self._texts: dict[Slot, str] = {}
        self._slots: dict[str, Slot] = {}

    def issue(self, slot: Slot, secret: str) -> str:
        if slot not in self._texts:
            # As long as the secret where it can be, so that scrubbing seldom moves the bytes of a file.
            text = random_text(max(_LENGTHS[0], min(len(secret), _LENGTHS[-1])))
            self._texts[slot], self._slots[text] = text, slot
            self._log_mask.add(text)
        return self._texts[slot]

    def slot_of(self, text: str) -> Slot | None:
        return self._slots.get(text)


class TokenStandIns[Slot: Hashable](StandIns[Slot]):
    """Pages read a JWT's header and claims, so only its signature is replaced."""

    def issue(self, slot: Slot, secret: str) -> str:
        jwt = JWT.fullmatch(secret)
        return jwt[1] + super().issue(slot, jwt[2]) if jwt else super().issue(slot, secret)

    def slot_of(self, text: str) -> Slot | None:
        return super().slot_of(text.rpartition(".")[2])
