"""Finding SQL in a field, and telling a plain query from anything else."""

import re

from browser_runner_proxy.policy.tripwires.words import leaf, split_words

MAX_SQL = 100_000

# Prose can start with "update" or "drop" too, so a field that is not named for SQL must have a statement's grammar.
_STATEMENT = re.compile(
    r"""(?:^|;)\s{0,99}(?:select\s[^;]{1,2000}?\sfrom\s|delete\s+from\s|insert\s+into\s|update\s+\S{1,200}\s+set\s
        |(?:drop|alter|create|truncate)\s+(?:table|database|schema|view|user|role|index|function)\s
        |(?:grant|revoke)\s+(?:all|select|insert|update|delete|usage)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_QUERY_FIELDS = frozenset({"query", "statement", "stmt", "command", "code"})
_QUERY_START = re.compile(r"(?:[\s(\"]|--[ \t][^\n\r]*\n)*+(?:(?:select|with|show|explain|describe|desc|values)\b|\Z)")
# Strings and comments are searched too: dialects differ in where those end.
_WRITES = re.compile(r"\b(delete|drop|truncate|update|insert|replace|merge|alter|create|grant|revoke)\b(?!\s*\()")
_SIDE_EFFECTS = re.compile(r"\b(into|exec|execute|call|load_file|setval|dblink\w*|lo_\w+|xp_\w+|pg_\w+\s*\()|/\*!")


def holds_sql(name: str, text: str) -> bool:
    words = split_words(leaf(name))
    if "sql" in words and (words[-1] == "sql" or words[-1] in ("query", "text", "statement")):
        return len(text.split(maxsplit=1)) > 1 or "(" in text or "/*" in text
    return not _QUERY_FIELDS.isdisjoint(words[-1:]) and is_statement(text)


def is_statement(text: str) -> bool:
    return _STATEMENT.search(text[:MAX_SQL]) is not None


def sql_words(text: str) -> set[str]:
    """The verbs by which this SQL writes. Just "sql" if it is not plainly a query, and nothing if it is."""
    if len(text) > MAX_SQL:
        return {"sql"}
    text = text.lower()
    is_query = all(map(_QUERY_START.match, text.split(";"))) and not _SIDE_EFFECTS.search(text)
    return set(_WRITES.findall(text)) or (set() if is_query else {"sql"})
