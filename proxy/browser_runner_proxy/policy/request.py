"""A request, parsed once. Everything that judges it reads this, and what is sent is `Request.http`."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from urllib.parse import quote

from browser_runner_proxy.http import Headers, HttpRequest, Origin
from browser_runner_proxy.policy.parsing.bodies import Body, read_body
from browser_runner_proxy.policy.parsing.fields import (
    Field,
    Unreadable,
    alike_name,
    by_loose_name,
    form_fields,
    loose_name,
    name_steps,
    nested_fields,
)
from browser_runner_proxy.policy.parsing.graphql import UNKNOWN, Root, find_roots
from browser_runner_proxy.policy.parsing.paths import Path
from browser_runner_proxy.policy.shape import (
    PLAIN_NAME,
    NoShape,
    Shape,
    find_actions,
    general_path,
    has_token_ids,
    is_batch,
    stored_query_ids,
    without_typed_text,
)
from browser_runner_proxy.policy.shown_fields import MAX_SHOWN_TEXT, show_fields, show_headers
from browser_runner_proxy.policy.sites import ip_literal, is_local_name, parse_url, registrable_domain, site_text
from browser_runner_proxy.policy.tripwires import table
from browser_runner_proxy.policy.tripwires.find import (
    SAFE_METHODS,
    find_trips,
    trips_in_actions,
)
from browser_runner_proxy.policy.tripwires.in_fields import has_sql
from browser_runner_proxy.policy.tripwires.in_get import search_without_token
from browser_runner_proxy.policy.tripwires.trip import CROSS_SITE, CSRF_TOKEN, TOO_MUCH, FoundIn, Trip
from browser_runner_proxy.policy.tripwires.words import HEADER, is_csrf_field

MAX_TARGET = 128 * 1024
MAX_SEGMENTS = 256
MAX_METHODS = 4
MAX_TRIPS = 1_000
# Browsers send no larger one.
MAX_BEACON = 64 * 1024
MAX_ACTIONS = 8
MAX_SHAPE_ROOTS = 50

METHOD = re.compile(r"[A-Z][A-Z-]{0,23}")
_METHOD_HEADERS = ("x-http-method-override", "x-http-method", "x-method-override")
_METHOD_FIELDS = {"_method", "__method", "_httpmethod", "_method_override", "$httpmethod", *_METHOD_HEADERS}
# SOAP, AWS and Next.js name the action in a header.
_ACTION_HEADERS = ("soapaction", "x-amz-target", "next-action")
# Some servers route by these in place of the path. No browser sends them.
_PATH_HEADERS = ("x-original-url", "x-rewrite-url", "x-original-uri", "x-forwarded-uri")
_NEEDS_RESOLVING = re.compile(r"/(\.|%2e){1,2}(/|$)|\\", re.IGNORECASE)
_BEACON_TYPES = ("application/csp-report", "application/reports+json", "text/ping")
_DESTINATION = re.compile(r"[a-z]{1,16}")


@dataclass(frozen=True, eq=False)
class Request:
    """`methods` starts with the request's own, and has each other one that a server might treat it as."""

    http: HttpRequest
    methods: tuple[str, ...]
    path: Path = field(repr=False)
    fields: tuple[Field, ...] = field(repr=False)
    body: Body = field(repr=False)
    roots: tuple[Root, ...]
    trips: tuple[Trip, ...] = field(repr=False)
    # A POST that is a read with no rule: JSON with only GraphQL queries in it, at a path where GraphQL is served.
    only_queries: bool = False

    @classmethod
    def parse(cls, http: HttpRequest) -> "Request":
        """Raises ValueError for a request that no browser would send. The message quotes none of it."""
        http = _normalised(http)
        path = Path(http.path)
        if len(path.segments) > MAX_SEGMENTS:
            raise ValueError(f"the path has more than {MAX_SEGMENTS} segments")
        body = read_body(http)
        fields = _fields(http, body)
        roots = find_roots(path, fields, body) if fields or http.body else ()
        methods = _methods(http, fields, roots)
        is_safe = SAFE_METHODS.issuperset(methods)
        if is_safe and fields and not http.body and (search := search_without_token(http, path, fields)):
            http, fields = search[0], tuple(search[1])
        only_queries = _only_queries(http, methods, fields, body, roots)
        trips = {} if only_queries else dict.fromkeys(find_trips(methods, path, fields, body, roots))
        if not is_safe:
            trips |= dict.fromkeys(trips_in_actions(_action_headers(http)))
        if len(trips) > MAX_TRIPS:
            raise ValueError(f"the request sets off more than {MAX_TRIPS:,} tripwires")
        if not is_safe and _is_cross_site(http):
            trips[CROSS_SITE] = None
        return cls(http, methods, path, fields, body, roots, tuple(trips), only_queries)

    @property
    def method(self) -> str:
        """The request's own method; "WS" for a WebSocket's handshake."""
        return self.methods[0]

    @property
    def is_safe(self) -> bool:
        return SAFE_METHODS.issuperset(self.methods)

    @property
    def destination(self) -> str | None:
        """What the browser says that it wants this for, such as "document" or "image". A job can say anything."""
        headers = self.http.headers
        if claimed := headers.get("sec-fetch-dest"):
            return claimed if _DESTINATION.fullmatch(claimed) else None
        # Over plain HTTP the browser sends no Sec-Fetch-* fields.
        if headers.get("upgrade-insecure-requests"):
            return "document"
        accept = headers.get("accept") or ""
        return "image" if accept.startswith("image/") else "style" if accept.startswith("text/css") else None

    @property
    def is_navigation(self) -> bool:
        return self.destination == "document" and not self.http.headers.get("sec-purpose")

    @property
    def is_prefetch(self) -> bool:
        """The browser or a library is fetching a link that nobody has followed yet."""
        headers = self.http.headers
        purposes = (headers.get(name) or "" for name in ("sec-purpose", "purpose", "x-sec-purpose"))
        return self.is_safe and ("prefetch" in "".join(purposes) or headers.get("next-router-prefetch") is not None)

    @property
    def has_sql(self) -> bool:
        return has_sql(self.fields)

    @property
    def is_beacon(self) -> bool:
        """A ping, a report or `sendBeacon`: nobody waits for its answer."""
        headers = self.http.headers
        if self.method != "POST" or self.http.body_size > MAX_BEACON:
            return False
        # Only HTTP/2 shows the low priority that sets `sendBeacon` apart from a page's own `fetch` with no CORS.
        is_fetch = not (headers.get("priority") or "u=4").startswith("u=4")
        return (
            (headers.get("content-type") or "").lower().startswith(_BEACON_TYPES)
            or self.destination == "report"
            or (self.destination == "empty" and headers.get("sec-fetch-mode") == "no-cors" and not is_fetch)
        )

    def fields_named(self, name: str) -> list[Field]:
        """Every field that some server would read under this name, which may be nested: `issue[labels]`, `a.b`."""
        if name.startswith(HEADER):
            return [item for item in _action_headers(self.http) if item.name == name.lower()]
        flat = self._by_loose_name.get(alike_name(name), [])
        if len(name_steps(name)) < 2:
            return flat
        others = [item for item in flat if name_steps(item.name) != name_steps(name)]
        return [*nested_fields(self.fields, name), *others]

    @cached_property
    def _by_loose_name(self) -> dict[str, list[Field]]:
        return by_loose_name(self.fields)

    @cached_property
    def top_level_names(self) -> frozenset[str]:
        """`issue` for `issue[title]`. A number, such as one that defeats a cache, is `*`."""
        return frozenset(re.sub(r"^[\d.]+$", "*", item.name.partition("[")[0]) for item in self.fields)

    @cached_property
    def shape(self) -> Shape | NoShape:
        outline = self._full_outline
        is_text = self.body.kind == "text" and self.method != "PUT" and not self.roots
        if is_text or self.body.kind == "unreadable" or TOO_MUCH in self.trips:
            return NoShape("its body cannot be read, so another like it could do anything")
        if is_batch(self.http.path, self.fields):
            return NoShape("it is a batch of calls, so another like it could do anything")
        if UNKNOWN in self.roots:
            if set(self.roots) != {UNKNOWN} or not (ids := stored_query_ids(self.fields)):
                return NoShape("its GraphQL cannot be read, and has no fixed id")
            outline = replace(outline, actions=(*outline.actions, *ids), roots=())
        if (
            not outline.site
            or len(self.outline.actions) < len(self._full_outline.actions)
            or len(outline.roots) > MAX_SHAPE_ROOTS
        ):
            return NoShape("no rule can name its site or its action fields")
        return outline

    @property
    def outline(self) -> Shape:
        """As much of a shape as can be put in a rule or a log, whether or not the request has a whole one."""
        full = self._full_outline
        plain = [action for action in full.actions if PLAIN_NAME.fullmatch(action[0]) and len(action[1]) <= MAX_ACTIONS]
        return replace(full, actions=without_typed_text(plain[:MAX_ACTIONS]), roots=full.roots[:MAX_SHAPE_ROOTS])

    @cached_property
    def _full_outline(self) -> Shape:
        fields = [item for item in self.fields if loose_name(item.name) not in _METHOD_FIELDS]
        # What sets a GET that acts apart from a page view at the same path.
        marks = {str(trip.at) for trip in self.trips if trip.place is FoundIn.NAME and self.is_safe}
        if CSRF_TOKEN in self.trips:
            marks = {item.name for item in fields if is_csrf_field(item.name) or item.name == "token"}
        actions = find_actions(fields, also=frozenset(marks))
        # A header names code, never data, so even a hash is kept.
        actions += tuple((item.name, (item.value[:200],)) for item in _action_headers(self.http))
        site = site_text(self.http.origin) or ""
        return Shape(
            self.methods,
            site,
            general_path(self.http.path),
            actions,
            tuple(self._root_names),
            has_token_ids(self.http.path),
        )

    def shown_fields(self) -> tuple[tuple[str, str], ...]:
        """What a person is shown, with passwords masked."""
        # Padding may push the part of a query that acts past what is shown of it.
        is_cut = any(len(item.text or "") > MAX_SHOWN_TEXT for item in self.fields)
        roots = [Field("(GraphQL)", ", ".join(self._root_names))] if self.roots and is_cut else []
        return tuple(
            show_fields((*roots, *self.fields), self.body, self.http.body_size) + show_headers(self.http.headers)
        )

    @property
    def _root_names(self) -> list[str]:
        return sorted({f"{root.kind} {root.name[:64]}".strip() for root in self.roots})

    def audit_details(self) -> dict[str, object]:
        """What it takes to draft a rule for this request. No value is in it but a plain action or route."""
        outline = self.outline if self.fields or not self.is_safe else Shape(self.methods, "", "")
        details: dict[str, object] = {
            "destination": self.destination,
            "also_methods": list(self.methods[1:]),
            "actions": {name: values[0] if len(values) == 1 else list(values) for name, values in outline.actions},
            "graphql": list(outline.roots),
            "tripwires": sorted({trip.word for trip in self.trips}),
        }
        return {key: value for key, value in details.items() if value}


def reroutes(headers: Headers) -> bool:
    """Whether a server might take the method or the path from one of the headers."""
    return bool(_headers_named(headers, (*_METHOD_HEADERS, *_PATH_HEADERS)))


def _normalised(http: HttpRequest) -> HttpRequest:
    """The request with nothing left in it for a server to resolve in a way of its own."""
    method, target = http.method.upper(), http.target
    if not METHOD.fullmatch(method) or method in ("WS", "CONNECT"):
        raise ValueError("the method is not one that a page can use")
    if len(target) > MAX_TARGET:
        raise ValueError(f"the URL is over {MAX_TARGET // 1024} KiB")
    if not target.startswith("/") or re.search(r"[\x00-\x20\x7f#]", target):
        raise ValueError("the URL does not start with a path, or has a space, a control character or a fragment")
    if not target.isascii():
        target = re.sub(r"[^\x00-\x7f]+", lambda raw: quote(raw[0], encoding="latin-1"), target)
    path, mark, query = target.partition("?")
    if _NEEDS_RESOLVING.search(path):
        target = parse_url(f"http://host{path}")[1] + mark + query
    if (method, target) != (http.method, http.target):
        http = replace(http, method=method, target=target)
    if dropped := _headers_named(http.headers, _PATH_HEADERS):
        http = replace(http, headers=http.headers.without(*(name for name, _ in dropped)))
    return http


def _fields(http: HttpRequest, body: Body) -> tuple[Field, ...]:
    try:
        in_query = form_fields(http.query) if "?" in http.target else []
    except Unreadable as error:
        raise ValueError(f"the query cannot be read: {error}") from None
    if http.method in SAFE_METHODS:
        # Many servers ignore the body of a GET.
        return (*in_query, *(replace(item, certain=False) for item in body.fields))
    return (*in_query, *body.fields)


def _headers_named(headers: Headers, names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if _fold_header(name) in names]


@lru_cache(maxsize=256)
def _fold_header(name: str) -> str:
    """CGI servers read "_" in a header's name as "-"."""
    return name.lower().replace("_", "-")


def _action_headers(http: HttpRequest) -> list[Field]:
    found = _headers_named(http.headers, _ACTION_HEADERS)
    return [Field(HEADER + _fold_header(name), value.strip('"')) for name, value in found]


def _only_queries(
    http: HttpRequest, methods: tuple[str, ...], fields: tuple[Field, ...], body: Body, roots: tuple[Root, ...]
) -> bool:
    if not roots or methods != ("POST",) or body.media_type != "application/json" or _action_headers(http):
        return False
    names = [item.name for item in fields]
    return (
        http.target.removesuffix("/") in table.GRAPHQL_PATHS.split()
        and len(names) == len({"query", "variables", "operationName"}.intersection(names))
        and all(root.kind == "query" for root in roots)
    )


def _methods(http: HttpRequest, fields: tuple[Field, ...], roots: tuple[Root, ...]) -> tuple[str, ...]:
    is_websocket = http.method == "GET" and "websocket" in (http.headers.get("upgrade") or "").lower()
    claims = [item.text for item in fields if "method" in item.name.lower() and loose_name(item.name) in _METHOD_FIELDS]
    claims += [claim for _, value in _headers_named(http.headers, _METHOD_HEADERS) for claim in value.split(",")]
    if any(root.kind == "mutation" for root in roots) and http.method in SAFE_METHODS:
        claims.append("POST")
    others = ["?" if claim is None else claim.strip().upper() for claim in claims]
    methods = tuple(dict.fromkeys(["WS" if is_websocket else http.method, *filter(None, others)]))
    if len(methods) > MAX_METHODS or not all(map(METHOD.fullmatch, methods)):
        raise ValueError("a method override does not name one method")
    return methods


def _is_cross_site(http: HttpRequest) -> bool:
    if "cross-site" in http.headers.get_all("sec-fetch-site"):
        return True
    # A page that asks for no referrer sends "null" even to its own site.
    for claimed in set(http.headers.get_all("origin")) - {"null"}:
        try:
            if _owner(parse_url(claimed)[0]) != _owner(http.origin):
                return True
        except ValueError:
            return True
    return False


def _owner(origin: Origin) -> str:
    """Public hosts belong together by their domain. On a local host, each port is an app of its own."""
    if is_local_name(origin.host) or ip_literal(origin.host):
        domain = registrable_domain(origin.host) or origin.host
        return origin.site.replace(origin.host, domain, 1)
    return registrable_domain(origin.host) or origin.host


def any_number(name: str) -> str:
    """A field's name with `*` for each number, since apps number the items of a list: `n*_path` for `n2_path`."""
    return re.sub("[0-9]+", "*", name)
