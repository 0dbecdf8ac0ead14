"""Random values that the container holds in place of secrets."""

import base64
import os
import re
from collections.abc import Hashable, Iterator

from browser_runner_proxy.secrets.scrubbing.echoes import base64_core
from browser_runner_proxy.secrets.scrubbing.log_mask import LogMask
from browser_runner_proxy.secrets.values.guesses import JWT, UUID

_LENGTHS = range(16, 257)
# This much of a stand-in tells it from the others. The scrubber may cut one to the length of a short secret.
_START = 12
_HEX = re.compile(r"[0-9a-f]+")
_BASE64 = re.compile(rb"[\w+/-]*")


def random_text(length: int) -> str:
    """Letters and digits only, so that no encoding but base64 changes it."""
    return base64.b32encode(os.urandom(length))[:length].decode().lower()


class StandInIndex:
    """Makes a run's stand-ins, and finds them again. All start with one random `marker`, so a search is quick."""

    def __init__(self, log_mask: LogMask) -> None:
        self.marker = os.urandom(3).hex()
        self._log_mask = log_mask
        self._names: dict[bytes, str] = {}
        self._encoded = [base64_core(self.marker.encode(), offset) for offset in range(3)]

    def new(self, secret: str, name: str) -> str:
        """A stand-in with the secret's length and, for hex or a UUID, its shape."""
        length = max(_LENGTHS[0], min(len(secret), _LENGTHS[-1]))
        while True:
            digits = self.marker + os.urandom(length).hex()
            if UUID.fullmatch(secret):
                text = f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-8{digits[15:18]}-{digits[18:30]}"
            else:
                text = (digits if _HEX.fullmatch(secret) else self.marker + random_text(length))[:length]
            if text[:_START].encode() not in self._names:
                self._names[text[:_START].encode()] = name
                self._log_mask.add(text)
                return text

    def names_in(self, data: bytes) -> list[str]:
        """The names of the values whose stand-ins are in the data, as they are or in base64."""
        starts = [data[at : at + _START] for at in _offsets(data, self.marker.encode())]
        for offset, core in enumerate(self._encoded):
            for at in _offsets(data, core):
                found = _BASE64.match(data, at, at + 2 * _START)
                run = b"A" * ((offset * 8 + 5) // 6) + (found[0] if found else b"")
                decoded = base64.urlsafe_b64decode(run + b"A" * (-len(run) % 4))
                starts.append(self.marker.encode() + decoded[offset + len(self.marker) : offset + _START])
        return list(dict.fromkeys(self._names[start] for start in starts if start in self._names))


def _offsets(data: bytes, text: bytes, most: int = 10_000) -> Iterator[int]:
    at = -1
    for _ in range(most):
        if (at := data.find(text, at + 1)) < 0:
            return
        yield at


class StandIns[Slot: Hashable]:
    """A stand-in belongs to a slot, not to a value, so it stays good when the site rotates the secret."""

    def __init__(self, index: StandInIndex) -> None:
        self._index = index
        self._texts: dict[Slot, str] = {}
        self._slots: dict[str, Slot] = {}

    def issue(self, slot: Slot, secret: str, name: str) -> str:
        if slot not in self._texts:
            text = self._index.new(secret, name)
            self._texts[slot], self._slots[text] = text, slot
        return self._texts[slot]

    def slot_of(self, text: str) -> Slot | None:
        return self._slots.get(text)


class TokenStandIns[Slot: Hashable](StandIns[Slot]):
    """Pages read a JWT's header and claims, so only its signature is replaced."""

    def issue(self, slot: Slot, secret: str, name: str) -> str:
        jwt = JWT.fullmatch(secret)
        return jwt[1] + super().issue(slot, jwt[2], name) if jwt else super().issue(slot, secret, name)

    def slot_of(self, text: str) -> Slot | None:
        jwt = JWT.fullmatch(text)
        return super().slot_of(jwt[2] if jwt else text)
