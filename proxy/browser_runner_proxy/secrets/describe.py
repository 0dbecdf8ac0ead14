"""What a login shields and what it lets into the container, by name."""

from collections.abc import Iterator
from dataclasses import dataclass

from browser_runner_proxy.secrets.cookies.shielding import is_shielded
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.oauth.find_tokens import stored_tokens


@dataclass(frozen=True, slots=True)
class Description:
    """Each entry reads like "cookie sid" or "localStorage auth". In storage, it is the tokens that are shielded."""

    shielded: tuple[str, ...]
    readable: tuple[str, ...]


def describe(login: Login) -> Description:
    entries = [(f"cookie {cookie.name}", is_shielded(cookie, login.readable)) for cookie in login.cookies]
    entries += [entry for storage in login.origins for entry in _storage_entries(storage)]
    return Description(
        shielded=tuple(dict.fromkeys(name for name, shielded in entries if shielded)),
        readable=tuple(dict.fromkeys(name for name, shielded in entries if not shielded)),
    )


def _storage_entries(storage: OriginStorage) -> Iterator[tuple[str, bool]]:
    with_tokens = {token.place[1:3] for token in stored_tokens(storage)}
    items = [("localStorage", name) for name in storage.local_storage]
    items += [("IndexedDB", f"{db['name']}/{store['name']}") for db in storage.indexed_db for store in db["stores"]]
    return ((" ".join(item), item in with_tokens) for item in items)
