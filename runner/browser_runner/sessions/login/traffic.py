"""The requests and responses of a browser that a person or the operator's script drives.

They hold real values, passwords included. They are kept in memory, until the login has been learned from them.
"""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.secrets.learning import Observation
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, decoded

MAX_REQUESTS = 20_000
MAX_BODY = 2 * 2**20
MAX_BYTES = 128 * 2**20
MAX_MESSAGES = 500
_TELLING_TYPE = re.compile("html|json|urlencoded|text/plain", re.IGNORECASE)


@dataclass(eq=False, slots=True)
class Recorded:
    """One request, with as much of its response as has come. `messages` were sent on it, if it is a WebSocket."""

    request: HttpRequest
    response: HttpResponse | None = None
    body: bytearray = field(default_factory=bytearray, repr=False)
    messages: list[bytes] = field(default_factory=list, repr=False)

    @property
    def wants_body(self) -> bool:
        """Whether the response is of a type that can hand out a token or show an identifier."""
        headers = self.response.headers if self.response else Headers()
        return _TELLING_TYPE.search(headers.get("content-type") or "") is not None

    def observation(self) -> Observation:
        response = self.response
        if response:
            with suppress(Withheld):
                response = decoded(replace(response, body=bytes(self.body)))
        return Observation(self.request, response, tuple(self.messages))


class Traffic:
    """`is_full` is set once a limit has kept a request out."""

    def __init__(self) -> None:
        self.recorded: list[Recorded] = []
        self.is_full = False
        self.last_at = time.monotonic()
        self._room = MAX_BYTES

    def add(self, request: HttpRequest) -> Recorded:
        """An upload is left out: it is neither a sign-in nor a read."""
        recorded = Recorded(request)
        if request.body_size <= MAX_BODY:
            if len(self.recorded) < MAX_REQUESTS and self._take(len(request.target) + len(request.body)):
                self.recorded.append(recorded)
            else:
                self.is_full = True
        return recorded

    def add_body(self, recorded: Recorded, data: bytes) -> None:
        if recorded.wants_body and len(recorded.body) < MAX_BODY and self._take(len(data), keep=MAX_BYTES // 4):
            recorded.body += data[: MAX_BODY - len(recorded.body)]

    def add_message(self, recorded: Recorded, message: bytes) -> None:
        if len(recorded.messages) < MAX_MESSAGES and self._take(len(message)):
            recorded.messages.append(message)

    def observations(self) -> list[Observation]:
        return [recorded.observation() for recorded in self.recorded]

    def _take(self, size: int, keep: int = 0) -> bool:
        """`keep` is the room that must be left, so that responses cannot crowd out requests."""
        self.last_at = time.monotonic()
        if size > self._room - keep:
            return False
        self._room -= size
        return True
