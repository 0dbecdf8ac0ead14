"""One run's view of the OAuth tokens in a store."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from browser_runner_proxy.secrets.cookies.shielding import MIN_SCRUBBED
from browser_runner_proxy.secrets.login import OriginStorage
from browser_runner_proxy.secrets.oauth.find_tokens import map_storage, map_strings
from browser_runner_proxy.secrets.oauth.grants import Grant, stored_grants
from browser_runner_proxy.secrets.scrubbing.log_mask import LogMask
from browser_runner_proxy.secrets.scrubbing.scrubber import Watchlist
from browser_runner_proxy.secrets.stand_ins import JWT, TokenStandIns
from browser_runner_proxy.secrets.store import LoginStore, Snapshot


class Slot(NamedTuple):
    grant: str
    role: str


class TokenJar:
    def __init__(self, store: LoginStore, log_mask: LogMask) -> None:
        self.store = store
        self.stand_ins = TokenStandIns[Slot](log_mask)
        self._origins: tuple[OriginStorage, ...] = ()
        self._stored: dict[str, Grant] = {}

    def grants(self, snapshot: Snapshot | None = None) -> Mapping[str, Grant]:
        snapshot = snapshot or self.store.read()
        return {**self.stored(snapshot), **snapshot.grants}

    def stored(self, snapshot: Snapshot) -> Mapping[str, Grant]:
        """The grants as localStorage and IndexedDB have them."""
        if snapshot.login.origins != self._origins:
            self._stored = stored_grants(snapshot.login.origins)
        self._origins = snapshot.login.origins
        return self._stored

    def grant(self, name: str) -> Grant:
        return self.grants().get(name, Grant())

    def value(self, slot: Slot) -> str | None:
        return self.grant(slot.grant).tokens.get(slot.role)

    def watch(self, name: str, grant: Grant, watchlist: Watchlist) -> None:
        for role, value in grant.tokens.items():
            stand_in = self.stand_ins.issue(Slot(name, role), value)
            # The signature is all that is secret of a JWT, and a site may echo it alone.
            if jwt := JWT.fullmatch(value):
                watchlist.add(jwt[2], stand_in.rpartition(".")[2])
            elif len(value) >= MIN_SCRUBBED:
                watchlist.add(value, stand_in)

    def change(self, name: str, sign_in: str, change: Callable[[Grant], Grant]) -> None:
        """Change a grant, and its tokens in the stored storage, unless a person has signed in again since."""

        def apply(snapshot: Snapshot) -> Snapshot:
            if snapshot.version.sign_in != sign_in:
                return snapshot
            old = self.grants(snapshot).get(name, Grant())
            new = change(old)
            renewed = {v: new.tokens[role] for role, v in old.tokens.items() if new.tokens.get(role, v) != v}
            origins = snapshot.login.origins
            if renewed:
                origins = tuple(_renew(storage, renewed) for storage in origins)
            return snapshot.with_grant(name, new, replace(snapshot.login, origins=origins))

        self.store.update(apply)


def _renew(storage: OriginStorage, renewed: Mapping[str, str]) -> OriginStorage:
    def in_copies(text: str) -> str:
        for old, new in renewed.items():
            text = text.replace(old, new) if len(old) >= MIN_SCRUBBED else text
        return text

    return map_strings(map_storage(storage, lambda token: renewed.get(token.value, token.value)), in_copies)
