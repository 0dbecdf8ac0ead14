"""Writing a rule as TOML, for a refusal's hint and for a policy drafted from a run."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote, unquote

ASSET_DESTINATIONS = ("image", "script", "style", "font", "audio", "video", "track", "manifest")

# A number, a UUID or a hash; a long word with digits in it, as tokens are; or a part that the audit log has masked.
_ID = re.compile(r"\d+|(?=.*\d)[0-9a-fA-F-]{7,}|(?=.*\d)[\w.~=+%-]{16,}|[\w=-]{32,}|.*\{.*|[A-Z]+-\d+|.{100,}")
_SUFFIX = re.compile(r"(\d+)(\.[a-z]{2,5})")


def general_path(path: str) -> str:
    """A pattern for this path, with `*` for each id."""

    def general(segment: str) -> str:
        if numbered := _SUFFIX.fullmatch(segment):
            return f"*{numbered[2]}"
        if _ID.fullmatch(segment):
            return "%2F".join("*" * (segment.lower().count("%2f") + 1))
        return re.sub("^:", "%3A", quote(unquote(segment), safe="@:+=,~!$&'()"))

    return "/".join(map(general, path.split("/")))


def draft_rule(
    methods: Sequence[str],
    site_and_path: str,
    *,
    actions: Mapping[str, str],
    roots: Iterable[str] = (),
    tripwires: Iterable[str] = (),
) -> dict[str, object]:
    """The table of the narrowest rule for a request. `roots` are such as "mutation addComment"."""
    roots, tripwires = sorted(set(roots)), set(tripwires)
    if roots:
        methods = [method for method in methods if method != "GET"] or ["POST"]
    rule: dict[str, object] = {"match": f"{'|'.join(methods)} {site_and_path}"}
    if actions:
        rule["fields"] = dict(actions)
    only_queries = bool(roots) and all(root.startswith("query") for root in roots)
    if roots and "unknown" not in roots:
        kept = sorted({"query" if root.startswith("query") else root for root in roots})
        rule["graphql"] = kept[0] if len(kept) == 1 else kept
    rule["tier"] = "read" if only_queries else "write"
    if "upload" in tripwires:
        rule["uploads"] = True
    return rule


def rule_lines(rule: Mapping[str, object]) -> list[str]:
    return ["[[rule]]", *(f"{key} = {toml_value(value)}" for key, value in rule.items())]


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
