"""A login: what a browser held for some sites once a person had signed in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie


@dataclass(frozen=True, slots=True)
class OriginStorage:
    """`indexed_db` is the list of databases, as Playwright's storageState encodes it.

    `derived` keeps what was worked out from this storage, since megabytes of it take a second to go through.
    """

    origin: Origin
    local_storage: Mapping[str, str] = field(default_factory=dict, repr=False)
    indexed_db: Sequence[Any] = field(default=(), repr=False)
    session_storage: Mapping[str, str] = field(default_factory=dict, repr=False)
    derived: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def to_playwright(self) -> dict[str, Any]:
        """Playwright's own format has no `sessionStorage`. It is added in the form of `localStorage`."""
        optional = {"indexedDB": list(self.indexed_db), "sessionStorage": _listed(self.session_storage)}
        entry = {"origin": str(self.origin), "localStorage": _listed(self.local_storage)}
        return entry | {kind: items for kind, items in optional.items() if items}

    @classmethod
    def from_playwright(cls, entry: Mapping[str, Any]) -> "OriginStorage":
        local, session = (
            {item["name"]: item["value"] for item in entry.get(kind, ())} for kind in ("localStorage", "sessionStorage")
        )
        return cls(parse_url(entry["origin"])[0], local, tuple(entry.get("indexedDB", ())), session)


def _listed(items: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in items.items()]


@dataclass(frozen=True, slots=True)
class Place:
    """A part of a request in which the stand-in for the named `value` is swapped for the real one.

    A header place holds for every request to the origin. Any other holds only for its method and literal path, and
    while `binding`, a digest of the fields that select what the server does, is the same.
    """

    value: str
    kind: Literal["header", "query", "body", "message"]
    field: str
    origin: str
    method: str = ""
    path: str = ""
    binding: str = ""

    def __str__(self) -> str:
        if self.kind == "header":
            return f"{self.value} in the header {self.field} of requests to {self.origin}"
        return f"{self.value} in the {self.kind} field {self.field} of {self.method} {self.origin}{self.path}"


@dataclass(frozen=True, slots=True)
class TokenEndpoint:
    """A URL whose replies hold new tokens. If it `refreshes`, it may be sent the login's refresh token.

    `fields` are the names, beyond OAuth's own, that the app's refresh request was seen to have; `name=word` must be
    there with that value. `keys` are the names under which the reply held a token. A URL that also serves other calls
    has a `binding`, as a place does. One that does not refresh may end in `*`.
    """

    url: str
    refreshes: bool = True
    fields: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    method: str = "POST"
    binding: str | None = None


@dataclass(frozen=True, slots=True)
class Learned:
    """What was seen in a browser that no agent had touched.

    `sent` names the values that were sent as credentials, and `served` those that the site wrote into a page.
    `anti_csrf` are those that it wrote into its forms, and that no page sent in a credential's header.
    """

    sent: frozenset[str] = frozenset()
    served: frozenset[str] = frozenset()
    places: tuple[Place, ...] = ()
    token_endpoints: tuple[TokenEndpoint, ...] = ()
    anti_csrf: frozenset[str] = frozenset()

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), **{name: sorted(getattr(self, name)) for name in ("sent", "served", "anti_csrf")}}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Learned":
        return cls(
            frozenset(data["sent"]),
            frozenset(data["served"]),
            tuple(Place(**place) for place in data["places"]),
            tuple(
                TokenEndpoint(**{**endpoint, "fields": tuple(endpoint["fields"]), "keys": tuple(endpoint["keys"])})
                for endpoint in data["token_endpoints"]
            ),
            frozenset(data.get("anti_csrf", ())),
        )


@dataclass(frozen=True, slots=True)
class ProbeAnswer:
    """Where a GET ended after its redirects. `url` has no query, and `has_form` means a sign-in form."""

    status: int
    url: str
    has_form: bool = False


@dataclass(frozen=True, slots=True)
class Probe:
    """A GET that shows whether the login still works. `signed_out` is its answer without the login.

    If the login is a stored token, `token` names it, and it is sent as `header: scheme TOKEN`.
    """

    url: str = field(repr=False)
    signed_out: ProbeAnswer
    token: str | None = None
    header: str = "authorization"
    scheme: str = ""


@dataclass(frozen=True, slots=True)
class Login:
    """`shield` and `readable` name cookies, storage keys or leaves inside them, as the operator gave them.

    `token_endpoint` is the URL that the operator gave. Each of `signed_out_patterns` matches a sign-in page: a URL,
    a URL with no scheme, or a path, in which `*` stands for any text. A query in the page's URL is ignored unless
    the pattern has one. `first_origins` is the storage of the sign-in, once a run has saved over `origins`.
    """

    sites: tuple[Site, ...]
    cookies: tuple[Cookie, ...] = ()
    origins: tuple[OriginStorage, ...] = ()
    user_agent: str | None = None
    token_endpoint: str | None = None
    readable: frozenset[str] = frozenset()
    shield: frozenset[str] = frozenset()
    signed_out_patterns: tuple[str, ...] = ()
    start_url: str | None = None
    probe: Probe | None = None
    learned: Learned = Learned()
    first_origins: tuple[OriginStorage, ...] | None = None

    def at_sign_in(self) -> "Login":
        """The login with no storage that a job has written."""
        return self if self.first_origins is None else replace(self, origins=self.first_origins, first_origins=None)

    def with_places(self, places: Iterable[Place]) -> "Login":
        merged = tuple(dict.fromkeys((*self.learned.places, *places)))
        return replace(self, learned=replace(self.learned, places=merged))

    def with_token_endpoints(self, endpoints: Iterable[TokenEndpoint]) -> "Login":
        merged = tuple(dict.fromkeys((*self.learned.token_endpoints, *endpoints)))
        return replace(self, learned=replace(self.learned, token_endpoints=merged))

    def covers(self, origin: Origin) -> bool:
        return any(site.matches(origin) for site in self.sites)

    def for_sites(self, sites: Iterable[Site]) -> "Login":
        """The same login for these sites, with only the cookies and storage that they can receive."""
        login = replace(self, sites=tuple(sites))
        return replace(
            login,
            cookies=tuple(c for c in self.cookies if any(reaches(c, site) for site in login.sites)),
            origins=tuple(storage for storage in self.origins if login.covers(storage.origin)),
            first_origins=self.first_origins and tuple(s for s in self.first_origins if login.covers(s.origin)),
        )

    def to_storage_state(self) -> dict[str, Any]:
        """The real values, in Playwright's format."""
        return {
            "cookies": [cookie.to_playwright() for cookie in self.cookies],
            "origins": [storage.to_playwright() for storage in self.origins],
        }

    def to_json(self) -> dict[str, Any]:
        """Unlike a storageState, this loses nothing."""
        return {
            "sites": [str(site) for site in self.sites],
            "cookies": [{name: getattr(cookie, name) for name in Cookie.__match_args__} for cookie in self.cookies],
            "origins": [storage.to_playwright() for storage in self.origins],
            "user_agent": self.user_agent,
            "token_endpoint": self.token_endpoint,
            "readable": sorted(self.readable),
            "shield": sorted(self.shield),
            "signed_out": list(self.signed_out_patterns),
            "start_url": self.start_url,
            "probe": self.probe and asdict(self.probe),
            "learned": self.learned.to_json(),
            "first_origins": self.first_origins and [storage.to_playwright() for storage in self.first_origins],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Login":
        """Also reads a login of format 1, which ends at `readable` and has at most one `signed_out` pattern."""
        patterns, probe, first = data["signed_out"] or (), data.get("probe"), data.get("first_origins")
        return cls(
            sites=tuple(Site.parse(site) for site in data["sites"]),
            cookies=tuple(Cookie(**cookie) for cookie in data["cookies"]),
            origins=tuple(OriginStorage.from_playwright(entry) for entry in data["origins"]),
            user_agent=data["user_agent"],
            token_endpoint=data["token_endpoint"],
            readable=frozenset(data["readable"]),
            shield=frozenset(data.get("shield", ())),
            signed_out_patterns=(patterns,) if isinstance(patterns, str) else tuple(patterns),
            start_url=data.get("start_url"),
            probe=probe and Probe(**{**probe, "signed_out": ProbeAnswer(**probe["signed_out"])}),
            learned=Learned.from_json(data["learned"]) if "learned" in data else Learned(),
            first_origins=None if first is None else tuple(map(OriginStorage.from_playwright, first)),
        )


def reaches(cookie: Cookie, site: Site) -> bool:
    """Whether some host of the site would be sent the cookie."""
    if site.matches_host(cookie.domain):
        return True
    return cookie.matches_host(site.host) and not cookie.host_only
