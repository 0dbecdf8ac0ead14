"""Filling in a rule's `undo` from one write and its response. What is filled in stays text wherever it lands."""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from browser_runner_proxy.http import HttpResponse
from browser_runner_proxy.policy.parsing.fields import JsonObject, Number, Unreadable, parse_json, scalar_text
from browser_runner_proxy.policy.parsing.paths import Path, Segments
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.tripwires.in_steps import is_sign_in
from browser_runner_proxy.policy.undo.template import PLACEHOLDER, UndoJob, UndoRequest

MAX_VALUE = 2_000
# Their meaning is "do it over there", so nothing was done here.
_NOT_PERFORMED = (307, 308)

type _Lookup = Callable[[re.Match[str]], Segments]


class _NoReversal(Exception):
    pass


def needs_body(rule: Rule) -> bool:
    """Whether `reversal` will read the response's body."""
    return "{json." in repr(rule.undo)


def reversal(rule: Rule | None, request: Request, response: HttpResponse) -> dict[str, Any]:
    """`response` has had its Content-Encoding undone. The result is one of these, as plain JSON values:

    {"kind": "request", "method", "url", "headers", "body", "csrf"}
    {"kind": "job", "job", "args", "sends"}
    {"kind": "none", "why"}
    """
    try:
        if rule is None or rule.undo is None:
            raise _NoReversal(f'the rule "{rule}" has no undo' if rule else "no rule covered it")
        # A job could make a write fail on purpose, so that its undo hits something that was there before.
        if why := why_not_done(response):
            raise _NoReversal(f"{why}, so it may have changed nothing")
        if sum(root.kind != "query" for root in request.roots) > 1:
            raise _NoReversal("it ran several mutations at once")
        lookup = _lookup(rule, request, response)
        if isinstance(rule.undo, UndoJob):
            args = [_fill_argument(argument, lookup) for argument in rule.undo.args]
            sends = [_fill_rule(entry, request, lookup) for entry in rule.undo.sends]
            return {"kind": "job", "job": rule.undo.job, "args": args, "sends": sends}
        return _fill_request(rule.undo, request, lookup)
    except _NoReversal as error:
        return {"kind": "none", "why": str(error)}


def why_not_done(response: HttpResponse) -> str | None:
    if response.status >= 400 or response.status in _NOT_PERFORMED:
        return f"the site answered {response.status}"
    if response.status >= 300 and _leads_to_sign_in(response.headers.get("location") or ""):
        return "the site asked for a sign-in"
    return None


def _leads_to_sign_in(location: str) -> bool:
    try:
        path = urlsplit(location).path
    except ValueError:
        return False
    return is_sign_in(Path(path)) or path.rstrip("/").endswith(("/auth", "/authorize", "/sso", "/saml"))


def _lookup(rule: Rule, request: Request, response: HttpResponse) -> _Lookup:
    def find(slot: re.Match[str]) -> Segments:
        source, _, name = slot["source"].partition(".")
        if source.isdigit():
            found = rule.path.capture(request.path)[int(source) - 1]
        elif source == "field":
            found = _single([field.value for field in request.fields if field.name == name], slot)
        elif source == "json":
            found = _single(_json_values(response, name), slot)
        else:
            found = _single(response.headers.get_all("location"), slot)
            if not (slot["number"] or slot["after"]):
                found = (unquote(re.split("[?#]", found[0])[0].rstrip("/").rpartition("/")[2]),)
        if slot["number"]:
            # The digits of a host or a port are no id.
            numbers = re.findall("[0-9]+", re.sub(r"^(\w+:)?//[^/]*", "", "/".join(found)))
            found = _single([Number(number) for number in numbers[-1:]], slot)
        elif slot["after"]:
            found = _single("/".join(found).split(slot["after"])[1:], slot)
        return found

    return find


def _single(values: list[Any], slot: re.Match[str]) -> Segments:
    text = scalar_text(values[0]) if len(values) == 1 else None
    if not text or len(text) > MAX_VALUE or re.search("[\x00\ud800-\udfff]", text):
        raise _NoReversal(f"there was no single, short value for {slot[0]}")
    return (text,)


def _json_values(response: HttpResponse, dotted: str) -> list[Any]:
    try:
        values = [parse_json(response.body)]
    except Unreadable as error:
        raise _NoReversal(f"the response cannot be read: {error}") from None
    for step in dotted.split("."):
        values = [member for value in values for name, member in _named(value) if name == step]
    return values


def _named(value: object) -> list[tuple[str, Any]]:
    if isinstance(value, JsonObject):
        return value
    return [(str(index), item) for index, item in enumerate(value)] if isinstance(value, list) else []


def _fill_request(undo: UndoRequest, request: Request, lookup: _Lookup) -> dict[str, Any]:
    headers = {name: _fill(value, lookup) for name, value in undo.headers.items()}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise _NoReversal("a value does not fit in a header")
    body = None
    if undo.form is not None:
        body = urlencode({name: _fill(value, lookup) for name, value in undo.form.items()})
    elif undo.json is not None:
        body = json.dumps(_fill_json(undo.json, lookup))
    if body is not None and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = "application/json" if undo.form is None else "application/x-www-form-urlencoded"
    url, csrf = f"{request.http.origin}{_fill_target(undo.target, lookup)}", undo.csrf
    if csrf and "page" in csrf:
        csrf = csrf | {"page": f"{request.http.origin}{_fill_target(csrf['page'], lookup)}"}
    return {"kind": "request", "method": undo.method, "url": url, "headers": headers, "body": body, "csrf": csrf}


def _fill_target(template: str, lookup: _Lookup) -> str:
    path, mark, query = template.partition("?")
    path = PLACEHOLDER.sub(lambda slot: "/".join(map(_as_segment, lookup(slot) or [""])), path)
    return path + mark + PLACEHOLDER.sub(lambda slot: quote("/".join(lookup(slot)), safe=""), query)


def _fill_rule(entry: dict[str, Any], request: Request, lookup: _Lookup) -> dict[str, Any]:
    """The table of a `write` rule for one thing that an undo job sends. Unless it says more, it may go once."""

    def without_wildcards(slot: re.Match[str]) -> Segments:
        if any("*" in text for text in lookup(slot)):
            raise _NoReversal("a value would have been read as a wildcard")
        return lookup(slot)

    methods, _, path = entry["match"].partition(" ")
    match = f"{methods} {Site.of(request.http.origin)}{_fill_target(path, lookup)}"
    fields = {"fields": _fill_json(entry["fields"], without_wildcards)} if "fields" in entry else {}
    return {"max": 1} | entry | fields | {"name": "undo", "match": match, "tier": "write"}


def _as_segment(text: str) -> str:
    # Escaping is not enough here: some servers decode a path before they route it.
    if not text.strip(". ") or re.search(r"[/\\;]|%[0-9a-fA-F]{2}", text):
        raise _NoReversal("a value would have changed the undo's path")
    return quote(text, safe="")


def _fill(template: str, lookup: _Lookup) -> str:
    return PLACEHOLDER.sub(lambda slot: "/".join(lookup(slot)), template)


def _fill_argument(template: str, lookup: _Lookup) -> str:
    argument = _fill(template, lookup)
    if argument.startswith("-") and not template.startswith("-"):
        raise _NoReversal("a value would have been read as an option")
    return argument


def _fill_json(template: Any, lookup: _Lookup, key: str = "") -> Any:
    if isinstance(template, dict):
        return {name: _fill_json(value, lookup, name) for name, value in template.items()}
    if isinstance(template, list):
        return [_fill_json(value, lookup, key) for value in template]
    if not isinstance(template, str):
        return template
    if slot := PLACEHOLDER.fullmatch(template):
        found = lookup(slot)
        if len(found) == 1 and isinstance(found[0], Number) and re.fullmatch("-?[0-9]+", found[0]):
            return int(found[0])
    elif key == "query" and not all(
        re.fullmatch(r"[\w=-]+", "/".join(lookup(b))) for b in PLACEHOLDER.finditer(template)
    ):
        raise _NoReversal("a value would have changed the undo's query; pass it in variables")
    return _fill(template, lookup)
