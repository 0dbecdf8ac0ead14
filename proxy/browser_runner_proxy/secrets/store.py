"""The one live copy of a login, which all its runs share, and the protocol of whatever keeps it."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, field, replace
from typing import Protocol

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey
from browser_runner_proxy.secrets.libraries import Issuer, issuers_of, library_endpoints
from browser_runner_proxy.secrets.login import Login, TokenEndpoint
from browser_runner_proxy.secrets.oauth.grants import COOKIE_GRANT, Grant, grants_in
from browser_runner_proxy.secrets.values.classify import values_of

FORMAT = 2
MAX_COOKIES = 20_000


class LoginEnded(Exception):
    """The login is revoked, expired or unreadable. The message says which."""


@dataclass(frozen=True, slots=True)
class Version:
    """`sign_in` changes when a person signs in again, and `generation` counts the changes since."""

    sign_in: str
    generation: int = 0


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A login at one version. `changed` has the generation at which a key was last set or deleted.

    `issuers` are those that the login's JWTs named at sign-in.
    """

    login: Login
    version: Version
    changed: Mapping[CookieKey | str, int] = field(default_factory=dict, repr=False)
    grants: Mapping[str, Grant] = field(default_factory=dict, repr=False)
    issuers: tuple[Issuer, ...] = ()

    @classmethod
    def first(cls, login: Login) -> "Snapshot":
        """A new sign-in."""
        return cls(login, Version(os.urandom(8).hex()), issuers=issuers_of(login))

    @property
    def token_endpoints(self) -> tuple[TokenEndpoint, ...]:
        """Those that were seen, that of the operator, and those of the login's libraries."""
        given = (TokenEndpoint(self.login.token_endpoint),) if self.login.token_endpoint else ()
        return (*self.login.learned.token_endpoints, *given, *library_endpoints(self.issuers))

    def refreshes_at(self, url: str) -> bool:
        return any(endpoint.refreshes and endpoint.url == url for endpoint in self.token_endpoints)

    def for_sites(self, sites: Iterable[Site]) -> "Snapshot":
        """Without the cookies and storage of other sites, and the tokens that those stored or issued."""
        login = self.login.for_sites(sites)
        kept = set(grants_in(values_of(login)))
        for name, grant in self.grants.items():
            issuer = grant.endpoint or login.token_endpoint
            if name.startswith(COOKIE_GRANT) and issuer and login.covers(parse_url(issuer)[0]):
                kept.add(name)
        return replace(self.advanced(login), grants={name: g for name, g in self.grants.items() if name in kept})

    def unchanged_since(self, key: CookieKey | str, seen: Version) -> bool:
        """The compare of compare-and-set: whether a writer who last read `seen` may write the key."""
        return seen.sign_in == self.version.sign_in and self.changed.get(key, 0) <= seen.generation

    def advanced(self, login: Login, *keys: CookieKey | str) -> "Snapshot":
        """The next generation, in which the keys have changed."""
        version = replace(self.version, generation=self.version.generation + 1)
        changed = {**self.changed, **dict.fromkeys(keys, version.generation)}
        if len(changed) > 2 * MAX_COOKIES:
            changed = dict(sorted(changed.items(), key=lambda item: item[1])[-MAX_COOKIES:])
        return replace(self, login=login, version=version, changed=changed)

    def with_cookies(self, cookies: list[Cookie], seen: Version, now: float) -> "Snapshot":
        """Set the cookies (an expired one deletes), except where someone has written since `seen`."""
        accepted = {cookie.key: cookie for cookie in cookies if self.unchanged_since(cookie.key, seen)}
        jar = {cookie.key: cookie for cookie in self.login.cookies}
        if all(_changes_nothing(new, jar.get(key), now) for key, new in accepted.items()):
            return self
        # Setting a value again only moves its expiry. That must not shut out a rotation that is on its way.
        keys = [k for k, new in accepted.items() if k not in jar or jar[k].value != new.value or new.expired(now)]
        kept = [cookie for cookie in (jar | accepted).values() if not cookie.expired(now)]
        return self.advanced(replace(self.login, cookies=tuple(kept[:MAX_COOKIES])), *keys)

    def with_grant(self, name: str, grant: Grant, login: Login) -> "Snapshot":
        return replace(self.advanced(login), grants={**self.grants, name: grant})

    def to_bytes(self) -> bytes:
        """Holds the real values: seal it before it is stored."""
        data = {
            "format": FORMAT,
            "login": self.login.to_json(),
            "version": asdict(self.version),
            "changed": list(self.changed.items()),
            "grants": {name: asdict(grant) for name, grant in self.grants.items()},
            "issuers": self.issuers,
        }
        return json.dumps(data).encode()

    @classmethod
    def from_bytes(cls, text: bytes) -> "Snapshot":
        data = json.loads(text)
        if data["format"] not in (1, FORMAT):
            raise ValueError(f"the login is stored in format {data['format']}; this runner reads up to {FORMAT}")
        login = Login.from_json(data["login"])
        changed = {key if isinstance(key, str) else CookieKey(*key): at for key, at in data["changed"]}
        if "issuers" in data:
            issuers = tuple(Issuer(*issuer) for issuer in data["issuers"])
        else:
            untouched = tuple(storage for storage in login.origins if storage_key(storage.origin) not in changed)
            issuers = issuers_of(replace(login, origins=untouched))
        return cls(
            login,
            Version(**data["version"]),
            changed,
            {name: Grant.from_json(grant) for name, grant in data["grants"].items()},
            issuers,
        )


def storage_key(origin: Origin) -> str:
    """The key in `Snapshot.changed` for a run's save of the origin's storage."""
    return f"storage of {origin}"


def _changes_nothing(new: Cookie, old: Cookie | None, now: float) -> bool:
    """Many sites set a cookie again with each response. An expiry that has hardly moved is not worth a write."""
    if old is None:
        return new.expired(now)
    if old.expires is None or new.expires is None:
        return new == old
    return replace(new, expires=old.expires) == old and abs(new.expires - old.expires) < (old.expires - now) / 100


class LoginStore(Protocol):
    """Every method raises `LoginEnded` once the login is revoked, expired or unreadable."""

    def check(self) -> None: ...

    def read(self) -> Snapshot:
        """The newest snapshot. Called for every request: while nothing has changed, return the same object."""

    def update(self, change: Callable[[Snapshot], Snapshot]) -> Snapshot:
        """Apply `change` to the newest snapshot and store the result, as one step for all processes.

        `change` is pure, so it may be tried again. It returns its argument when there is nothing to store.
        """

    def refresh_lock(self) -> AbstractAsyncContextManager[object]:
        """Held by one task at a time, in all processes. It comes free soon after its holder dies."""


class MemoryLoginStore:
    """A login that lasts for one run."""

    def __init__(self, login: Login) -> None:
        import asyncio  # Slow to import, and commands that only list sessions load this module.

        self._snapshot = Snapshot.first(login)
        self._lock = asyncio.Lock()

    def check(self) -> None:
        """Nothing ends this login but the end of its run."""

    def read(self) -> Snapshot:
        return self._snapshot

    def update(self, change: Callable[[Snapshot], Snapshot]) -> Snapshot:
        self._snapshot = change(self._snapshot)
        return self._snapshot

    def refresh_lock(self) -> AbstractAsyncContextManager[object]:
        return self._lock


class PinningStore:
    """Saves reads of the vault: within `with store:`, `read` gives what was read on entering, or updated since.

    Never await inside the block. Changes by other runs then simply count as having come just after it.
    `check` always asks the store itself. `latest` never does: it is what the last read or update gave.
    """

    def __init__(self, store: LoginStore) -> None:
        self._store = store
        self._is_pinned = False
        self.latest = store.read()

    def __enter__(self) -> None:
        self.latest, self._is_pinned = self._store.read(), True

    def __exit__(self, *_: object) -> None:
        self._is_pinned = False

    def check(self) -> None:
        self._store.check()

    def read(self) -> Snapshot:
        if not self._is_pinned:
            self.latest = self._store.read()
        return self.latest

    def update(self, change: Callable[[Snapshot], Snapshot]) -> Snapshot:
        self.latest = self._store.update(change)
        return self.latest

    def refresh_lock(self) -> AbstractAsyncContextManager[object]:
        return self._store.refresh_lock()
