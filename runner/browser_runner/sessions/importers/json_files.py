"""Playwright's storageState, and the JSON of cookie extensions, Puppeteer, Selenium, DevTools and browser services."""

import json
import re
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from browser_runner.sessions.addresses import with_scheme
from browser_runner.sessions.importers import fields
from browser_runner.sessions.importers.contents import MAX_COOKIES, TOO_MANY, Contents, Entry
from browser_runner.sessions.importers.json_shapes import COOKIE, ORIGIN
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import OriginStorage

_SHAPES = 'Give a storageState, {"cookies": [...], "origins": [...]}, or a list of cookies.'
_STORAGE = {kind: kind for kind in ("localStorage", "sessionStorage")}
_STORAGE |= {"local_storage": "localStorage", "session_storage": "sessionStorage"}
_PROBLEMS = {
    "missing": "is missing",
    "string_type": "should be text, in double quotes",
    "list_type": "should be a list",
    "dict_type": "should be an object",
}


def parse_json(text: str) -> Contents:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno}, column {error.colno}: not valid JSON ({error.msg.removesuffix(' at')}).\n"
            "Export it again, and do not edit or cut it."
        ) from None
    except (RecursionError, ValueError):
        raise ValueError(f"its JSON is nested too deeply, or holds an endless number.\n{_SHAPES}") from None
    return parse_document(document)


def parse_document(document: Any) -> Contents:
    state = _as_state(document)
    cookies, origins = _list(state, "cookies"), _origins(state)
    if len(cookies) + len(origins) > MAX_COOKIES:
        raise ValueError(TOO_MANY)
    contents = Contents(shield=frozenset(map(str, _list(state, "shield"))))
    for index, cookie in enumerate(cookies):
        _add_cookie(contents, cookie, f"cookies[{index}]")
    for index, origin in enumerate(origins):
        _add_origin(contents, origin, f"origins[{index}]")
    for key, value in state.items():
        if not value or not isinstance(value, dict | list) or key in ("cookies", "origins", "shield", *_STORAGE):
            continue
        if key == "credentials":
            contents.drop("passkeys", "their private keys cannot be kept from a job")
        else:
            contents.drop(f'the key "{key}"', "its format is not known")
    return contents


def _as_state(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        return {"cookies": document}
    if isinstance(document.get("result"), dict):  # A whole DevTools reply.
        document = document["result"]
    if document.keys() & {"cookies", "origins", *_STORAGE}:
        return dict(document)
    if document and all(key.startswith(("http://", "https://")) for key in document):
        return {"origins": document}
    if "name" in document:
        return {"cookies": [document]}
    if "log" in document:
        raise ValueError(f"this looks like a HAR file, which does not say where each cookie may go.\n{_SHAPES}")
    if "data" in document:
        raise ValueError("this looks like an encrypted export. Export the cookies as plain JSON.")
    raise ValueError(f'it has no "cookies" key.\n{_SHAPES}')


def _list(state: dict[str, Any], key: str) -> list[Any]:
    value = state.get(key)
    if not isinstance(value, list | None):
        raise ValueError(f"{key}: should be a list.\n{_SHAPES}")
    return value or []


def _origins(state: dict[str, Any]) -> list[Any]:
    """Each origin's storage as a storageState lists it, also where the file has maps by origin."""
    merged: dict[str, dict[str, Any]] = {}
    listed = []
    if isinstance(state.get("origins"), dict):
        for origin, held in state["origins"].items():
            has_kinds = isinstance(held, dict) and held.keys() & {*_STORAGE, "indexedDB"}
            merged[origin] = dict(held) if has_kinds else {"localStorage": held}
    else:
        listed = _list(state, "origins")
    for key in _STORAGE.keys() & state.keys():
        for origin, items in _by_origin(state, key).items():
            merged.setdefault(origin, {})[key] = items
    return [*listed, *(held | {"origin": with_scheme(origin)} for origin, held in merged.items())]


def _by_origin(state: dict[str, Any], key: str) -> dict[str, Any]:
    given = state[key] or {}
    if isinstance(given, dict) and all(
        re.search("[.:]|^localhost$", origin) and isinstance(items, dict | list) for origin, items in given.items()
    ):
        return given
    if isinstance(origin := state.get("origin") or state.get("url"), str):
        return {origin: given}
    raise ValueError(
        f'{key}: it does not say which origin it is of.\nWrite "{key}": {{"https://example.com": {{"NAME": "VALUE"}}}}.'
    )


def _validated(shape: SchemaValidator, value: object, place: str) -> dict[str, Any]:
    try:
        return dict(shape.validate_python(value))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    # Six steps reach an IndexedDB record. The keys below that are the site's data.
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"][:6])
    problem = _PROBLEMS.get(first["type"]) or re.sub("^(Value error,|Input) ", "", first["msg"])
    raise ValueError(f"{place}{steps}: {problem}.\nCorrect it, or export the file again.")


def _add_cookie(contents: Contents, value: object, place: str) -> None:
    given = _validated(COOKIE, value, place)
    if given["domain"] is None and given["url"] is None:
        raise ValueError(f'{place}.domain: is missing.\nEach cookie names its host: "domain": "example.com".')
    domain = given["domain"] or re.sub(r"^\w+://|(:\d+)?/.*|:\d+$", "", given["url"] or "")
    host, _ = fields.host_and_port(domain)
    if not host or given["opaque_partition"]:
        contents.drop(place, "it does not belong to a web site")
        return
    partition, cross_site = _partition(given, place)
    cookie = Cookie(
        given["name"].strip(" "),  # As a browser does. It refuses to be given a cookie that is not trimmed.
        given["value"].strip(" "),
        host,
        given["path"] or "/",
        host_only=not domain.strip().startswith(".") if given["host_only"] is None else given["host_only"],
        expires=None if given["session"] else given["expires"],
        secure=(given["url"] or "").startswith("https:") if given["secure"] is None else given["secure"],
        http_only=given["http_only"],
        same_site=given["same_site"],
        partition=partition,
        cross_site=cross_site,
    )
    contents.add(Entry(cookie, jar=given["jar"]))


def _partition(given: dict[str, Any], place: str) -> tuple[str | None, bool]:
    if not given["partition"] or not given["partition"]["site"]:
        return None, False
    if not re.fullmatch(r"[\w-]+://[^/]*/?", given["partition"]["site"]):
        raise ValueError(f'{place}.partitionKey: should be a site, such as "https://example.com".')
    # As in Playwright, a key that does not say is taken to be cross-site.
    return given["partition"]["site"].removesuffix("/").lower(), False not in (
        given["partition"]["cross_site"],
        given["cross_site"],
    )


def _add_origin(contents: Contents, value: object, place: str) -> None:
    given = _validated(ORIGIN, value, place)
    try:
        origin, _ = parse_url(given["origin"])
    except ValueError:
        contents.drop(place, 'its origin is not a web origin, such as "https://example.com"')
        return
    storage = OriginStorage.from_playwright(
        {key: value or () for key, value in given.items()} | {"origin": str(origin)}
    )
    if storage != OriginStorage(origin):
        contents.origins.append(storage)
    if given["opfs"]:
        contents.drop(f"private files of {origin}", "a login holds only cookies and web storage")
