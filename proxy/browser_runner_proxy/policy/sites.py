"""Hosts and URLs as a browser reads them, and the site patterns that a policy lists."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Literal

import ada_url
from publicsuffixlist import PSLFILE, PublicSuffixList

from browser_runner_proxy.http import DEFAULT_PORTS, Origin

_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_LOCAL_SUFFIXES = ("localhost", "test", "internal", "local")
_MAX_HOST = 253
_PLAIN_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_SITE = re.compile(
    r"(?:(?P<scheme>[a-z][a-z0-9+.-]*)://)?(?P<wildcard>\*\.)?(?P<host>\[[^\]]*\]|[^:/?#]*)"
    r"(?::(?P<port>[^/?#]*))?(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_EXAMPLES = 'Write a site as "example.com", "*.example.com", "localhost:3000" or "https://example.com".'


@lru_cache(maxsize=1024)
def canonical_host(text: str) -> str:
    """Lower case, punycode, no trailing dot; an IP address in its usual form, IPv6 without brackets."""
    is_ipv6 = ":" in text
    bare = text.removeprefix("[").removesuffix("]") if is_ipv6 else text
    try:
        # The URL parser would drop these, or end the host at them.
        if not bare or len(bare) > 4 * _MAX_HOST or re.search(r"[\x00-\x20/\\?#@\[\]]", bare):
            raise ValueError
        return _host_of(ada_url.URL(f"http://[{bare}]/" if is_ipv6 else f"http://{bare}/"))
    except ValueError:
        raise ValueError(f'"{text[:_MAX_HOST]}" is not a host name or an IP address.') from None


def parse_url(text: str) -> tuple[Origin, str]:
    """The origin and the target (path and query) that a browser would request for this URL."""
    try:
        url = ada_url.URL(text)
        scheme = _SCHEMES[url.protocol.removesuffix(":")]
        origin = Origin(scheme, _host_of(url), int(url.port or DEFAULT_PORTS[scheme]))
    except (ValueError, KeyError):
        raise ValueError('not a web address. Write it in full, such as "https://example.com/page".') from None
    has_query = "?" in url.href.partition("#")[0]
    return origin, url.pathname + (url.search or "?" * has_query)


def _host_of(url: ada_url.URL) -> str:
    return url.hostname.strip("[]").removesuffix(".") or url.hostname


def ip_literal(host: str) -> IPv4Address | IPv6Address | None:
    """The address that a canonical host spells, if it is not a name."""
    if ":" not in host and not host[-1:].isdigit():
        return None
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_local_name(host: str) -> bool:
    """Whether this is a one-word host, or a name under a suffix that public DNS does not have."""
    return ":" not in host and ("." not in host or host.rpartition(".")[2] in _LOCAL_SUFFIXES)


@cache
def _suffix_lines() -> list[str]:
    return Path(PSLFILE).read_text(encoding="utf-8").splitlines()


@lru_cache(maxsize=64)
def _suffixes(top_level: str, only_icann: bool) -> PublicSuffixList:
    # Parsing the whole list would add a twentieth of a second to every command.
    lines = [line for line in _suffix_lines() if line.endswith((top_level, "==="))]
    return PublicSuffixList(lines, accept_encoded_idn=False, only_icann=only_icann)


@lru_cache(maxsize=1024)
def registrable_domain(host: str, *, only_icann: bool = False) -> str | None:
    """The public suffix of a canonical host plus one label. None for a public suffix or an IP address."""
    if ip_literal(host):
        return None
    readable = ada_url.idna_to_unicode(host) if "xn--" in host else host
    domain = _suffixes(readable.rpartition(".")[2], only_icann).privatesuffix(readable)
    return ".".join(host.split(".")[-1 - domain.count(".") :]) if domain else None


def is_public_suffix(host: str) -> bool:
    """As in the list's own algorithm, every one-word name is a suffix."""
    return not ip_literal(host) and registrable_domain(host) is None


@dataclass(frozen=True, slots=True)
class Site:
    """A set of origins. `host` is canonical, or "*" for every public site. A `port` of None means 443 and 80."""

    host: str
    port: int | Literal["*"] | None = None
    scheme: str | None = None
    subdomains: bool = False

    @classmethod
    def of(cls, origin: Origin) -> "Site":
        """Exactly this origin."""
        return cls(origin.host, origin.port, origin.scheme)

    @classmethod
    def parse(cls, text: str) -> "Site":
        text = text.strip()
        if text == "*":
            return cls("*")
        if text.count(":") > 1 and ip_literal(text):
            text = f"[{text}]"
        parts = _SITE.fullmatch(text)
        assert parts, "every part of the pattern is optional"
        if "@" in text.removesuffix(parts["rest"]):
            raise ValueError(f"a site has no user name or password in it.\n{_EXAMPLES}")
        scheme = _parse_scheme(parts["scheme"])
        port = _parse_port(parts["port"], text) or DEFAULT_PORTS.get(scheme or "")
        site = cls(_parse_host(parts["host"], text), port, scheme, bool(parts["wildcard"]))
        if parts["rest"] not in ("", "/"):
            raise ValueError(f'a site has no path or query.\nWrite "{site}", and name paths in rules.')
        site._refuse_if_too_wide(has_port=parts["port"] is not None)
        return site

    def _refuse_if_too_wide(self, *, has_port: bool) -> None:
        host = self.host
        if ip_literal(host):
            if self.subdomains:
                raise ValueError(f'an IP address has no subdomains.\nWrite "{Site(host, self.port)}".')
        elif "." not in host and not self.subdomains:
            if host == "localhost" or has_port:
                return
            if _suffixes(host, False).is_public(f"_.{host}") or host in _suffix_lines():
                raise _public_suffix_error(self)
            raise ValueError(
                f'"{host}" is one word, which is usually a slip.\n'
                f'Write the whole name, such as "github.com", or give a local host its port: "{host}:3000".'
            )
        elif host not in _LOCAL_SUFFIXES and is_public_suffix(host):
            # A few hosting suffixes, such as s3.amazonaws.com, are also sites. An origin names that site alone.
            is_also_a_site = not self.subdomains and registrable_domain(host, only_icann=True)
            if not (is_also_a_site and self.scheme):
                raise _public_suffix_error(self, f' For that one host, write "https://{host}".' * bool(is_also_a_site))

    @property
    def is_everything(self) -> bool:
        return self.host == "*"

    def matches_host(self, host: str) -> bool:
        if self.is_everything:
            address = ip_literal(host)
            return address.is_global if address else not is_local_name(host)
        return host.endswith(f".{self.host}") if self.subdomains else host == self.host

    def matches(self, origin: Origin) -> bool:
        return self.matches_host(origin.host) and self.scheme in (None, origin.scheme) and self._has_port(origin.port)

    def overlaps(self, other: "Site") -> bool:
        """Whether some origin belongs to both."""
        return (
            (self.host == other.host and self.subdomains == other.subdomains)
            or self.matches_host(other._some_host())
            or other.matches_host(self._some_host())
        ) and (
            (None in (self.scheme, other.scheme) or self.scheme == other.scheme)
            and any(self._has_port(port) and other._has_port(port) for port in (self.port, other.port, 80, 443))
        )

    def _has_port(self, port: int | str | None) -> bool:
        return port in (80, 443) if self.port is None else self.port in ("*", port)

    def _some_host(self) -> str:
        return f"_.{self.host}" if self.subdomains else self.host

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else "*." * self.subdomains + self.host
        needs_port = "." not in host and ":" not in host and host != "localhost"
        is_implied = self.port is None or (self.port == DEFAULT_PORTS.get(self.scheme or "") and not needs_port)
        return (f"{self.scheme}://" if self.scheme else "") + host + ("" if is_implied else f":{self.port}")


def site_text(origin: Origin) -> str | None:
    """The shortest spelling of a site that has this origin, if a policy can name it."""
    for text in (origin.site, str(Site.of(origin))):
        try:
            site = Site.parse(text)
        except ValueError:
            continue
        # A page can ask for the host `*.example.com`.
        if site.host == origin.host and not site.is_everything:
            return text
    return None


def _parse_scheme(text: str | None) -> str | None:
    if text is not None and text.lower() not in _SCHEMES:
        raise ValueError(f'"{text}://" is not a web scheme: only http and https pass.\n{_EXAMPLES}')
    return text and _SCHEMES[text.lower()]


def _parse_port(text: str | None, site: str) -> int | Literal["*"] | None:
    if text is None:
        return None
    if text == "*":
        return "*"
    if not re.fullmatch("[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ValueError(f'"{site}" has no valid port: a port is a number from 1 to 65535, or *.\n{_EXAMPLES}')
    return int(text)


def _parse_host(text: str, site: str) -> str:
    if re.search(r"[,;\s]", text):
        raise ValueError(f'"{site}" looks like several sites.\nGive each one on its own.')
    if "*" in text:
        raise ValueError(f'in "{site}", * may stand only alone, for the subdomains or for the port.\n{_EXAMPLES}')
    if text.startswith(".") and text.strip("."):
        bare = text.strip(".")
        raise ValueError(f'"{site}" starts with a dot.\nWrite "{bare}" for that host, "*.{bare}" for its subdomains.')
    try:
        host = canonical_host(text)
    except ValueError:
        host = ""
    if len(host) > _MAX_HOST or not (":" in host or _PLAIN_NAME.fullmatch(host)):
        raise ValueError(f'"{site[:_MAX_HOST]}" is not a site.\n{_EXAMPLES}')
    return host


def _public_suffix_error(site: Site, more: str = "") -> ValueError:
    example = "github.com" if site.host == "com" else f"example.{site.host}"
    return ValueError(
        f'"{site}" is a public suffix: anyone can have a site under .{site.host}.\n'
        f'Name the site itself, such as "{example}".{more}'
    )
