"""A limit on the memory that a run's secrets take.

A site can set new cookies without end, and each must be searched for at every origin that it can be sent to.
Forgetting them to make room would let an echo through, so past the limit the run's requests fail instead.
"""

from browser_runner_proxy.secrets.scrubbing.codings import Withheld

MAX_BYTES = 512 * 2**20
# Roughly what Python adds to each thing that is kept: a cookie, or one encoded form of a secret.
_OVERHEAD = 500


def size_of(*texts: str | bytes) -> int:
    """What it costs to keep these texts, with the copy that an index or a replacement needs."""
    return _OVERHEAD + 2 * sum(map(len, texts))


class Budget:
    """Once overdrawn it stays so, since something that should have been kept was not."""

    def __init__(self, limit: float) -> None:
        self._left = limit

    def check(self) -> None:
        if self._left < 0:
            raise Withheld("sites have set more cookies and tokens in this run than can be checked for")

    def take(self, size: int) -> None:
        self._left -= size
        self.check()

    def give_back(self, size: int) -> None:
        if self._left >= 0:
            self._left += size
