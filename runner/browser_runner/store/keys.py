"""The vault's key, the keys derived from it, and sealing with them."""

import base64
import hmac
import json
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from browser_runner.errors import RunnerError

_KEY_BYTES = 32
_SEAL_VERSION = b"\x01"
_NONCE_END = 1 + 12


class KeyUnavailable(RunnerError):
    """The key cannot be found, or is not the one that sealed this state."""


class Damaged(RunnerError):
    """A sealed record is not what was stored under that identity."""


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(_KEY_BYTES)).decode()


class Keys:
    """The key itself seals nothing: each purpose has a key of its own, derived from it."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read 32 bytes in base64 (either alphabet, padded or not) or in hex. Raises ValueError."""
        text = text.strip()
        if len(text) == 2 * _KEY_BYTES:
            key = bytes.fromhex(text)
        else:
            key = base64.b64decode(text.rstrip("=") + "=", altchars=b"-_", validate=True)
        if len(key) != _KEY_BYTES:
            raise ValueError("not 32 bytes")
        return cls(key)

    @cached_property
    def id(self) -> str:
        """A public name for the key, by which a wrong key is told from damage."""
        return self.derive("key id").hex()[:16]

    def derive(self, purpose: str) -> bytes:
        # One block of HKDF-Expand (RFC 5869); the key is uniformly random already.
        return hmac.digest(self._key, f"browser-runner/{purpose}\x01".encode(), "sha256")

    def seal(self, purpose: str, identity: Sequence[str], data: bytes) -> bytes:
        """Encrypt `data` so that it opens only as the record that `identity` names."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE_END - 1)
        return _SEAL_VERSION + nonce + AESGCM(self.derive(purpose)).encrypt(nonce, data, _associated(identity))

    def unseal(self, purpose: str, identity: Sequence[str], sealed: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        cipher = AESGCM(self.derive(purpose))
        try:
            if sealed[:1] == _SEAL_VERSION:
                return cipher.decrypt(sealed[1:_NONCE_END], sealed[_NONCE_END:], _associated(identity))
        except (InvalidTag, ValueError, TypeError):
            pass
        raise Damaged(f"A stored {purpose} record is damaged or was altered. Nothing was overwritten.")


def _associated(identity: Sequence[str]) -> bytes:
    return _SEAL_VERSION + json.dumps(list(identity)).encode()
