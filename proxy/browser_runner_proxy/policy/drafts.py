"""Drafting a rule for a shape, and writing a rule as TOML."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.shape import Shape
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.trip import ACTS, SQL_WORDS
from browser_runner_proxy.policy.tripwires.words import split_words, word_set

ASSET_DESTINATIONS = ("image", "script", "style", "font", "audio", "video", "track", "manifest")

# These set only what a person is offered first. No name makes a request a read.
_READING = word_set(
    table.READING,
    table.REPORTING,
    "refresh keepalive alive samples navigation tree unread recent version describe lint size sql",
)
_CHANGING = word_set(table.CHANGING, "state form saved")
# A POST to one of these may as well store one, so its fields must say that it asks for something.
_STORABLE = word_set("data metadata info summary version samples tree size")
_ASKING = word_set("q query queries search filter filters where sort limit offset page cursor")
# A time or a serial number that ends a name, as in `INC0012345`. Shorter ones are often part of it: `rfc3339`.
_ESCAPE_OR_SERIAL = re.compile(r"(%[0-9A-F]{2})|(?<=[A-Za-z])[0-9]{6,}(?![A-Za-z0-9*])")


def suggested_tier(shape: Shape, tripwires: Collection[str], request: Request | None = None) -> Tier:
    """READ if the shape's names say that it only reads, and otherwise WRITE.

    `request` is one of that shape, if one is at hand.
    """
    if shape.roots:
        return Tier.READ if all(root.startswith("query") for root in shape.roots) else Tier.WRITE
    if not {"GET", "HEAD", "POST"}.issuperset(shape.methods) or {"upload", *ACTS, *SQL_WORDS}.intersection(tripwires):
        return Tier.WRITE
    steps = [step for step in shape.path.split("/") if split_words(step)]
    # What follows `count-by` only names a column.
    last_step = steps[-2:-1] if "".join(steps[-2:-1]).endswith(("-by", "_by")) else steps[-1:]
    words = [word for text in [*last_step, *(v for _, vs in shape.actions for v in vs)] for word in split_words(text)]
    reading = _READING if request and _brings_no_data(shape, request) else _READING - _STORABLE
    # An anti-CSRF token alone does not show that a GET changes anything.
    reads = not reading.isdisjoint(words) if "POST" in shape.methods else {"csrf-token", "export"} >= set(tripwires)
    return Tier.READ if reads and _CHANGING.isdisjoint(words) else Tier.WRITE


def _brings_no_data(shape: Shape, request: Request) -> bool:
    """Whether the request has a field of a query, or none but those that pick its action."""
    if request.body.kind != "fields":
        return False
    others = request.top_level_names.difference(name for name, _ in shape.actions)
    return not others or any("".join(split_words(name)) in _ASKING for name in others)


def draft_rule(shape: Shape, tier: Tier, tripwires: Collection[str], *, exact: bool = False) -> dict[str, Any]:
    """The table of a rule for a shape.

    Unless it is `exact`, it covers every GraphQL query where it covers one, and any serial number after a name.
    """
    methods = shape.methods
    path = shape.path if exact else _ESCAPE_OR_SERIAL.sub(lambda found: found[1] or "*", shape.path)
    if shape.roots and not exact:
        methods = tuple(method for method in methods if method != "GET") or ("POST",)
    rule: dict[str, Any] = {"match": f"{'|'.join(methods)} {shape.site}{path}"}
    if shape.actions:
        rule["fields"] = {name: list(values) for name, values in shape.actions}
    if shape.roots and "unknown" not in shape.roots:
        names: dict[str, list[str]] = defaultdict(list)
        for kind, _, name in (root.partition(" ") for root in shape.roots):
            names[kind] += [name] if exact or kind != "query" else []
        rule["graphql"] = [" ".join([kind, *names[kind]]) for kind in names]
    rule["tier"] = tier.value
    if "upload" in tripwires and tier.lets_through:
        rule["uploads"] = True
    return rule | ({"exact": True} if exact else {}) | ({"token_ids": True} if exact and shape.token_ids else {})


def rule_lines(rule: Mapping[str, object]) -> list[str]:
    short = dict(rule)
    if isinstance(fields := rule.get("fields"), dict):
        short["fields"] = {name: _unlisted(values) for name, values in fields.items()}
    if "graphql" in rule:
        short["graphql"] = _unlisted(rule["graphql"])
    return ["[[rule]]", *(f"{key} = {toml_value(value)}" for key, value in short.items())]


def _unlisted(values: object) -> object:
    return values[0] if isinstance(values, list) and len(values) == 1 else values


def toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (
            f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else toml_value(key)} = {toml_value(item)}"
            for key, item in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, str):
        escaped = (c if c.isprintable() and c not in '"\\' else _escape(c) for c in value)
        return f'"{"".join(escaped)}"'
    return json.dumps(value)


def _escape(character: str) -> str:
    code = 0xFFFD if 0xD800 <= ord(character) <= 0xDFFF else ord(character)
    return f"\\{character}" if character in '"\\' else f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
