"""What a login shields, what it lets into the container, and what cannot work with a stand-in. Names only."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.libraries import library_places
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.notices import option_for
from browser_runner_proxy.secrets.oauth.grants import REFRESH, role_in_grant
from browser_runner_proxy.secrets.store import Snapshot
from browser_runner_proxy.secrets.values.classify import Value, Why, names_for, values_of
from browser_runner_proxy.secrets.values.guesses import claims_of, is_opaque
from browser_runner_proxy.secrets.values.leaves import REPLY

_AT_A_PRICE = "lets the job see it"
# Values that pages are known to compute with: a pattern for the name, why no stand-in works, and any other way out.
_COMPUTED_WITH = [
    (r"cookie (SAPISID|__Secure-[13]PAPISID)$", "the page hashes it into its Authorization header", ""),
    (
        r"cookie msal\.cache\.encryption\.key$",
        "MSAL decrypts its cache with it",
        ", and with the cache also readable, every token. With the cache in sessionStorage, none enters",
    ),
    (r".* okta-token-storage\.(idToken|accessToken)\.", "Okta's library verifies it in the page at each renewal", ""),
]


@dataclass(frozen=True, slots=True)
class DescribedValue:
    name: str
    shielded: bool
    scrubbed: bool
    why: str


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Something that will not work as the login stands, and the choice that the operator has."""

    name: str
    why: str
    choice: str


@dataclass(frozen=True, slots=True)
class Description:
    """`shielded` and `readable` are items, such as "cookie sid" or "localStorage auth".

    An item is shielded if it holds a secret, and none that stays real. `values` leave out ordinary data inside items.
    `unknown_names` were given to `--shield` or `--readable`, and match nothing.
    """

    shielded: tuple[str, ...]
    readable: tuple[str, ...]
    values: tuple[DescribedValue, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    unknown_names: tuple[str, ...] = ()


def describe(login: Login) -> Description:
    values = values_of(login)
    items = dict.fromkeys(f"cookie {cookie.name}" for cookie in login.cookies)
    for storage in login.origins:
        items |= dict.fromkeys(f"localStorage {name}" for name in storage.local_storage)
        items |= dict.fromkeys(f"sessionStorage {name}" for name in storage.session_storage)
        items |= {f"IndexedDB {db['name']}/{s['name']}": None for db in storage.indexed_db for s in db["stores"]}
    exposed = {v.leaf.item for v in values if v.why is Why.READABLE and (role_in_grant(v) or is_opaque(v.leaf.text))}
    shielded = {value.leaf.item for value in values if value.shielded} - exposed
    shielded |= {item for item in items if re.sub(r"^(cookie .*)\.\d+$", r"\1", item) in shielded}
    telling = (v for v in values if len(v.leaf.path) == 3 or v.why not in (Why.PLAIN, Why.HARMLESS))
    said = {name for name in login.shield | login.readable if not name.startswith(f"{REPLY}.")}
    return Description(
        shielded=tuple(item for item in items if item in shielded),
        readable=tuple(item for item in items if item not in shielded),
        values=tuple(dict.fromkeys(DescribedValue(v.name, v.shielded, v.scrubbed, v.why.value) for v in telling)),
        obstacles=tuple(dict.fromkeys((*_computed_with(values), *_unreachable(login, values)))),
        unknown_names=tuple(sorted(said and said - {name for value in values for name in names_for(value.leaf)})),
    )


def _computed_with(values: Sequence[Value]) -> Iterator[Obstacle]:
    for value in (value for value in values if value.shielded):
        choice = f"{option_for('--readable', value.name)} {_AT_A_PRICE}"
        for pattern, why, more in _COMPUTED_WITH:
            if re.match(pattern, value.name):
                yield Obstacle(value.name, why, f"{choice}{more}.")
        if "cnf" in claims_of(value.leaf.text):
            why = "it is bound to a key (DPoP) that cannot be taken out of the browser that signed in"
            yield Obstacle(value.name, why, "Use an API key with --secret, or a client that does not bind its tokens.")


def _unreachable(login: Login, values: Sequence[Value]) -> Iterator[Obstacle]:
    snapshot = Snapshot.first(login)
    refresh = next((value for value in values if value.shielded and role_in_grant(value) == REFRESH), None)
    endpoints = [parse_url(endpoint.url)[0] for endpoint in snapshot.token_endpoints if endpoint.refreshes]
    if refresh and not endpoints:
        why = "its token endpoint is not known, so the login ends when its access token expires"
        yield Obstacle(refresh.name, why, "Name the endpoint with --token-endpoint URL.")
    # An app may reach its library through a host of its own.
    seen = {place.field for place in login.learned.places}
    needed = [parse_url(place.origin)[0] for place in library_places(snapshot.issuers) if place.field not in seen]
    if endpoints and not any(map(login.covers, endpoints)) and (refresh or login.learned.token_endpoints):
        needed.append(endpoints[0])
    for origin in (origin for origin in needed if not login.covers(origin)):
        why = "the app sends its tokens there, and it is not one of the login's sites"
        yield Obstacle(origin.site, why, f"Sign in or import again with --site {origin.site} as well, and allow it.")
