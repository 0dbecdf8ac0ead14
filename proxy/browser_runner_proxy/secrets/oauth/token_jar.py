"""One run's view of the tokens in a store: the secrets in storage and in scripts' cookies, and those issued since."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from browser_runner_proxy.secrets.cookies.cookie import Cookie, CookieKey
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.oauth.grants import FOUND_GRANT, Grant, grants_in, is_token
from browser_runner_proxy.secrets.oauth.token_replies import OPAQUE, issued_by
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.stand_ins import StandInIndex, TokenStandIns
from browser_runner_proxy.secrets.store import LoginStore, Snapshot
from browser_runner_proxy.secrets.values.classify import MIN_SCRUBBED, Classifier, Value, map_script_cookies, replacing
from browser_runner_proxy.secrets.values.guesses import JWT
from browser_runner_proxy.secrets.values.leaves import map_storage, map_strings


class Slot(NamedTuple):
    grant: str
    role: str


@dataclass(frozen=True, slots=True)
class Token:
    """The real token that a stand-in from the browser stands for."""

    jar: "TokenJar"
    slot: Slot
    value: str = field(repr=False)

    @property
    def name(self) -> str:
        return self.jar.names(self.slot)[0]

    @property
    def was_issued(self) -> bool:
        """Whether a token endpoint has renewed its grant."""
        return self.jar.grant(self.slot.grant).endpoint is not None


class StoredTokens:
    """The classified values of a login's storage and scripts' cookies, and the grants that they make up."""

    def __init__(self, in_storage: Sequence[Value], in_cookies: Sequence[Value]) -> None:
        self.in_storage = [value for value in in_storage if is_token(value)]
        self.in_cookies = [value for value in in_cookies if is_token(value)]
        self.readable = {value.leaf.text: value for value in (*in_storage, *in_cookies) if not value.shielded}
        self.grants = grants_in([*self.in_storage, *self.in_cookies])
        self.slots = {text: Slot(name, role) for name, g in self.grants.items() for role, text in g.tokens.items()}
        self.by_cookie: dict[tuple[str, str], list[Value]] = {}
        for value in self.in_cookies:
            self.by_cookie.setdefault((value.leaf.path[0], value.leaf.path[2]), []).append(value)
        self.values: dict[Slot, list[Value]] = {}
        for value in (*self.in_storage, *self.in_cookies):
            self.values.setdefault(self.slots[value.leaf.text], []).append(value)


class TokenJar:
    """Its methods answer as of the last call of `grants` or `stored`, which catch up with the store."""

    def __init__(self, store: LoginStore, index: StandInIndex) -> None:
        self.store = store
        self.classifier = Classifier(store.read().login)
        self._stand_ins = TokenStandIns[Slot](index)
        # The tokens that the browser was given as they are, at the operator's word.
        self._given_real: dict[str, Slot] = {}
        self._snapshot: Snapshot | None = None
        self._origins: tuple[OriginStorage, ...] | None = None
        self._cookies: list[Cookie] | None = None
        self._in_storage: list[Value] = []
        self._stored = StoredTokens((), ())
        self._grants: Mapping[str, Grant] = {}
        self._shown_cookies: dict[CookieKey, Cookie] | None = None

    def stored(self, snapshot: Snapshot | None = None) -> StoredTokens:
        snapshot = snapshot or self.store.read()
        if snapshot is not self._snapshot:
            self._classify(snapshot.login)
            # A renewal is written through to storage, and a site can set a cookie: so what is stored is the newest.
            stored = self._stored.grants
            renewed = {
                name: replace(grant, tokens={**grant.tokens, **stored[name].tokens})
                for name in stored
                if (grant := snapshot.grants.get(name))
            }
            self._snapshot, self._grants = snapshot, {**stored, **snapshot.grants, **renewed}
        return self._stored

    def _classify(self, login: Login) -> None:
        if not self.classifier.serves(login):
            self.classifier, self._origins = Classifier(login), None
        cookies = self.classifier.script_cookies(login.cookies)
        if login.origins != self._origins:
            self._in_storage = [value for storage in login.origins for value in self.classifier.of_storage(storage)]
            self._cookies = None
        if cookies != self._cookies:
            self._stored = StoredTokens(self._in_storage, self.classifier.of_cookies(cookies))
            self._shown_cookies = None
        self._origins, self._cookies = login.origins, cookies

    def grants(self, snapshot: Snapshot | None = None) -> Mapping[str, Grant]:
        self.stored(snapshot)
        return self._grants

    def grant(self, name: str) -> Grant:
        return self.grants().get(name, Grant())

    def value(self, slot: Slot) -> str | None:
        return self.grant(slot.grant).tokens.get(slot.role)

    def slot_of(self, text: str) -> Slot | None:
        """The slot that text from the browser stands for."""
        return self._stand_ins.slot_of(text) or self._given_real.get(text)

    def names(self, slot: Slot) -> list[str]:
        """What the token is called in reports and in learned places."""
        endpoint = self._grants.get(slot.grant, Grant()).endpoint
        names = [value.name for value in self._stored.values.get(slot, ())] + [issued_by(endpoint)] * bool(endpoint)
        return names or ["a token"]

    def shown(self, slot: Slot, secret: str) -> str:
        """What the browser gets for a token that a token endpoint has issued."""
        if (values := self._stored.values.get(slot)) and not any(value.shielded for value in values):
            self._given_real[secret] = slot
            return secret
        return self._stand_ins.issue(slot, secret, self.names(slot)[0])

    def shown_value(self, value: Value) -> str:
        return self.shown(self._slot_for(value), value.leaf.text)

    def _slot_for(self, value: Value) -> Slot:
        """A value that is no longer stored has a slot of no grant, so its stand-in is never swapped."""
        return self._stored.slots.get(value.leaf.text) or Slot(value.name, "access")

    def shown_cookies(self, snapshot: Snapshot) -> Mapping[CookieKey, Cookie]:
        """The cookies that scripts can read, with a stand-in for each secret in them."""
        stored = self.stored(snapshot)
        if self._shown_cookies is None:
            self._shown_cookies = map_script_cookies(
                self._cookies or (), replacing(stored.in_cookies, self.shown_value)
            )
        return self._shown_cookies

    def watch(self, name: str, grant: Grant, watchlist: Watchlist, *, as_credential: bool = False) -> None:
        """With `as_credential`, the tokens are being sent as such, so even those that nothing explained are watched."""
        for role, secret in () if name.startswith(FOUND_GRANT) else grant.tokens.items():
            if values := self._stored.values.get(slot := Slot(name, role)):
                is_scrubbed = any(value.scrubbed for value in values)
            else:
                is_scrubbed = len(secret) >= MIN_SCRUBBED and not role.startswith(OPAQUE)
            if is_scrubbed or (as_credential and len(secret) >= MIN_SCRUBBED):
                # The signature is all that is secret of a JWT, and a site may echo it alone.
                jwt = JWT.fullmatch(secret)
                watchlist.add(jwt[2] if jwt else secret, self.shown(slot, secret).rpartition(".")[2])

    def watch_value(self, value: Value, watchlist: Watchlist) -> None:
        if value.scrubbed:
            slot = self._slot_for(value)
            self.watch(slot.grant, Grant({slot.role: value.leaf.text}), watchlist)

    def change(self, name: str, sign_in: str, change: Callable[[Grant], Grant]) -> None:
        """Change a grant, and its tokens wherever they are stored, unless a person has signed in again since."""

        def apply(snapshot: Snapshot) -> Snapshot:
            if snapshot.version.sign_in != sign_in:
                return snapshot
            old = self.grants(snapshot).get(name, Grant())
            new = change(old)
            renewed = {v: new.tokens[role] for role, v in old.tokens.items() if new.tokens.get(role, v) != v}
            return snapshot.with_grant(name, new, self._renewed(snapshot.login, renewed) if renewed else snapshot.login)

        self.store.update(apply)

    def _renewed(self, login: Login, renewed: Mapping[str, str]) -> Login:
        values = [v for v in (*self._stored.in_storage, *self._stored.in_cookies) if v.leaf.text in renewed]
        rewrite, items = replacing(values, lambda v: renewed[v.leaf.text]), {value.leaf.path[:3] for value in values}

        def in_copies(text: str) -> str:
            for old, new in renewed.items():
                text = text.replace(old, new) if len(old) >= MIN_SCRUBBED else text
            return text

        def renew(origins: tuple[OriginStorage, ...]) -> tuple[OriginStorage, ...]:
            return tuple(map_strings(map_storage(s, rewrite, items.__contains__), in_copies) for s in origins)

        cookies = map_script_cookies(self._cookies or (), rewrite)
        return replace(
            login,
            cookies=tuple(cookies.get(cookie.key, cookie) for cookie in login.cookies),
            origins=renew(login.origins),
            first_origins=login.first_origins and renew(login.first_origins),
        )
