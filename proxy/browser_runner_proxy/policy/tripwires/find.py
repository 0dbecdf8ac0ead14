"""Finding, in a request, the signs of an action that cannot be taken back. The words are in `table.py`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from browser_runner_proxy.policy.parsing.bodies import Body
from browser_runner_proxy.policy.parsing.fields import Field, File
from browser_runner_proxy.policy.parsing.graphql import UNKNOWN, Root
from browser_runner_proxy.policy.parsing.paths import Path
from browser_runner_proxy.policy.tripwires.in_fields import (
    MAX_CHOICES,
    Member,
    Target,
    names_account,
    trips_in_fields,
    trips_in_name,
    trips_in_sql,
)
from browser_runner_proxy.policy.tripwires.in_get import trips_in_get
from browser_runner_proxy.policy.tripwires.in_steps import trips_in_path, words_of_steps
from browser_runner_proxy.policy.tripwires.trip import DELETE, UNREADABLE, UPLOAD, FoundIn, Trip, trips_of

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})

_XML_CALL = re.compile(rb"(?:<methodName>|:Body>\s{0,99}<(?:\w{1,20}:)?)\s{0,99}([\w.]{1,100})")


def find_trips(
    methods: Sequence[str], path: Path, fields: Sequence[Field], body: Body, roots: Sequence[Root]
) -> Iterator[Trip]:
    if body.kind == "unreadable":
        yield UNREADABLE
    if SAFE_METHODS.issuperset(methods):
        yield from trips_in_get(path, fields)
        return
    if "DELETE" in methods:
        yield DELETE
    if body.kind == "file" or (body.kind == "text" and methods[0] == "PUT") or any(map(_is_upload, fields)):
        yield UPLOAD
    if UNKNOWN in roots:
        yield UNREADABLE
    yield from trips_in_path(path, methods[-1])
    yield from trips_in_fields(fields, path, methods[-1])
    if body.kind == "text":
        calls = islice(_XML_CALL.finditer(body.content), MAX_CHOICES)
        yield from trips_in_actions(Field("(body)", call[1].decode()) for call in calls)
        yield from trips_in_sql("query", body.content.decode(errors="replace"), "(body)")
    for root in roots:
        if root.kind == "mutation":
            yield from trips_of(FoundIn.MUTATION, words_of_steps([root.name], may_read=False)[0], root.name)
            for argument in root.arguments:
                yield from trips_in_name(Member(argument, True, argument), Target(is_account=names_account(root.name)))


def trips_in_actions(actions: Iterable[Field]) -> Iterator[Trip]:
    """For actions that are named outside the fields: in a header, or in an XML-RPC or SOAP call."""
    for action in actions:
        yield from trips_of(FoundIn.ACTION, words_of_steps([action.value])[0], action.name)


def _is_upload(field: Field) -> bool:
    return isinstance(field.value, File) or (field.name in ("format", "encoding") and field.value == "base64")
