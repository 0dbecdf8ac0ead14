"""Between a policy and the table that its file holds. The same table, as JSON, carries it to another process."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

from browser_runner_proxy.policy.field_patterns import FieldPattern
from browser_runner_proxy.policy.globs import Glob
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.parsing.paths import PathPattern
from browser_runner_proxy.policy.rules import ANY_METHOD, RootPattern, Rule, Tier
from browser_runner_proxy.policy.shape import general_path
from browser_runner_proxy.policy.shown_fields import is_secret_field
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.policy.toml_table import PolicyError, Table, nearest
from browser_runner_proxy.policy.tripwires.trip import RETIRED, WAIVABLE
from browser_runner_proxy.policy.undo.schema import METHODS, undo_from_table
from browser_runner_proxy.policy.undo.template import PLACEHOLDER, UndoJob, UndoRequest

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
    "web": "true",
    "search": '"https://search.example/?q={}"',
    "rule": '[{ match = "POST git.example.com/*/*/issues/*/comments", tier = "write" }]',
}
_RULE_KEYS = {
    "name": '"comment"',
    "match": '"POST git.example.com/*/*/issues/*/comments"',
    "tier": '"write"',
    "max": "20",
    "fields": '{ action = "edit", title = "Drafts/*" }',
    "only_fields": '["filter", "limit"]',
    "exact": "true",
    "token_ids": "true",
    "graphql": '"mutation addComment"',
    "send": """['{"type":"ping"*']""",
    "uploads": "true",
    "despite": '["password", "cross-site"]',
    "record": '["to", "subject"]',
    "undo": '"DELETE /api/comments/{json.id}"',
}
_CONDITIONS = {
    "emails": 'emails = ["*@client.example"]',
    "absent": "absent = true",
    "max": "max = 100",
    "min": "min = 1, max = 100",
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
        session=table.each("session", str),
        allow=table.each("allow", Site.parse),
        assets=table.each("assets", Site.parse),
        private=table.each("private", parse_named_site),
        tunnel=table.each("tunnel", parse_named_site),
        tools=table.each("tools", str.strip),
        web=bool(table.get("web", bool)),
        search=table.parsed("search", _parse_search) if "search" in table else None,
        rules=tuple(rule_from_table(rule, f"rule[{index}].") for index, rule in enumerate(rules)),
    )


def _parse_search(text: str) -> str:
    """The query must not be able to choose the site."""
    if not re.fullmatch(r"https?://[^/?#{}\\\s]+[/?][^#{}\s]*\{\}[^{}\s]*", text):
        raise ValueError('give a web address with one {} in its path or query, such as "https://search.example/?q={}".')
    parse_url(text)
    return text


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
        fields=tuple(_field_patterns(table, table.get("fields", dict) or {})),
        only_fields=table.each("only_fields", str) if "only_fields" in table else None,
        record=table.each("record", _parse_recorded),
        token_ids=bool(table.get("token_ids", bool)),
        exact=bool(table.get("exact", bool)),
        graphql=table.each("graphql", _parse_root_pattern),
        send=table.each("send", Glob.parse),
        uploads=bool(table.get("uploads", bool)),
        despite=table.each("despite", _parse_despite),
        undo=undo_from_table(table.raw("undo"), f"{prefix}undo", site, path) if "undo" in table else None,
    )
    _check_keys_agree(rule, table)
    for index, entry in enumerate(rule.undo.sends if isinstance(rule.undo, UndoJob) else ()):
        sample = entry | {"match": PLACEHOLDER.sub("1", entry["match"]).replace(" ", f" {site}", 1), "tier": "write"}
        rule_from_table(sample, f"{prefix}undo.sends[{index}].")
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
    if rule.exact and (general := general_path(rule.path.text.replace("*", "1"))) != rule.path.text:
        raise table.error("exact", f'needs a path with one * for each id, and no other: "{general}".')
    if rule.token_ids and not rule.exact:
        raise table.error("token_ids", "needs exact = true. In any other rule, * already stands for a token.")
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


def _field_patterns(table: Table, fields: dict[str, Any], prefix: str = "") -> Iterator[FieldPattern]:
    for key, given in fields.items():
        name = prefix + key
        if isinstance(given, dict) and given and _CONDITIONS.keys().isdisjoint(given):
            # TOML reads `issue.project_id = 7` as a table in a table.
            if (close := nearest(next(iter(given)), _CONDITIONS, cutoff=0.8)) or name.count(".") > 16:
                inner = f"{name}.{next(iter(given))}"
                raise table.error("fields", f'"{name}" has an unknown condition.{close} For a field, write "{inner}".')
            yield from _field_patterns(table, given, f"{name}.")
        elif isinstance(given, dict) and given:
            yield _field_condition(table, name, given)
        else:
            yield FieldPattern(name, _globs(table, name, given))


def _globs(table: Table, name: str, given: object) -> tuple[Glob, ...]:
    values = given if isinstance(given, list) else [given]
    if not values or not all(isinstance(value, str | int) for value in values):
        raise table.error("fields", f'"{name}" needs a text in quotes, or a list of them.')
    return tuple(Glob.parse(str(value).lower() if isinstance(value, bool) else str(value)) for value in values)


def _field_condition(table: Table, name: str, given: dict[str, Any]) -> FieldPattern:
    def error(key: str, cause: str) -> PolicyError:
        example = f"fields = {{ {json.dumps(name)} = {{ {_CONDITIONS[key]} }} }}"
        return table.error("fields", f'"{name}": {cause}', example)

    def number(key: str) -> Decimal | None:
        if key in given and (type(given[key]) not in (int, float) or not abs(given[key]) < math.inf):
            raise error(key, f"{key} must be a number, without quotes.")
        return Decimal(str(given[key])) if key in given else None

    for key in given.keys() - _CONDITIONS.keys():
        raise error("max", f'"{key}" is not one of {", ".join(_CONDITIONS)}.{nearest(key, _CONDITIONS)}')
    if given.get("absent", True) is not True:
        raise error("absent", 'absent can only be true. For a field that must be there, write "*".')
    emails = _globs(table, name, given["emails"]) if "emails" in given else ()
    if any(str(glob).count("@") != 1 or re.search(r"^@|@$|[\s,;<>]", str(glob)) for glob in emails):
        raise error("emails", "each pattern under emails is one address, with * for any text.")
    least, most = number("min"), number("max")
    if (least, most) != (None, None) and (most is None or emails or (least or 0) > most):
        raise error("min", "a number needs a max, no lower than its min (by default 0), and no emails.")
    return FieldPattern(name, (), emails, least, most, absent="absent" in given)


def _parse_root_pattern(text: str) -> RootPattern:
    kind, *names = text.replace(",", " ").split() or [""]
    if kind.lower() not in ("query", "mutation", "subscription"):
        raise ValueError("must start with query, mutation or subscription.")
    if not all(re.fullmatch(r"[A-Za-z0-9_*]+", name) for name in names):
        raise ValueError("takes only the names of root fields, with no braces or arguments.")
    return RootPattern(kind.lower(), tuple(map(Glob.parse, names)))


def _parse_recorded(name: str) -> str:
    if is_secret_field(name):
        raise ValueError(f'"{name}" looks like a password or a token, and those are never kept.')
    return name


def _parse_despite(text: str) -> str:
    word, mark, field = text.strip().partition("@")
    if word.lower() not in WAIVABLE | RETIRED:
        raise ValueError(f'"{text}" is not a tripwire.{nearest(word, WAIVABLE)}')
    return word.lower() + mark + field


def policy_to_table(policy: Policy) -> dict[str, Any]:
    table: dict[str, Any] = {"actor": policy.actor, "task": policy.task, "session": list(policy.session)}
    table |= {"web": policy.web or None, "search": policy.search}
    table |= {key: [str(site) for site in getattr(policy, key)] for key in _SITE_KEYS}
    return _without_defaults(table | {"tools": list(policy.tools), "rule": list(map(rule_to_table, policy.rules))})


def rule_to_table(rule: Rule) -> dict[str, Any]:
    undo = rule.undo and asdict(rule.undo)
    if undo and isinstance(rule.undo, UndoRequest):
        undo = {"request": f"{undo.pop('method')} {undo.pop('target')}", **undo}
    elif undo:
        undo |= {"args": list(undo["args"]), "sends": list(undo["sends"]) or None}
    table = _without_defaults(
        {
            "name": rule.name,
            "match": rule.match,
            "fields": {pattern.name: _pattern_to_toml(pattern) for pattern in rule.fields} or None,
            "graphql": [str(pattern) for pattern in rule.graphql],
            "tier": str(rule.tier),
            "max": rule.max,
            "send": [str(glob) for glob in rule.send],
            "uploads": rule.uploads or None,
            "despite": list(rule.despite),
            "undo": undo and {key: value for key, value in undo.items() if value is not None},
            "record": list(rule.record),
            "exact": rule.exact or None,
            "token_ids": rule.token_ids or None,
        }
    )
    return table if rule.only_fields is None else table | {"only_fields": list(rule.only_fields)}


def _pattern_to_toml(pattern: FieldPattern) -> object:
    numbers = {"min": pattern.min, "max": pattern.max}
    conditions: dict[str, Any] = {"emails": list(map(str, pattern.emails)), "absent": pattern.absent or None}
    conditions |= {key: int(n) if n == int(n) else float(n) for key, n in numbers.items() if n is not None}
    return list(map(str, pattern.values)) or _without_defaults(conditions)


def policy_digest(policy: Policy) -> str:
    """A hash of what the policy allows. The order of its lists, its actor, task and session make no difference."""
    table = policy_to_table(replace(policy, actor=None, task=None, session=(), web=False, search=None))
    ordered = {key: sorted({json.dumps(item, sort_keys=True) for item in items}) for key, items in table.items()}
    return hashlib.sha256(json.dumps(ordered, sort_keys=True).encode()).hexdigest()


def _without_defaults(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, [])}
