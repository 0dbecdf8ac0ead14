"""The values that a rule's `record` key keeps with a request's audit event."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from browser_runner_proxy.policy.parsing.fields import JsonObject, embedded_json, scalar_text
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import Rule
from browser_runner_proxy.policy.shown_fields import is_secret_field

MAX_VALUES = 100
MAX_LENGTH = 2_000


def recorded_fields(rule: Rule, request: Request) -> list[tuple[str, str]]:
    """Names and values, with one pair for each item of an array or an object. Passwords and files are left out."""
    pairs = []
    for name in rule.record:
        values = (pair for field in request.fields_named(name) for pair in _leaves(field.name.strip(), field.value))
        kept = list(islice(values, MAX_VALUES + 1))
        pairs += kept if len(kept) <= MAX_VALUES else [*kept[:MAX_VALUES], (name, "(more values, not kept)")]
    return pairs


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    waiting = [(name, value)]
    while waiting:
        name, value = waiting.pop()
        if is_secret_field(name):
            continue
        if isinstance(value := embedded_json(value), JsonObject):
            waiting += [(f"{name[:200]}.{key}", item) for key, item in reversed(value)]
        elif isinstance(value, list):
            waiting += [(name, item) for item in reversed(value)]
        elif (text := scalar_text(value)) is not None:
            yield _cut(name), _cut(text)


def _cut(text: str) -> str:
    # JSON can spell half of a surrogate pair, which cannot be stored.
    text = text[: MAX_LENGTH + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 1]}…"
