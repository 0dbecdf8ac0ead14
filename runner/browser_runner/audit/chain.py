"""The HMAC chain. Each event's `mac` covers the event and the `mac` before it, so none can change, move or go."""

import hmac
import json
from collections.abc import Mapping

from browser_runner.store.keys import Keys

FORMAT_VERSION = 1
MAX_LINE_BYTES = 16 * 1024
START = "run.start"
END = "run.end"

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Chain:
    def __init__(self, keys: Keys) -> None:
        self._key = keys.derive("audit chain")

    def mac(self, previous: str, event: Mapping[str, object]) -> str:
        """`event` is without its own `mac`. Spacing and the order of keys in a line make no difference."""
        return hmac.digest(self._key, (previous + _canonical(event)).encode(), "sha256").hex()
