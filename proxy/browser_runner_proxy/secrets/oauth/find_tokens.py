"""Find OAuth tokens in JSON, in localStorage and in IndexedDB."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from browser_runner_proxy.secrets.cookies.shielding import is_anti_csrf
from browser_runner_proxy.secrets.login import OriginStorage
from browser_runner_proxy.secrets.scrubbing.scrubber import MAX_SECRET
from browser_runner_proxy.secrets.stand_ins import JWT

type Role = Literal["access", "refresh", "id", "other"]
type Place = tuple[str, ...]

_TOKEN = re.compile(rf"(Bearer )?([\w.~+/=|:!*$-]{{16,{MAX_SECRET}}})", re.ASCII)
_ROLES: list[tuple[Role, re.Pattern[str]]] = [
    ("refresh", re.compile(r"refresh(token)?$")),
    ("access", re.compile(r"access(token)?$")),
    ("id", re.compile(r"idtoken$")),
    ("other", re.compile(r"(?<!page)(?<!next)(?<!sync)(?<!push)(?<!fcm)(token|jwt|bearer|authorization)$")),
]
_DATE_OR_URL = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T|https?://")


@dataclass(frozen=True, slots=True)
class Token:
    place: Place
    role: Role
    value: str = field(repr=False)


type Rewrite = Callable[[Token], str]


def role_of(name: str) -> Role | None:
    letters = re.sub(r"[^a-z]", "", name.lower())
    return None if is_anti_csrf(name) else next((role for role, ending in _ROLES if ending.search(letters)), None)


def map_tokens(node: Any, rewrite: Rewrite, place: Place = (), name: str = "") -> Any:
    """A copy of a JSON value, with each token replaced by what `rewrite` returns for it."""
    if isinstance(node, str):
        return _map_string(node, rewrite, place, name)
    if isinstance(node, dict):
        return {key: map_tokens(v, rewrite, (*place, key), _name_of(key, node, name)) for key, v in node.items()}
    if isinstance(node, list):
        return [map_tokens(item, rewrite, (*place, str(at)), name) for at, item in enumerate(node)]
    return node


def _name_of(key: str, parent: dict[str, Any], parent_name: str) -> str:
    """In {"key": "access_token", "value": …} and the like, the value's name stands beside it or above it."""
    if key not in ("value", "secret"):
        return key
    labels = (parent.get(label) for label in ("credentialType", "key", "name", "id"))
    return next((label for label in labels if isinstance(label, str) and role_of(label)), parent_name)


def _map_string(text: str, rewrite: Rewrite, place: Place, name: str) -> str:
    if token := _TOKEN.fullmatch(text):
        role = role_of(name) or ("other" if JWT.fullmatch(token[2]) and not is_anti_csrf(name) else None)
        if role and not _DATE_OR_URL.match(text):
            return (token[1] or "") + rewrite(Token(place, role, token[2]))
    elif text.lstrip().startswith(("{", "[", '"')):
        try:
            nested = json.loads(text)
        except ValueError:
            return text
        if (mapped := map_tokens(nested, rewrite, place, name)) != nested:
            return json.dumps(mapped, separators=(",", ":"))
    return text


def _map_encoded(node: Any, rewrite: Rewrite, place: Place, name: str) -> Any:
    """Playwright writes a value that JSON cannot hold as ["o", key, value, …], or formerly {"o": [{"k", "v"}]}."""
    if isinstance(node, list) and node[:1] in (["o"], ["m"]):
        mapped = node[:1]
        for key, value in zip(node[1::2], node[2::2], strict=False):
            mapped += [key, _map_encoded(value, rewrite, (*place, str(key)), name if key == "value" else str(key))]
        return mapped
    if isinstance(node, list):
        return [_map_encoded(item, rewrite, (*place, str(at)), name) for at, item in enumerate(node)]
    if isinstance(node, dict) and node.keys() == {"k", "v"}:
        return {**node, "v": _map_encoded(node["v"], rewrite, (*place[:-1], str(node["k"])), str(node["k"]))}
    if isinstance(node, dict):
        return {key: _map_encoded(value, rewrite, place, name) for key, value in node.items()}
    return map_tokens(node, rewrite, place, name)


def _map_record(record: dict[str, Any], rewrite: Rewrite, place: Place, number: int) -> dict[str, Any]:
    key = str(record.get("key", number))
    if "valueEncoded" in record:
        return {**record, "valueEncoded": _map_encoded(record["valueEncoded"], rewrite, (*place, key), key)}
    return {**record, "value": map_tokens(record.get("value"), rewrite, (*place, key), key)}


def map_storage(storage: OriginStorage, rewrite: Rewrite) -> OriginStorage:
    """A token's place starts with its origin, the kind of storage, and the item's name or "database/store"."""
    origin = str(storage.origin)

    def map_store(database: str, store: dict[str, Any]) -> dict[str, Any]:
        place = (origin, "IndexedDB", f"{database}/{store['name']}")
        return {**store, "records": [_map_record(r, rewrite, place, at) for at, r in enumerate(store["records"])]}

    return replace(
        storage,
        local_storage={
            name: _map_string(text, rewrite, (origin, "localStorage", name), name)
            for name, text in storage.local_storage.items()
        },
        indexed_db=tuple(
            {**database, "stores": [map_store(database["name"], store) for store in database["stores"]]}
            for database in storage.indexed_db
        ),
    )


def stored_tokens(storage: OriginStorage) -> list[Token]:
    found: list[Token] = []

    def note(token: Token) -> str:
        found.append(token)
        return token.value

    map_storage(storage, note)
    return found


def map_strings(storage: OriginStorage, rewrite: Callable[[str], str]) -> OriginStorage:
    def visit(node: Any) -> Any:
        if isinstance(node, dict):
            return {rewrite(key): visit(value) for key, value in node.items()}
        if isinstance(node, list):
            return [visit(item) for item in node]
        return rewrite(node) if isinstance(node, str) else node

    items, databases = visit(dict(storage.local_storage)), visit(list(storage.indexed_db))
    return replace(storage, local_storage=items, indexed_db=tuple(databases))
