"""HTTP messages as plain values, shared by the policy, the secrets and the gate."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

DEFAULT_PORTS = {"http": 80, "https": 443}
EVENT_STREAM = "text/event-stream"


@dataclass(frozen=True, slots=True)
class Origin:
    """`host` is canonical: lower case, punycode, no trailing dot, IPv6 without brackets.

    A WebSocket has the origin of its handshake, so `scheme` is always "http" or "https".
    """

    scheme: str
    host: str
    port: int

    @property
    def site(self) -> str:
        """The host, with the port where that is not the scheme's default."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.site}"


class Headers:
    """An ordered, immutable list of header fields. Text is Latin-1, so bytes survive the round trip."""

    __slots__ = ("_fields", "_names")

    def __init__(self, fields: Iterable[tuple[str, str]] = ()) -> None:
        self._fields = tuple(fields)
        self._names = [name.lower() for name, _ in self._fields]

    @property
    def size(self) -> int:
        return sum(len(name) + len(value) for name, value in self._fields)

    def get_all(self, name: str) -> list[str]:
        name = name.lower()
        if name not in self._names:
            return []
        return [pair[1] for key, pair in zip(self._names, self._fields, strict=True) if key == name]

    def get(self, name: str) -> str | None:
        """The field's values, joined as RFC 9110 joins repeated fields."""
        return ", ".join(self.get_all(name)) if name.lower() in self._names else None

    def without(self, *names: str) -> "Headers":
        dropped = {name.lower() for name in names}
        if dropped.isdisjoint(self._names):
            return self
        return Headers([pair for key, pair in zip(self._names, self._fields, strict=True) if key not in dropped])

    def replacing(self, name: str, *values: str) -> "Headers":
        """Set the field's values. A field that is there keeps its place and its spelling; a new one goes last."""
        place = self._names.index(name.lower()) if name.lower() in self._names else len(self._fields)
        spelling = self._fields[place][0] if place < len(self._fields) else name
        others = self.without(name)._fields
        return Headers([*others[:place], *((spelling, value) for value in values), *others[place:]])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Headers) and self._fields == other._fields

    def __hash__(self) -> int:
        return hash(self._fields)

    def __repr__(self) -> str:
        # Values may be secrets.
        return f"Headers({[name for name, _ in self._fields]})"


class LargeBody(Protocol):
    """A whole request body that is too large to keep in memory. It does not change."""

    size: int

    def chunks(self) -> Iterator[bytes]:
        """Read it from its start. This blocks on the disk."""


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """A whole request. `target` is the path and query, and `body` is still content-encoded, as on the wire.

    If `large_body` is set, that is what is sent, and `body` is only its first MiB.
    """

    method: str
    origin: Origin
    target: str = field(repr=False)
    headers: Headers = field(default_factory=Headers)
    body: bytes = field(default=b"", repr=False)
    large_body: LargeBody | None = field(default=None, repr=False)

    @property
    def body_size(self) -> int:
        return self.large_body.size if self.large_body else len(self.body)

    @property
    def size(self) -> int:
        """The bytes of its URL, headers and body."""
        return len(self.url) + self.headers.size + self.body_size

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def url(self) -> str:
        return f"{self.origin}{self.target}"

    @property
    def wants_events(self) -> bool:
        return EVENT_STREAM in (self.headers.get("accept") or "")


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """A whole response. `body` is still content-encoded, as on the wire."""

    status: int
    headers: Headers = field(default_factory=Headers)
    body: bytes = field(default=b"", repr=False)
