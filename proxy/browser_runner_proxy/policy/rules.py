"""A rule, and whether it matches a request: yes, no, or cannot tell."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from browser_runner_proxy.policy.globs import Glob, Match
from browser_runner_proxy.policy.parsing.fields import Field, loose_name
from browser_runner_proxy.policy.parsing.graphql import UNKNOWN, Root
from browser_runner_proxy.policy.parsing.paths import PathPattern, fold
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.undo.template import Undo

ANY_METHOD = "*"
# Folding can make a text 18 times as long.
_MAX_FOLDED = 4096
_MAX_REPEATS = 1_000


class Tier(StrEnum):
    READ = "read"
    WRITE = "write"
    HIGH = "high"
    DENY = "deny"

    @property
    def strictness(self) -> int:
        return _STRICTNESS[self]

    @property
    def lets_through(self) -> bool:
        return self in (Tier.READ, Tier.WRITE)


_STRICTNESS = {tier: number for number, tier in enumerate(Tier)}


@dataclass(frozen=True, slots=True)
class FieldPattern:
    """The field must be there, with a value that matches one of `values`."""

    name: str
    values: tuple[Glob, ...]

    def match(self, request: Request) -> Match:
        alike = request.fields_read_as.get(loose_name(self.name), [])
        if len(alike) > _MAX_REPEATS:
            return Match.CANNOT_TELL
        is_exact = any(item.certain for item in alike) and all(map(self._is_exactly, alike))
        if request.body.kind != "fields":
            # Anything might be in the body, except that a file or a text cannot stand in for a field of the query.
            return Match.YES if is_exact and request.body.kind != "unreadable" else Match.CANNOT_TELL
        if is_exact:
            return Match.YES
        return Match.CANNOT_TELL if any(map(self._might_be, alike)) else Match.NO

    def _is_exactly(self, item: Field) -> bool:
        if item.name != self.name:
            return False
        if any(glob.is_anything for glob in self.values):
            return True
        text = item.text
        # `Drafts/../Payroll` is not under `Drafts/*`.
        climbs = text is not None and re.search(r"(^|[/\\:])\.\.([/\\:]|$)", text)
        return text is not None and any(glob.matches(text) and (glob.is_literal or not climbs) for glob in self.values)

    def _might_be(self, item: Field) -> bool:
        if item.text is None or loose_name(item.name) != loose_name(self.name):
            return True
        if len(item.text) > _MAX_FOLDED and not item.text.isascii():
            return True
        text = fold(item.text)
        readings = {text, text.partition("\x00")[0].strip()}
        return any(Glob.parse(fold(str(glob))).matches(reading) for glob in self.values for reading in readings)


@dataclass(frozen=True, slots=True)
class RootPattern:
    """GraphQL root fields of one kind. With no `names`, all of them."""

    kind: str
    names: tuple[Glob, ...] = ()

    def matches(self, root: Root) -> bool:
        return root.kind == self.kind and (not self.names or any(name.matches(root.name) for name in self.names))

    def __str__(self) -> str:
        return " ".join([self.kind, *map(str, self.names)])


@dataclass(frozen=True, slots=True)
class Rule:
    methods: tuple[str, ...]
    site: Site
    path: PathPattern
    tier: Tier
    name: str | None = None
    max: int | None = None
    fields: tuple[FieldPattern, ...] = ()
    graphql: tuple[RootPattern, ...] = ()
    send: tuple[Glob, ...] = ()
    uploads: bool = False
    despite: tuple[str, ...] = ()
    undo: Undo | None = field(default=None, hash=False)

    @property
    def match(self) -> str:
        return f"{'|'.join(self.methods)} {self.site}{self.path.text}"

    def __str__(self) -> str:
        return self.name or self.match

    def match_request(self, request: Request) -> Match:
        """The answer for the site, the path and the fields, which are the same for every step of a request."""
        # In a rule, `*` is whatever the policy allows, local sites too.
        if not (self.site.is_everything or self.site.matches(request.http.origin)):
            return Match.NO
        answer = self.path.match(request.path)
        return answer and min([answer, *(pattern.match(request) for pattern in self.fields)])

    def match_step(self, method: str, root: Root | None) -> Match:
        """The answer for one of the request's methods, and one of its GraphQL root fields if it has any."""
        if not self.graphql:
            return self._match_method(method)
        if root is None:
            return (
                Match.NO if method in ("GET", "HEAD", "OPTIONS") else min(self._match_method(method), Match.CANNOT_TELL)
            )
        # A GraphQL server does the same whichever method brings it the text.
        by_method = Match.YES if method in ("GET", "POST") else self._match_method(method) or Match.CANNOT_TELL
        if root == UNKNOWN:
            return Match.CANNOT_TELL
        return by_method if any(pattern.matches(root) for pattern in self.graphql) else Match.NO

    def _match_method(self, method: str) -> Match:
        if method in self.methods or (method == "HEAD" and "GET" in self.methods):
            return Match.YES
        if method == "WS":
            # A handshake is a GET, but only a rule that says WS lets a WebSocket through.
            return Match.CANNOT_TELL if "GET" in self.methods or ANY_METHOD in self.methods else Match.NO
        return Match.YES if ANY_METHOD in self.methods else Match.NO
