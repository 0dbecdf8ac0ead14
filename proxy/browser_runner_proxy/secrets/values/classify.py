"""The one classifier, for cookies, storage and token replies.

Evidence comes before guesses: first what the operator said, then what a browser did that no agent had touched, and
only then names and shapes. `Classifier._why` is the whole table.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey
from browser_runner_proxy.secrets.login import Login, OriginStorage, reaches
from browser_runner_proxy.secrets.values import guesses
from browser_runner_proxy.secrets.values.leaves import (
    COOKIE,
    INDEXED_DB,
    TOO_DEEP,
    Leaf,
    Rewrite,
    leaves_of,
    map_cookies,
    map_text,
    stored_leaves,
)

# A shorter secret would also match text that pages show in their own right.
MIN_SCRUBBED = 12
MAX_SECRET = 64 * 1024
# Values that a library publishes or compares in the open, whatever they are called.
_PUBLISHED = re.compile(r"firebase.*\.apiKey$|^cookie KEYCLOAK_SESSION(_LEGACY)?$|\.session_?[sS]tate$")


class Why(Enum):
    SHIELD = "named by --shield"
    READABLE = "named by --readable"
    SENT = "sent as a credential during sign-in"
    HARMLESS = "a flag, a time or an address"
    ANTI_CSRF = "an anti-CSRF token"
    NAMED = "named like a credential"
    JWT = "a JWT"
    IDENTIFIER = "an identifier"
    SERVED = "served in a page during sign-in"
    OPAQUE = "opaque, and nothing explains it"
    PLAIN = "ordinary data"


_CREDENTIALS = (Why.SHIELD, Why.SENT, Why.NAMED, Why.JWT)


class Value(NamedTuple):
    """A script in the sandbox sees a stand-in for a `shielded` value. A `scrubbed` one is taken out of responses."""

    leaf: Leaf
    why: Why
    shielded: bool
    scrubbed: bool

    @property
    def name(self) -> str:
        return self.leaf.name

    @property
    def is_credential(self) -> bool:
        return self.why in _CREDENTIALS


class Classifier:
    """It uses the login's sites, options and evidence, and none of its cookies or storage."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._whole = lru_cache(maxsize=4096)(self._classify_whole)

    def serves(self, login: Login) -> bool:
        return _basis(self._login) == _basis(login)

    def whole_cookie(self, cookie: Cookie) -> Value | None:
        """The value of a cookie that is, or may be, HttpOnly. None for one that belongs to scripts."""
        if cookie.http_only is False:
            return None
        return self._whole(cookie.key, cookie.value, bool(cookie.http_only))

    def _classify_whole(self, key: CookieKey, text: str, known_http_only: bool) -> Value:
        leaf = Leaf((key.domain + key.path, COOKIE, key.name), key.name, text)
        plain = leaf._replace(text=unquote(text).strip('"'))
        why = self._why(plain)
        if why in (Why.PLAIN, Why.HARMLESS, Why.IDENTIFIER):
            inside = self.values(leaves_of(partial(map_text, leaf)))
            is_bare_id = key.name.lower() in ("id", "uid") and guesses.is_opaque(plain.text)
            is_data = why is Why.PLAIN and (len(text) > 100 or guesses.is_credential_name(text))
            if is_bare_id or is_data or any(value.shielded for value in inside):
                why = Why.OPAQUE
        is_real = why in (Why.READABLE, Why.ANTI_CSRF) or (not known_http_only and guesses.is_flag_or_time(text))
        is_secret = why is Why.OPAQUE or why in _CREDENTIALS
        is_scrubbed = is_secret and _is_long_enough(why, text) and not guesses.is_sign_in_step(key.name)
        return Value(leaf, why, why is Why.SHIELD or not is_real, is_scrubbed)

    def script_cookies(self, cookies: Iterable[Cookie]) -> list[Cookie]:
        """The cookies that are taken apart. What a site outside the login leaves to its scripts stays theirs."""
        sites = self._login.sites
        return [c for c in cookies if c.http_only is False and any(reaches(c, site) for site in sites)]

    def of_cookies(self, cookies: Iterable[Cookie]) -> list[Value]:
        """The values inside the cookies that scripts can read."""
        return self.values(leaves_of(partial(map_script_cookies, self.script_cookies(cookies))))

    def of_storage(self, storage: OriginStorage) -> list[Value]:
        basis, values = storage.derived.get("values", (None, ()))
        if basis != _basis(self._login):
            values = self.values(stored_leaves(storage), {*storage.local_storage, *storage.session_storage})
            storage.derived["values"] = _basis(self._login), values
        return list(values)

    def values(self, leaves: Sequence[Leaf], keys: Iterable[str] = ()) -> list[Value]:
        """Classify leaves that are stored together. `keys` are the names of their items, which scripts can list."""
        whys, keys = [self._why(leaf) for leaf in leaves], set(keys)
        credentials = [leaf for leaf, why in zip(leaves, whys, strict=True) if why in _CREDENTIALS]
        records = {leaf.path[:4] for leaf in credentials}
        # To hide what the sandbox can read elsewhere would only break the page.
        claims = {c for leaf in credentials for c in guesses.claims_of(leaf.text).values() if isinstance(c, str)}
        identifiers = [leaf for leaf, why in zip(leaves, whys, strict=True) if why is Why.IDENTIFIER]
        public = claims | {leaf.text for leaf in identifiers}
        published = {leaf.text for leaf in identifiers if _PUBLISHED.search(leaf.name)}
        values = []
        for leaf, why in zip(leaves, whys, strict=True):
            if why is Why.OPAQUE and leaf.path[1] == INDEXED_DB and leaf.path[:4] not in records:
                why = Why.PLAIN
            elif why in (Why.OPAQUE, Why.NAMED):
                is_public = leaf.text in public if why is Why.OPAQUE else leaf.text in claims and _is_id(leaf)
                why = Why.IDENTIFIER if is_public or leaf.text in keys or leaf.text in published else why
            is_credential = why in _CREDENTIALS
            is_scrubbed = is_credential and _is_long_enough(why, leaf.text)
            values.append(Value(leaf, why, is_credential or why is Why.OPAQUE, is_scrubbed))
        return values

    def _why(self, leaf: Leaf) -> Why:
        text, label, learned = leaf.text, leaf.label, self._login.learned
        if leaf.is_divided:
            return (
                Why.SENT if leaf.name in learned.sent and self._operator_says(leaf) is not Why.READABLE else Why.PLAIN
            )
        if said := self._operator_says(leaf):
            return said
        is_named = guesses.is_credential_name(label)
        if not (is_named or learned.sent or len(text) >= 16):
            return Why.ANTI_CSRF if guesses.is_anti_csrf(label) else Why.PLAIN
        name = leaf.name
        if _PUBLISHED.search(name):
            return Why.IDENTIFIER
        if text and name in learned.sent:
            return Why.SENT
        if (
            name in learned.anti_csrf
            or guesses.is_anti_csrf(label)
            or (leaf.path[1] == COOKIE and guesses.is_anti_csrf(leaf.path[2]))
        ):
            return Why.ANTI_CSRF
        if label == TOO_DEEP:
            return Why.OPAQUE
        if guesses.is_flag_or_time(text) or (guesses.is_address(text) and not guesses.is_disguised(label, text)):
            return Why.HARMLESS
        if len(text) > MAX_SECRET:
            return Why.PLAIN
        if is_named:
            return Why.NAMED
        if guesses.JWT.fullmatch(text):
            return Why.JWT
        if guesses.is_identifier(label, text):
            return Why.IDENTIFIER
        if not (guesses.is_opaque(text) or guesses.is_misspelt(text)):
            return Why.PLAIN
        if guesses.hints_at_credential(label):
            return Why.NAMED
        if name in learned.served:
            return Why.SERVED
        if any(map(guesses.is_credential_name, leaf.path[2:-1])):
            return Why.NAMED
        is_listed_id = leaf.path[-1].isdigit() and guesses.UUID.fullmatch(text)
        return Why.IDENTIFIER if is_listed_id else Why.OPAQUE

    def _operator_says(self, leaf: Leaf) -> Why | None:
        """The narrowest name wins. To shield a whole structure leaves its flags and times, which scripts need."""
        if self._login.shield or self._login.readable:
            for at, name in enumerate(names_for(leaf)):
                if name in self._login.shield and leaf.text and (at < 2 or not guesses.is_flag_or_time(leaf.text)):
                    return Why.SHIELD if at < 2 or guesses.is_opaque(leaf.text) else Why.NAMED
                if name in self._login.readable:
                    return Why.READABLE
        return None


def _basis(login: Login) -> tuple[object, ...]:
    return login.sites, login.shield, login.readable, login.learned


def names_for(leaf: Leaf) -> list[str]:
    """What an operator may call the leaf, narrowest first: `auth.user.id`, `id`, `auth.user`, `auth`."""
    parts = leaf.path[2:]
    wider = [".".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]
    chunk = [f"{parts[0]}.0"] if leaf.path[1] == COOKIE else []
    return [".".join(parts), parts[-1], *wider, *chunk]


def _is_id(leaf: Leaf) -> bool:
    return guesses.is_id_name(leaf.label)


def _is_long_enough(why: Why, text: str) -> bool:
    return len(text) >= MIN_SCRUBBED or why in (Why.SHIELD, Why.SENT)


def map_script_cookies(cookies: Iterable[Cookie], rewrite: Rewrite) -> dict[CookieKey, Cookie]:
    by_scope: dict[CookieKey, list[Cookie]] = {}
    for cookie in cookies:
        by_scope.setdefault(cookie.key._replace(name=""), []).append(cookie)
    mapped: dict[CookieKey, Cookie] = {}
    for scope, group in by_scope.items():
        values = map_cookies(((cookie.name, cookie.value) for cookie in group), rewrite, scope.domain + scope.path)
        mapped |= {cookie.key: replace(cookie, value=values[cookie.name]) for cookie in group}
    return mapped


def values_of(login: Login) -> list[Value]:
    """Every value of the login."""
    classifier = Classifier(login)
    whole = [value for cookie in login.cookies if (value := classifier.whole_cookie(cookie))]
    stored = [value for storage in login.origins for value in classifier.of_storage(storage)]
    return [*whole, *classifier.of_cookies(login.cookies), *stored]


def replacing(values: Iterable[Value], new_text: Callable[[Value], str]) -> Rewrite:
    """A rewrite that changes these values and no other leaf."""
    by_path = {(value.leaf.path, value.leaf.text): value for value in values}
    return lambda leaf: new_text(value) if (value := by_path.get((leaf.path, leaf.text))) else leaf.text
