"""A rule, and whether it matches a request: yes, no, or cannot tell."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from browser_runner_proxy.policy.field_patterns import FieldPattern
from browser_runner_proxy.policy.globs import Glob, Match
from browser_runner_proxy.policy.parsing.graphql import UNKNOWN, Root
from browser_runner_proxy.policy.parsing.paths import PathPattern
from browser_runner_proxy.policy.request import Request, any_number
from browser_runner_proxy.policy.shape import Shape
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.policy.undo.template import Undo

ANY_METHOD = "*"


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
class RootPattern:
    """GraphQL root fields of one kind. With no `names`, all of them."""

    kind: str
    names: tuple[Glob, ...] = ()

    def matches(self, root: Root) -> bool:
        return root.kind == self.kind and (not self.names or any(name.matches(root.name) for name in self.names))

    def __str__(self) -> str:
        return " ".join([self.kind, *map(str, self.names)])


@dataclass(frozen=True)
class Rule:
    """An `exact` rule covers one shape of request alone. With `only_fields`, a request may have no other field."""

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
    exact: bool = False
    token_ids: bool = False
    record: tuple[str, ...] = ()
    only_fields: tuple[str, ...] | None = None

    @property
    def match(self) -> str:
        return f"{'|'.join(self.methods)} {self.site}{self.path.text}"

    @property
    def has_limits(self) -> bool:
        return self.max is not None or bool(self.fields)

    def __str__(self) -> str:
        return self.name or self.match

    def match_request(self, request: Request) -> Match:
        """The answer for the site, the path and the fields, which are the same for every step of a request."""
        answer = self.match_url(request)
        if answer and self.only_fields is not None:
            if any(any_number(name) not in self.only_fields for name in request.top_level_names - {*self.only_fields}):
                return Match.NO
            answer = answer if request.body.kind == "fields" else Match.CANNOT_TELL
        return answer and min([answer, *(pattern.match(request) for pattern in self.fields)])

    def match_url(self, request: Request) -> Match:
        return Match.NO if self.exact and not self._has_shape(request.shape) else self._match_place(request)

    def _match_place(self, request: Request) -> Match:
        # In a rule, `*` is whatever the policy allows, local sites too.
        if not (self.site.is_everything or self.site.matches(request.http.origin)):
            return Match.NO
        return self.path.match(request.path)

    def is_posted_from(self, page: Request) -> bool:
        """Whether this rule is for the write to a safe request's own URL, which then only asks for confirmation."""
        # A CORS preflight comes before a write of any method.
        writes = {"POST", "PUT", "PATCH", "DELETE"} if page.method == "OPTIONS" else {"POST"}
        if writes.isdisjoint(self.methods) or self.tier is Tier.DENY or self._match_place(page) is not Match.YES:
            return False
        return all(pattern.match(page) is Match.YES for pattern in self.fields if page.fields_named(pattern.name))

    def _has_shape(self, shape: object) -> bool:
        return (
            isinstance(shape, Shape)
            and shape.path.rstrip("/") == self.path.text.rstrip("/")
            and (self.token_ids or not shape.token_ids)
            and self._pinned.issuperset((*shape.actions, *shape.roots))
            and set(shape.methods) == set(self.methods)
        )

    @cached_property
    def _pinned(self) -> frozenset[object]:
        """The rule's fields and root fields, spelt as a shape spells them."""
        fields = [(pattern.name, tuple(sorted(map(str, pattern.values)))) for pattern in self.fields]
        return frozenset([*fields, *(f"{root.kind} {name}" for root in self.graphql for name in root.names)])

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


class RuleIndex:
    """Finds the rules that might match a request, so that a long list of them costs it little."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        rules = list(dict.fromkeys(rules))
        methods = {*SAFE_METHODS, ANY_METHOD}
        self._for_anything = _by_segment(rules)
        self._for_reads = _by_segment(rule for rule in rules if rule.graphql or not methods.isdisjoint(rule.methods))

    def near(self, request: Request, *, any_method: bool = False) -> list[Rule]:
        filed = self._for_reads if request.is_safe and not any_method else self._for_anything
        if not filed:
            return []
        segments = {None, *(segment for reading in request.path.readings for segment in reading)}
        return [rule for segment in segments for rule in filed.get(segment, ())]


def _by_segment(rules: Iterable[Rule]) -> dict[str | None, list[Rule]]:
    """Each rule is filed under one segment that a path must have to match it, or else under None."""
    filed: dict[str | None, list[Rule]] = defaultdict(list)
    for rule in rules:
        filed[min(reversed(rule.path.literals), key=lambda segment: len(filed[segment]), default=None)].append(rule)
    return filed
