"""Visit the leaves of stored text, through JSON, URL-encoding and base64, and put the text together again.

Each `map_` function returns a copy with what `rewrite` gives for each leaf. Text in which no leaf changes stays the
same, byte for byte.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from browser_runner_proxy.secrets.login import OriginStorage
from browser_runner_proxy.secrets.scrubbing.echoes import as_sent
from browser_runner_proxy.secrets.values.guesses import JWT, UUID, is_credential_name, is_opaque, role_of

# The origin or domain, the kind of store, the item's name, and then each key on the way to the leaf.
type Path = tuple[str, ...]

COOKIE, INDEXED_DB, REPLY = "cookie", "IndexedDB", "reply"
MAX_DEPTH = 100
# What is nested deeper than that is one leaf, with this label.
TOO_DEEP = "a secret nested too deeply"
# A key that says nothing by itself: what it holds is named by the key above it.
_ID_KEYS = ("id", "uuid", "guid", "key")
_GENERIC_KEYS = ("value", "secret", "data", "raw", "v", "val", *_ID_KEYS)
_PREFIX = re.compile(r"(Bearer|Basic|Token|JWT) (?=\S+$)|\w{1,16}[:|](?=[{\[])")
_BASE64_JSON = re.compile(r"(base64-)?((?:eyJ|W3s|WyJ)[\w+/-]++=*)", re.ASCII)
# Most leaves are a word, a short phrase or one token. To try each way of taking those apart is slow.
_HAS_NO_PARTS = re.compile(r"(?!eyJ|W3s|WyJ|base64-|(Bearer|Basic|Token|JWT) )([\w-]*+|[\w ]{,15})", re.ASCII)
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_ESCAPED_STRUCTURE = re.compile(r"%(7B|5B|22)|j%3A|https?%3A|%2F|(eyJ|W3s|WyJ)[\w%-]+$", re.I)
_URL = re.compile(r"([a-z][a-z0-9+]{1,15}://|(?=/[^?#]*+[?#]))\S+$")
_FORM = re.compile(r"[A-Za-z_][\w.-]{0,30}=[^&\s=][^&\s;]*+(&[\w.-]+=[^&\s]*+)*+")
_PAIR = re.compile(r"(?:^|(?<=[?#&]))([\w.-]++)=([^&#]*+)")
_URL_PASSWORD = re.compile(r"^([^/]++//[^/:@]*+:)([^/@]++)(?=@)")
_SEGMENT = re.compile(r"(?<=[^/:]/)[^/?#]{16,}+")
_RUN = re.compile(rf"""(?<![\w-]){JWT.pattern}|(?:^|(?<=[=:>"',|;@#&{{]))[\w.~+/-]{{8,}}+=*+""", re.ASCII)
_WORD_BEFORE = re.compile(r"""([\w-]*+)["']?[=:>]["']?$""")
_PASSWORDS = re.compile(r"(passwords|secrets)$", re.I)
_MAX_URL = 64 * 1024
_KEY = re.compile(r'([\w.-]{1,64}+)"?\s?[:=]')
_CHUNK = re.compile(r"(.+)\.(0|[1-9][0-9]?)")


class Leaf(NamedTuple):
    """`label` is the name that says what the text is. `siblings` is the JSON object that holds it.

    Text that `is_divided` has leaves of its own. It is visited before them, since a page may send it whole.
    """

    path: Path
    label: str
    text: str
    siblings: Mapping[str, Any] = {}
    is_divided: bool = False

    def __repr__(self) -> str:
        return f"Leaf({self.name})"

    @property
    def item(self) -> str:
        """Such as "localStorage auth"."""
        return " ".join(self.path[1:3])

    @property
    def name(self) -> str:
        """Such as "localStorage auth.refresh_token"."""
        return ".".join((self.item, *self.path[3:]))


type Rewrite = Callable[[Leaf], str]


def leaves_of(visit: Callable[[Rewrite], object]) -> list[Leaf]:
    """The leaves that a `map_` call meets."""
    found: list[Leaf] = []

    def note(leaf: Leaf) -> str:
        found.append(leaf)
        return leaf.text

    visit(note)
    return found


def stored_leaves(storage: OriginStorage) -> list[Leaf]:
    if "leaves" not in storage.derived:
        storage.derived["leaves"] = leaves_of(partial(map_storage, storage))
    return list(storage.derived["leaves"])


def map_json(node: Any, rewrite: Rewrite, path: Path, label: str = "", siblings: Mapping[str, Any] = {}) -> Any:
    if isinstance(node, str):
        return map_text(Leaf(path, label, node, siblings), rewrite)
    if len(path) > MAX_DEPTH:
        text = json.dumps(node)
        return node if (new := rewrite(Leaf(path, TOO_DEEP, text))) == text else new
    if isinstance(node, dict):
        return {key: map_json(v, rewrite, (*path, key), _label(key, node, label), node) for key, v in node.items()}
    if isinstance(node, list):
        return [map_json(item, rewrite, (*path, str(at)), label) for at, item in enumerate(node)]
    return node


def _label(key: str, siblings: Mapping[str, Any], above: str) -> str:
    """In {"key": "access_token", "value": …} and the like, the value's name stands beside it or above it."""
    if key not in _GENERIC_KEYS:
        return f"{key} {above}" if _PASSWORDS.search(above) else key
    if key in _ID_KEYS:
        return f"{above} {key}" if not {"value", "val", "secret"} & siblings.keys() else "name"
    names = (siblings.get(name) for name in ("credentialType", "key", "name", "id"))
    beside = next((name for name in names if isinstance(name, str) and is_credential_name(name)), above)
    return key if key == "secret" and not role_of(beside) else beside or key


def map_text(leaf: Leaf, rewrite: Rewrite) -> str:
    if len(leaf.path) > MAX_DEPTH:
        return rewrite(leaf._replace(label=TOO_DEEP))
    if len(leaf.text) >= 4 and not _HAS_NO_PARTS.fullmatch(leaf.text):
        for take_apart in (_as_json, _after_prefix, _as_url, _as_escaped, _as_base64, _in_runs):
            if (mapped := take_apart(leaf, rewrite)) is not None:
                return mapped
    return rewrite(leaf)


def _as_json(leaf: Leaf, rewrite: Rewrite) -> str | None:
    if not leaf.text[:100].lstrip().startswith(("{", "[", '"')):
        return None
    try:
        node = json.loads(leaf.text)
    except ValueError:
        return None
    except RecursionError:
        return rewrite(leaf._replace(label=TOO_DEEP))
    mapped = map_json(node, rewrite, leaf.path, leaf.label, leaf.siblings)
    return leaf.text if mapped == node else json.dumps(mapped, separators=(",", ":"))


def _after_prefix(leaf: Leaf, rewrite: Rewrite) -> str | None:
    if not (prefix := _PREFIX.match(leaf.text)):
        return None
    label = "authorization" if prefix[1] and not is_credential_name(leaf.label) else leaf.label
    return prefix[0] + map_text(leaf._replace(label=label, text=leaf.text[prefix.end() :]), rewrite)


def _as_url(leaf: Leaf, rewrite: Rewrite) -> str | None:
    """The fields of a form. A URL is a leaf itself, and has its fields, its password and the tokens in its path."""
    is_url = len(leaf.text) <= _MAX_URL and _URL.match(leaf.text)
    if not is_url and not ("=" in leaf.text and _FORM.fullmatch(leaf.text) and _may_split(leaf, leaf.text)):
        return None
    if (whole := rewrite(leaf._replace(is_divided=not is_url))) != leaf.text:
        return whole
    seen: set[str] = set()

    def inner(key: str, label: str, text: str, at: int) -> str:
        key = f"{key}@{at}" if key in seen else key
        seen.add(key)
        mapped = map_text(Leaf((*leaf.path, key), label, plain := unquote(text)), rewrite)
        return text if mapped == plain else quote(as_sent(mapped), safe="")

    def segment(found: re.Match[str]) -> str:
        above = found.string[max(0, found.start() - 40) : found.start() - 1].rpartition("/")[2]
        is_named = is_credential_name(above) or is_credential_name(leaf.label)
        is_token = JWT.fullmatch(found[0]) or (is_named and is_opaque(found[0]))
        return inner("path", "token", found[0], found.start()) if is_token else found[0]

    path, fields = re.split(r"(?=[?#])|$", leaf.text, maxsplit=1) if is_url else ("", leaf.text)
    path = _URL_PASSWORD.sub(lambda found: found[1] + inner("password", "password", found[2], 0), path)
    path = _SEGMENT.sub(segment, path)
    return path + _PAIR.sub(lambda pair: f"{pair[1]}={inner(pair[1], pair[1], pair[2], pair.start())}", fields)


def _as_escaped(leaf: Leaf, rewrite: Rewrite) -> str | None:
    """Scripts decode a cookie. Elsewhere a "%" is taken as an escape only around a structure."""
    is_whole_cookie = leaf.path[1] == COOKIE and len(leaf.path) == 3 and "%252525" not in leaf.text
    if not (_ESCAPE.search(leaf.text) and (is_whole_cookie or _ESCAPED_STRUCTURE.match(leaf.text))):
        return None
    plain = unquote(leaf.text, errors="surrogateescape")
    mapped = map_text(leaf._replace(text=plain), rewrite)
    return leaf.text if mapped == plain else quote(as_sent(mapped), safe="")


def _as_base64(leaf: Leaf, rewrite: Rewrite) -> str | None:
    if not (found := _BASE64_JSON.fullmatch(leaf.text)):
        return None
    try:
        plain = base64.urlsafe_b64decode(found[2] + "==").decode()
    except ValueError:
        return None
    mapped = _as_json(leaf._replace(text=plain), rewrite) if found[1] or _may_split(leaf, plain) else None
    if mapped is None:
        return None
    if (whole := rewrite(leaf._replace(is_divided=True))) != leaf.text or mapped == plain:
        return whole
    if found[1] or re.search(r"[_-]", found[2]):
        return (found[1] or "") + base64.urlsafe_b64encode(mapped.encode()).decode().rstrip("=")
    return base64.b64encode(mapped.encode()).decode()


def _may_split(leaf: Leaf, inside: str) -> bool:
    """A token may itself be a form, or JSON in base64. Pages send that whole, unless it names tokens of its own."""
    return not is_credential_name(leaf.label) or any(map(is_credential_name, _KEY.findall(inside)))


def _in_runs(leaf: Leaf, rewrite: Rewrite) -> str | None:
    """Text of no known form: its JWTs, what follows a credential's name and, unless it is prose, its opaque parts."""
    text = leaf.text
    if len(text) < 16 or is_credential_name(leaf.label) or JWT.fullmatch(text) or text.startswith("data:"):
        return None
    if is_opaque(text) and ".eyJ" not in text:
        return None
    is_prose, is_list, count = " " in text, bool(UUID.match(text)) and text[36:37] == ",", 0

    def run(found: re.Match[str]) -> str:
        nonlocal count
        before = _WORD_BEFORE.search(text[max(0, found.start() - 48) : found.start()])
        label = before[1] if before and before[1] else leaf.label
        if found[0] == text or not (found[1] or is_credential_name(label) or (not is_prose and is_opaque(found[0]))):
            return found[0]
        count += 1
        return rewrite(Leaf((*leaf.path, f"{'' if is_list else 'part'}{count - 1}"), label, found[0]))

    mapped = _RUN.sub(run, text)
    if not count:
        return None
    return whole if (whole := rewrite(leaf._replace(is_divided=True))) != text else mapped


def _map_encoded(node: Any, rewrite: Rewrite, path: Path, label: str) -> Any:
    """Playwright writes a value that JSON cannot hold as ["o", key, value, …], or formerly {"o": [{"k", "v"}]}."""
    if isinstance(node, list) and node[:1] in (["o"], ["m"]):
        members = dict(zip(map(str, node[1::2]), node[2::2], strict=False))
        mapped = node[:1]
        for key, value in zip(node[1::2], node[2::2], strict=False):
            mapped += [key, _map_encoded(value, rewrite, (*path, str(key)), _label(str(key), members, label))]
        return mapped
    if isinstance(node, list):
        # The first item of ["a", …] says that it is an array, and is no value.
        tag = int(node[:1] == ["a"])
        items = enumerate(node[tag:], tag)
        return node[:tag] + [_map_encoded(item, rewrite, (*path, str(at)), label) for at, item in items]
    if isinstance(node, dict) and node.keys() == {"k", "v"}:
        return {**node, "v": _map_encoded(node["v"], rewrite, (*path[:-1], str(node["k"])), str(node["k"]))}
    if isinstance(node, dict) and node.keys() in ({"v"}, {"d"}, {"bi"}):
        return node  # undefined and the like, a date, a BigInt.
    if isinstance(node, dict):
        return {key: _map_encoded(value, rewrite, path, label) for key, value in node.items()}
    return map_json(node, rewrite, path, label)


def _map_record(record: dict[str, Any], rewrite: Rewrite, path: Path, number: int) -> dict[str, Any]:
    key = str(record.get("key", number))
    if "valueEncoded" in record:
        return {**record, "valueEncoded": _map_encoded(record["valueEncoded"], rewrite, (*path, key), key)}
    return {**record, "value": map_json(record.get("value"), rewrite, (*path, key), key)}


def map_storage(storage: OriginStorage, rewrite: Rewrite, only: Callable[[Path], bool] = bool) -> OriginStorage:
    """`only` picks the items to visit, by the first three parts of their path. In IndexedDB, an item is a store."""
    origin = str(storage.origin)

    def map_items(kind: str, items: Mapping[str, str]) -> dict[str, str]:
        paths = ((origin, kind, name) for name in items)
        return {p[2]: map_text(Leaf(p, p[2], items[p[2]]), rewrite) if only(p) else items[p[2]] for p in paths}

    def map_store(database: str, store: dict[str, Any]) -> dict[str, Any]:
        if not only(path := (origin, INDEXED_DB, f"{database}/{store['name']}")):
            return store
        return {**store, "records": [_map_record(r, rewrite, path, at) for at, r in enumerate(store["records"])]}

    return replace(
        storage,
        local_storage=map_items("localStorage", storage.local_storage),
        session_storage=map_items("sessionStorage", storage.session_storage),
        indexed_db=tuple(
            {**database, "stores": [map_store(database["name"], store) for store in database["stores"]]}
            for database in storage.indexed_db
        ),
    )


def map_cookies(pairs: Iterable[tuple[str, str]], rewrite: Rewrite, scope: str) -> dict[str, str]:
    """Values by name, for cookies of one domain and path. `name.0`, `name.1`, … are the chunks of one value."""
    values, mapped = dict(pairs), {}
    for name, chunks in chunked(values).items():
        text = "".join(values[chunk] for chunk in chunks)
        new = map_text(Leaf((scope, COOKIE, name), name, text), rewrite)
        size = -(-len(new) // len(chunks))
        for at, chunk in enumerate(chunks):
            mapped[chunk] = values[chunk] if new == text else new[at * size : (at + 1) * size]
    return mapped


def chunked(names: Iterable[str]) -> dict[str, list[str]]:
    """The names of each value's cookies, in order."""
    values: dict[str, list[str]] = {}
    for name in sorted(present := set(names), key=lambda name: (len(name), name)):
        chunk = _CHUNK.fullmatch(name)
        is_chunk = chunk and f"{chunk[1]}.0" in present and chunk[1] not in present
        values.setdefault(chunk[1] if chunk and is_chunk else name, []).append(name)
    return values


def map_strings(storage: OriginStorage, rewrite: Callable[[str], str]) -> OriginStorage:
    """Rewrite every string as it stands, keys included."""

    def visit(node: Any) -> Any:
        if isinstance(node, Mapping):
            return {rewrite(key): visit(value) for key, value in node.items()}
        if isinstance(node, list):
            return [visit(item) for item in node]
        return rewrite(node) if isinstance(node, str) else node

    databases = tuple(visit(list(storage.indexed_db)))
    return OriginStorage(storage.origin, visit(storage.local_storage), databases, visit(storage.session_storage))
