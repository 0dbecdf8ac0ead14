"""What a source holds, for every site, before any of it is chosen."""

from dataclasses import dataclass, field

from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import OriginStorage

MAX_COOKIES = 50_000
TOO_MANY = f"it holds over {MAX_COOKIES:,} cookies. Export only the sites that you need."


@dataclass(frozen=True, slots=True)
class Entry:
    """`port` is set where the source ties the cookie to one. `jar` tells a browser's containers apart."""

    cookie: Cookie
    port: int | None = None
    jar: str | None = None


@dataclass(slots=True)
class Contents:
    """`unusable` lists, as (what, why), the things that no login can hold. `shield` is from our own export."""

    entries: list[Entry] = field(default_factory=list)
    origins: list[OriginStorage] = field(default_factory=list)
    unusable: list[tuple[str, str]] = field(default_factory=list)
    user_agent: str | None = None
    shield: frozenset[str] = frozenset()

    def add(self, entry: Entry) -> None:
        self._check_room()
        self.entries.append(entry)

    def drop(self, what: str, why: str) -> None:
        self._check_room()
        self.unusable.append((what, why))

    def _check_room(self) -> None:
        if len(self.entries) + len(self.unusable) >= MAX_COOKIES:
            raise ValueError(TOO_MANY)
