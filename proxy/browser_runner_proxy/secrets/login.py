"""A login: what a browser held for some sites once a person had signed in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie


@dataclass(frozen=True, slots=True)
class OriginStorage:
    """`indexed_db` is the list of databases, as Playwright's storageState encodes it."""

    origin: Origin
    local_storage: Mapping[str, str] = field(default_factory=dict, repr=False)
    indexed_db: Sequence[Any] = field(default=(), repr=False)

    def to_playwright(self) -> dict[str, Any]:
        items = [{"name": name, "value": value} for name, value in self.local_storage.items()]
        entry = {"origin": str(self.origin), "localStorage": items}
        return {**entry, "indexedDB": list(self.indexed_db)} if self.indexed_db else entry

    @classmethod
    def from_playwright(cls, entry: Mapping[str, Any]) -> "OriginStorage":
        items = {item["name"]: item["value"] for item in entry.get("localStorage", ())}
        return cls(parse_url(entry["origin"])[0], items, tuple(entry.get("indexedDB", ())))


@dataclass(frozen=True, slots=True)
class Login:
    """`readable` names the cookies that pages may read as they are. `token_endpoint` is a URL.

    `signed_out` is a pattern for the sign-in page: a URL, a URL with no scheme, or a path, in which `*` stands
    for any text. A query in the page's URL is ignored unless the pattern has one.
    """

    sites: tuple[Site, ...]
    cookies: tuple[Cookie, ...] = ()
    origins: tuple[OriginStorage, ...] = ()
    user_agent: str | None = None
    token_endpoint: str | None = None
    readable: frozenset[str] = frozenset()
    signed_out: str | None = None

    def covers(self, origin: Origin) -> bool:
        return any(site.matches(origin) for site in self.sites)

    def for_sites(self, sites: Iterable[Site]) -> "Login":
        """The same login for these sites, with only the cookies and storage that they can receive."""
        login = replace(self, sites=tuple(sites))
        return replace(
            login,
            cookies=tuple(c for c in self.cookies if any(reaches(c, site) for site in login.sites)),
            origins=tuple(storage for storage in self.origins if login.covers(storage.origin)),
        )

    def to_storage_state(self) -> dict[str, Any]:
        """The real values, in Playwright's format."""
        return {
            "cookies": [cookie.to_playwright() for cookie in self.cookies],
            "origins": [storage.to_playwright() for storage in self.origins],
        }

    @classmethod
    def from_storage_state(cls, state: Mapping[str, Any], sites: Iterable[Site]) -> "Login":
        """Read a state as Playwright itself writes it, keeping only what belongs to the sites."""
        cookies = tuple(Cookie.from_playwright(entry) for entry in state.get("cookies", ()))
        origins = tuple(OriginStorage.from_playwright(entry) for entry in state.get("origins", ()))
        return cls((), cookies, origins).for_sites(sites)

    def to_json(self) -> dict[str, Any]:
        """Unlike a storageState, this loses nothing."""
        return {
            "sites": [str(site) for site in self.sites],
            "cookies": [{name: getattr(cookie, name) for name in Cookie.__match_args__} for cookie in self.cookies],
            "origins": [storage.to_playwright() for storage in self.origins],
            "user_agent": self.user_agent,
            "token_endpoint": self.token_endpoint,
            "readable": sorted(self.readable),
            "signed_out": self.signed_out,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Login":
        return cls(
            sites=tuple(Site.parse(site) for site in data["sites"]),
            cookies=tuple(Cookie(**cookie) for cookie in data["cookies"]),
            origins=tuple(OriginStorage.from_playwright(entry) for entry in data["origins"]),
            user_agent=data["user_agent"],
            token_endpoint=data["token_endpoint"],
            readable=frozenset(data["readable"]),
            signed_out=data["signed_out"],
        )


def reaches(cookie: Cookie, site: Site) -> bool:
    """Whether some host of the site would be sent the cookie."""
    if site.matches_host(cookie.domain):
        return True
    return cookie.matches_host(site.host) and not cookie.host_only
