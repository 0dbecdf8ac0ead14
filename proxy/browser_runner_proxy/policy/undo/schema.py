"""Reading a rule's `undo` key."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from browser_runner_proxy.policy.parsing.paths import PathPattern
from browser_runner_proxy.policy.shown_fields import is_secret_field
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.toml_table import Table
from browser_runner_proxy.policy.undo.template import PLACEHOLDER, Undo, UndoJob, UndoRequest

METHODS = (
    *("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "QUERY"),
    *("PROPFIND", "PROPPATCH", "MKCOL", "MKCALENDAR", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "PURGE"),
)
_KEYS = {
    "request": '"DELETE /api/repos/{1}/{2}/comments/{json.id}"',
    "form": '{ action = "detach", id = "{field.id}" }',
    "json": '{ state = "open" }',
    "headers": '{ Accept = "application/json" }',
    "csrf": '{ cookie = "csrftoken", header = "X-CSRFToken" }',
    "job": '"undo_comment.py"',
    "args": '["{1}", "{location:number}"]',
    "sends": '["POST /{1}/comments/*/delete", { match = "POST /api.php", fields = { action = "delete" }, max = 2 }]',
}
_SENDS_KEYS = {"match", "fields", "graphql", "max", "despite"}
_REQUEST = re.compile(r"(?P<method>[A-Za-z]+)\s+(?P<site>(?:\w+://)?[^/\s]*)(?P<target>/[!-~]*)")


def undo_from_table(value: object, key: str, site: Site, path: PathPattern) -> Undo:
    if isinstance(value, str):
        value = {"job" if value.endswith(".py") and " /" not in value else "request": value}
    table = Table(value, f"{key}.", _KEYS)
    for name in _KEYS:
        for text in _texts(table.raw(name)):
            if problem := _problem_with_placeholders(text, path, is_strict=name in ("request", "args")):
                raise table.error(name, problem)
    for name in ("request", "form", "json", "headers", "csrf") if "job" in table else ("args", "sends"):
        if name in table:
            raise table.error(name, "an undo is either a request or a job with args, not both.")
    if "job" in table:
        return UndoJob(table.parsed("job", str), table.each("args", str), _sends(table))
    if "form" in table and "json" in table:
        raise table.error("json", "a request has either a form or JSON, not both.")
    try:
        json.dumps(table.raw("json"), allow_nan=False)
    except (TypeError, ValueError):
        raise table.error("json", "has a value that JSON cannot hold. Put it in quotes.") from None
    csrf = _csrf(table)
    method, target = table.parsed("request", partial(_parse_request, rule_site=site))
    headers = _text_table(table, "headers") or {}
    return UndoRequest(method, target, _text_table(table, "form"), table.raw("json"), headers, csrf)


def _sends(table: Table) -> tuple[dict[str, Any], ...]:
    given = table.raw("sends") or []
    entries: list[Any] = [
        {"match": entry} if isinstance(entry, str) else entry for entry in (given if type(given) is list else [given])
    ]
    for entry in entries:
        if not isinstance(entry, dict) or not entry.keys() <= _SENDS_KEYS:
            raise table.error("sends", f"each is a method and a path, or a table of {', '.join(sorted(_SENDS_KEYS))}.")
        if not re.fullmatch(r"[A-Za-z|]+ /\S*", str(entry.get("match"))):
            raise table.error("sends", "each needs its methods, a space, and a path on the site that took the write.")
    return tuple(entries)


def _csrf(table: Table) -> dict[str, str] | None:
    """The token comes from a `cookie`, or from a `page` under a `name`. It goes in a `header` or a `field`."""
    csrf = _text_table(table, "csrf")
    if csrf is None:
        return None
    if "page" in csrf and "header" not in csrf and "name" in csrf:
        csrf = {"field": csrf["name"]} | csrf
    sources, places = csrf.keys() - {"header", "field"}, csrf.keys() & {"header", "field"}
    if (
        sources not in ({"cookie"}, {"page", "name"})
        or not places
        or not re.fullmatch("/[!-~]*", csrf.get("page", "/"))
    ):
        example = f'{_KEYS["csrf"]}, or csrf = {{ page = "/settings", name = "authenticity_token" }}'
        raise table.error(
            "csrf", "needs a cookie and a header, or a page's path and the token's name there.", f"csrf = {example}"
        )
    if "field" in csrf and not isinstance(table.raw("json"), dict | None):
        raise table.error("csrf", "can add a field only to JSON that is a table.")
    return csrf


def _parse_request(text: str, rule_site: Site) -> tuple[str, str]:
    parts = _REQUEST.fullmatch(text.strip())
    if not parts or parts["method"].upper() not in METHODS:
        raise ValueError("needs a method, a space, and a path in ASCII.")
    if parts["site"] and Site.parse(parts["site"]) != rule_site:
        raise ValueError(f"goes to the site that took the write, {rule_site}. For another site, use a job.")
    if "*" in parts["target"]:
        raise ValueError("has a *. Write {1} for what the rule's first wildcard stood for, {2} for the second.")
    return parts["method"].upper(), parts["target"]


def _text_table(table: Table, key: str) -> dict[str, str] | None:
    values = table.get(key, dict)
    if values is not None and not all(isinstance(value, str) for value in values.values()):
        raise table.error(key, "takes only texts in quotes.")
    return values


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _problem_with_placeholders(text: str, path: PathPattern, *, is_strict: bool) -> str | None:
    """Braces that are no placeholder are a mistake in a path, but may be GraphQL's own in a body."""
    for slot in PLACEHOLDER.finditer(text):
        source = slot["source"]
        if source.isdigit() and int(source) > path.wildcards:
            return f"{slot[0]} has nothing to stand for: the rule's path has {path.wildcards} wildcard(s)."
        if "." in source and is_secret_field(source):
            return f"{slot[0]} would keep a secret with the run's records."
    stray = re.search(r"\{[^{}]*\}?" if is_strict else r"\{\w+\.[\w.:]+\}", PLACEHOLDER.sub("", text))
    if stray:
        return f"{stray[0]} is not a placeholder. Use {{1}}, {{json.NAME}}, {{field.NAME}} or {{location}}."
    return None
