"""What a GraphQL request does: the root fields of every operation in every member of a batch."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from browser_runner_proxy.policy.parsing.bodies import Body
from browser_runner_proxy.policy.parsing.fields import Field, JsonObject, embedded_json, loose_name, members
from browser_runner_proxy.policy.parsing.paths import Path

if TYPE_CHECKING:
    from graphql import DocumentNode, Node

MAX_TEXT = 256 * 1024
MAX_TOKENS = 20_000
MAX_ROOTS = 1_000

_DOCUMENT_START = re.compile(r'[\s,\ufeff]*+(\{|#|"|(query|mutation|subscription|fragment)\b)')
_ENDPOINT = re.compile(r"graphi?ql|\bgql\b")
STORED_IDS = {"id", "doc_id", "docid", "documentid", "document_id", "queryid", "query_id", "query_hash", "operationid"}


@dataclass(frozen=True, slots=True)
class Root:
    """`kind` is "query", "mutation" or "subscription". `name` is the schema's name for the field, never an alias."""

    kind: str
    name: str
    arguments: tuple[str, ...] = ()


# A persisted query, or one that does not parse.
UNKNOWN = Root("unknown", "")


def find_roots(path: Path, fields: Sequence[Field], body: Body) -> tuple[Root, ...]:
    """Empty for a request that is not GraphQL. A root field that runs twice is listed twice."""
    if body.media_type == "application/graphql":
        fields = [*fields, Field("query", body.content.decode(errors="replace"))]
    calls = [[(loose_name(field.name), field.value) for field in fields]]
    for name, value in calls[0]:
        if name in ("", "operations", "_json") and isinstance(batch := embedded_json(value), list):
            objects = [batch] if isinstance(batch, JsonObject) else batch[: MAX_ROOTS + 1]
            calls += [[(loose_name(key), item) for key, item in members(call)] for call in objects]
    texts = [text for call in calls for name, text in call if name == "query" and isinstance(text, str)]
    is_endpoint = body.media_type == "application/graphql" or any(map(_ENDPOINT.search, path.lenient[-3:]))
    if len(calls) > MAX_ROOTS and (is_endpoint or texts):
        return (UNKNOWN,)
    if not is_endpoint and not any("{" in text and _DOCUMENT_START.match(text) for text in texts):
        return ()
    roots = _roots_of_all(texts)
    if UNKNOWN in roots and any("mutation" in text for text in texts):
        # Another parser may accept what ours does not.
        roots.append(Root("mutation", ""))
    if not is_endpoint and set(roots) <= {UNKNOWN}:
        return ()  # Some other language's query.
    is_unclear = (
        any(map(_names_a_stored_query, calls))
        or not all(any(name == "query" for name, _ in call) for call in calls[1:])
        or (roots and body.kind != "fields" and body.media_type != "application/graphql")
    )
    return (*roots, UNKNOWN) if is_unclear else tuple(roots)


def _roots_of_all(texts: Sequence[str]) -> list[Root]:
    if len(texts) > MAX_ROOTS or sum(map(len, texts)) > MAX_TEXT:
        return [UNKNOWN]
    roots = [root for text in texts for root in _roots_of(text)]
    return roots if len(roots) <= MAX_ROOTS else [UNKNOWN]


def _names_a_stored_query(call: list[tuple[str, Any]]) -> bool:
    """A server may prefer the stored query to the text beside it, unless the hash is that text's own."""
    queries = [value for name, value in call if name == "query" and value is not None]
    if not all(isinstance(query, str) for query in queries):
        return True
    hashes = [hashlib.sha256(query.encode(errors="replace")).hexdigest() for query in queries]
    for name, value in call:
        if name in STORED_IDS and value:
            return True
        for key, stored in members(embedded_json(value)) if name == "extensions" else ():
            if key in ("persistedQuery", "operationId") and dict(members(stored)).get("sha256Hash") not in hashes:
                return True
    return False


@lru_cache(maxsize=64)
def _roots_of(text: str) -> tuple[Root, ...]:
    from graphql import GraphQLError, parse

    try:
        return tuple(_walk(parse(text, no_location=True, max_tokens=MAX_TOKENS))) or (UNKNOWN,)
    except (GraphQLError, RecursionError):
        return (UNKNOWN,)


def _walk(document: "DocumentNode") -> Iterator[Root]:
    """Every operation counts, whichever `operationName` picks, and so does a field that `@skip` would drop."""
    from graphql.language import ast

    fragments = defaultdict(list)
    for definition in document.definitions:
        if isinstance(definition, ast.FragmentDefinitionNode):
            fragments[definition.name.value].append(definition)
    steps = 0
    for operation in document.definitions:
        if not isinstance(operation, ast.OperationDefinitionNode):
            continue
        waiting: list[Any] = list(operation.selection_set.selections)
        spread: set[str] = set()
        for node in waiting:
            steps += 1
            if steps > 2 * MAX_ROOTS or (isinstance(node, ast.FragmentSpreadNode) and node.name.value not in fragments):
                yield UNKNOWN
                return
            if isinstance(node, ast.FieldNode):
                if node.name.value != "__typename" or operation.operation.value == "query":
                    yield Root(operation.operation.value, node.name.value, tuple(_argument_names(node.arguments or ())))
            elif not isinstance(node, ast.FragmentSpreadNode):
                waiting += node.selection_set.selections
            elif node.name.value not in spread:
                spread.add(node.name.value)
                waiting += fragments[node.name.value]


def _argument_names(nodes: Sequence["Node"]) -> Iterator[str]:
    from graphql.language import ast

    for node in nodes:
        if isinstance(node, ast.ArgumentNode | ast.ObjectFieldNode):
            yield node.name.value
            yield from _argument_names([node.value])
        elif isinstance(node, ast.ObjectValueNode):
            yield from _argument_names(node.fields or ())
        elif isinstance(node, ast.ListValueNode):
            yield from _argument_names(node.values or ())
