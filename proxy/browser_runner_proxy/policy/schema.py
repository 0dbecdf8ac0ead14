"""Between a policy and the table that its file holds. The same table, as JSON, carries it to another process."""

import re
from dataclasses import asdict
from typing import Any

from browser_runner_proxy.policy.globs import Glob
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.parsing.paths import PathPattern
from browser_runner_proxy.policy.rules import ANY_METHOD, FieldPattern, RootPattern, Rule, Tier
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.toml_table import PolicyError, Table, nearest
from browser_runner_proxy.policy.tripwires.trip import WAIVABLE
from browser_runner_proxy.policy.undo.schema import METHODS, undo_from_table
from browser_runner_proxy.policy.undo.template import UndoRequest

MAX_RULES = 10_000

_POLICY_KEYS = {
    "actor": '"issue-triager"',
    "task": '"Label new issues"',
    "session": '"gitea"',
    "allow": '["git.example.com", "localhost:3000"]',
    "assets": '["*.examplecdn.com"]',
    "private": '["git.example.com"]',
    "tunnel": '["challenges.example.com"]',
    "tools": '["browser_evaluate"]',
    "rule": '[{ match = "POST git.example.com/*/*/issues/*/comments", tier = "write" }]',
}
_RULE_KEYS = {
    "name": '"comment"',
    "match": '"POST git.example.com/*/*/issues/*/comments"',
    "tier": '"write"',
    "max": "20",
    "fields": '{ action = "edit", title = "Drafts/*" }',
    "graphql": '"mutation addComment"',
    "send": """['{"type":"ping"*']""",
    "uploads": "true",
    "despite": '["password", "cross-site"]',
    "undo": '"DELETE /api/comments/{json.id}"',
}
_SITE_KEYS = ("allow", "assets", "private", "tunnel")
_MATCH = re.compile(r"(?P<methods>[A-Za-z*-]+(?:\s*[|,]\s*[A-Za-z*-]+)*)\s+(?P<site>(?:\w+://)?[^/\s]*)(?P<path>/.*)?")


def policy_from_table(values: object) -> Policy:
    """Checks each key on its own. Whether the rules fit the sites is known only once a session has added its own."""
    table = Table(values, "", _POLICY_KEYS)
    rules = table.raw("rule") or []
    if not isinstance(rules, list):
        raise PolicyError("rule: there can be many rules, so each needs two pairs of brackets.\nWrite [[rule]].")
    if len(rules) > MAX_RULES:
        raise PolicyError(f"rule: there are more than {MAX_RULES:,} rules.\nCover several paths at once with *.")
    return Policy(
        actor=table.get("actor", str),
        task=table.get("task", str),
        session=table.get("session", str),
        allow=table.each("allow", Site.parse),
        assets=table.each("assets", Site.parse),
        private=table.each("private", parse_named_site),
        tunnel=table.each("tunnel", parse_named_site),
        tools=table.each("tools", str.strip),
        rules=tuple(rule_from_table(rule, f"rule[{index}].") for index, rule in enumerate(rules)),
    )


def parse_named_site(text: str) -> Site:
    site = Site.parse(text)
    if site.is_everything:
        raise ValueError('"*" would switch this check off for every site.\nName each site, such as "git.example.com".')
    return site


def rule_from_table(values: object, prefix: str = "") -> Rule:
    for key in _POLICY_KEYS.keys() & values if isinstance(values, dict) else ():
        raise PolicyError(
            f"{prefix}{key}: this key belongs to the policy, not to a rule.\nMove it above every [[rule]]."
        )
    table = Table(values, prefix, _RULE_KEYS)
    methods, site, path = table.parsed("match", parse_match)
    rule = Rule(
        methods,
        site,
        path,
        tier=table.parsed("tier", _parse_tier),
        name=table.get("name", str),
        max=table.get("max", int),
        fields=_field_patterns(table),
        graphql=table.each("graphql", _parse_root_pattern),
        send=table.each("send", Glob.parse),
        uploads=bool(table.get("uploads", bool)),
        despite=table.each("despite", _parse_despite),
        undo=undo_from_table(table.raw("undo"), f"{prefix}undo", site, path) if "undo" in table else None,
    )
    _check_keys_agree(rule, table)
    return rule


def _check_keys_agree(rule: Rule, table: Table) -> None:
    """A key that would be ignored is an error: its author believes that it does something."""
    if rule.max is not None and rule.max < 0:
        raise table.error("max", "cannot be negative.")
    if table.raw("graphql") == []:
        raise table.error("graphql", "is empty, so the rule would cover every operation.")
    for key in ("max", "uploads", "despite"):
        if key in table and not rule.tier.lets_through:
            raise table.error(key, f'has no effect on a {rule.tier} rule. Remove it, or use tier = "write".')
    if "send" in table and (rule.methods != ("WS",) or rule.tier is not Tier.READ):
        raise table.error("send", 'needs a match that starts with WS, and tier = "read": "write" passes every message.')
    if rule.graphql and "WS" in rule.methods:
        raise table.error("graphql", "does not look inside a WebSocket. List its messages under send.")
    if rule.undo and rule.tier is not Tier.WRITE:
        raise table.error("undo", 'needs tier = "write".')


def parse_match(text: str) -> tuple[tuple[str, ...], Site, PathPattern]:
    parts = _MATCH.fullmatch(text.strip())
    if not parts or not parts["site"]:
        raise ValueError("needs a method, a space, and then a site with a path.")
    methods = tuple(dict.fromkeys(re.split(r"\s*[|,]\s*", parts["methods"].upper())))
    for method in methods:
        if method not in (*METHODS, "WS", ANY_METHOD):
            raise ValueError(f'"{method}" is not a method.{nearest(method, METHODS)}')
    site, path = Site.parse(parts["site"]), parts["path"]
    start = f"{'|'.join(methods)} {site}"
    if path is None:
        raise ValueError(f'has no path.\nWrite "{start}/" for the front page, or "{start}/**" for every path.')
    if re.search(r"[?#]", path):
        bare = re.split("[?#]", path)[0]
        raise ValueError(f'a path has no query.\nWrite "{start}{bare}", with fields = {{ name = "value" }} in a rule.')
    if re.search(r"\{\w*\}|<[\w:]*>|/:\w", path):
        raise ValueError("a path has no named parameters. Write * for any one segment.")
    if re.search(r"\s", path):
        raise ValueError("the path has a space in it. If that is meant, write %20.")
    return methods, site, PathPattern.parse(path)


def _parse_tier(text: str) -> Tier:
    try:
        return Tier(text.strip().lower())
    except ValueError:
        raise ValueError(f'"{text}" is not read, write, high or deny.{nearest(text, Tier)}') from None


def _field_patterns(table: Table) -> tuple[FieldPattern, ...]:
    patterns = []
    for name, given in (table.get("fields", dict) or {}).items():
        values = given if isinstance(given, list) else [given]
        if isinstance(given, dict):
            raise table.error("fields", f'"{name}" is a table. Put a name with a dot or brackets in quotes.')
        if not values or not all(isinstance(value, str | int) for value in values):
            raise table.error("fields", f'"{name}" needs a text in quotes, or a list of them.')
        texts = (str(value).lower() if isinstance(value, bool) else str(value) for value in values)
        patterns.append(FieldPattern(name, tuple(map(Glob.parse, texts))))
    return tuple(patterns)


def _parse_root_pattern(text: str) -> RootPattern:
    kind, *names = text.replace(",", " ").split() or [""]
    if kind.lower() not in ("query", "mutation", "subscription"):
        raise ValueError("must start with query, mutation or subscription.")
    if not all(re.fullmatch(r"[A-Za-z0-9_*]+", name) for name in names):
        raise ValueError("takes only the names of root fields, with no braces or arguments.")
    return RootPattern(kind.lower(), tuple(map(Glob.parse, names)))


def _parse_despite(text: str) -> str:
    word = text.strip().lower()
    if word not in WAIVABLE:
        raise ValueError(f'"{text}" is not a tripwire.{nearest(word, WAIVABLE)}')
    return word


def policy_to_table(policy: Policy) -> dict[str, Any]:
    table: dict[str, Any] = {"actor": policy.actor, "task": policy.task, "session": policy.session}
    table |= {key: [str(site) for site in getattr(policy, key)] for key in _SITE_KEYS}
    return _without_defaults(table | {"tools": list(policy.tools), "rule": list(map(rule_to_table, policy.rules))})


def rule_to_table(rule: Rule) -> dict[str, Any]:
    undo = rule.undo and asdict(rule.undo)
    if undo and isinstance(rule.undo, UndoRequest):
        undo = {"request": f"{undo.pop('method')} {undo.pop('target')}", **undo}
    elif undo:
        undo["args"] = list(undo["args"])
    return _without_defaults(
        {
            "name": rule.name,
            "match": rule.match,
            "fields": {pattern.name: [str(value) for value in pattern.values] for pattern in rule.fields} or None,
            "graphql": [str(pattern) for pattern in rule.graphql],
            "tier": str(rule.tier),
            "max": rule.max,
            "send": [str(glob) for glob in rule.send],
            "uploads": rule.uploads or None,
            "despite": list(rule.despite),
            "undo": undo and {key: value for key, value in undo.items() if value is not None},
        }
    )


def _without_defaults(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, [])}
