"""A cookie, and the rules for where it is sent (RFC 6265bis, as Chromium reads it)."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import ip_literal

type SameSite = Literal["Strict", "Lax", "None"]

MAX_PAIR_BYTES = 4096
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class CookieKey(NamedTuple):
    """What makes two cookies the same cookie. `domain` starts with a dot unless the cookie is host-only."""

    name: str
    domain: str
    path: str
    partition: str | None = None
    cross_site: bool = False


@dataclass(frozen=True, slots=True)
class Cookie:
    """`domain` is a canonical host with no leading dot. `expires` is Unix time, or None for a session cookie.

    `http_only` and `same_site` are None where the source did not say. `partition` is the top-level site of a
    partitioned cookie ("https://example.com"), and `cross_site` says that it was set below a cross-site frame.
    """

    name: str
    value: str = field(repr=False)
    domain: str
    path: str = "/"
    host_only: bool = True
    expires: float | None = None
    secure: bool = False
    http_only: bool | None = None
    same_site: SameSite | None = None
    partition: str | None = None
    cross_site: bool = False

    @property
    def key(self) -> CookieKey:
        domain = self.domain if self.host_only else f".{self.domain}"
        return CookieKey(self.name, domain, self.path, self.partition, self.cross_site)

    def expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now

    def matches_host(self, host: str) -> bool:
        return host == self.domain or (not self.host_only and domain_matches(host, self.domain))

    def fits(self, origin: Origin, path: str, now: float) -> bool:
        """Whether domain, path, expiry and Secure let the cookie go with a request."""
        return (
            self.matches_host(origin.host)
            and path_matches(path, self.path)
            and not self.expired(now)
            and (not self.secure or is_secure(origin))
        )

    def flaw(self) -> str | None:
        """Why Chromium would refuse to store this cookie, if it would."""
        pair = self.name + self.value
        if not pair:
            return "it has neither a name nor a value"
        if _CONTROL.search(pair + self.path) or ";" in pair or "=" in (self.name or self.value):
            return "it holds a character that no cookie may hold"
        if len(to_wire(pair)) > MAX_PAIR_BYTES:
            return f"it is longer than {MAX_PAIR_BYTES} bytes"
        if not self.path.startswith("/"):
            return "its path does not start with /"
        if not self.secure and (self.same_site == "None" or self.partition is not None):
            return "it is SameSite=None or Partitioned, but not Secure"
        return None if self._keeps_its_prefix() else "it lacks the attributes that its name's prefix demands"

    def _keeps_its_prefix(self) -> bool:
        name = (self.name or self.value).lower()
        if not name.startswith(("__secure-", "__host-", "__http-")):
            return True
        if name.startswith("__host-") and not (self.host_only and self.path == "/"):
            return False
        if name.startswith(("__http-", "__host-http-")) and self.http_only is False:
            return False
        return self.secure and bool(self.name)

    def to_playwright(self) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "name": self.name,
            "value": self.value,
            "domain": self.key.domain,
            "path": self.path,
            "expires": -1 if self.expires is None else self.expires,
            "httpOnly": bool(self.http_only),
            "secure": self.secure,
            "sameSite": self.same_site or "Lax",
        }
        if self.partition is not None:
            entry |= {"partitionKey": self.partition, "_crHasCrossSiteAncestor": self.cross_site}
        return entry

    @classmethod
    def from_playwright(cls, entry: Mapping[str, Any]) -> "Cookie":
        """Read an entry as Playwright itself writes it. Files that people bring go through the importers."""
        expires = entry.get("expires", -1)
        partition = entry.get("partitionKey")
        return cls(
            name=entry["name"],
            value=entry["value"],
            domain=entry["domain"].lstrip(".").strip("[]"),
            path=entry.get("path", "/"),
            host_only=not entry["domain"].startswith("."),
            expires=None if expires == -1 else expires,
            secure=entry.get("secure", False),
            http_only=entry.get("httpOnly"),
            same_site=entry.get("sameSite"),
            partition=partition,
            cross_site=partition is not None and entry.get("_crHasCrossSiteAncestor", True),
        )


def to_wire(text: str) -> str:
    """A cookie's text as it stands in a header: its UTF-8 bytes, read as Latin-1."""
    return text.encode("utf-8", "surrogateescape").decode("latin-1")


def from_wire(text: str) -> str:
    return text.encode("latin-1").decode("utf-8", "surrogateescape")


def is_loopback(host: str) -> bool:
    if address := ip_literal(host):
        return address.is_loopback
    return host == "localhost" or host.endswith(".localhost")


def is_secure(origin: Origin) -> bool:
    return origin.scheme == "https" or is_loopback(origin.host)


def domain_matches(host: str, domain: str) -> bool:
    return host == domain or (host.endswith(f".{domain}") and not ip_literal(host))


def domains_of(host: str) -> Iterator[str]:
    """Every domain whose cookies could go to the host."""
    while host:
        yield host
        host = host.partition(".")[2]


def path_matches(path: str, cookie_path: str) -> bool:
    if not path.startswith(cookie_path):
        return False
    return cookie_path.endswith("/") or path[len(cookie_path) : len(cookie_path) + 1] in ("", "/")
