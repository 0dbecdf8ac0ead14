"""Read and rebuild a request to a token endpoint."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.request import reroutes
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import TokenEndpoint
from browser_runner_proxy.secrets.oauth.grants import REFRESH
from browser_runner_proxy.secrets.places import binding_of, fields_of, may_select
from browser_runner_proxy.secrets.values.guesses import is_credential_name, role_of

_MAX_BODY = 64 * 1024
_MAX_VALUE = 2048
_SCOPE_FIELDS = ("scope", "resource", "audience", "organization", "organization_id")
# What OAuth and its usual client libraries send with a refresh.
_PLAIN_FIELDS = {
    *_SCOPE_FIELDS,
    *("grant_type", "client_id", "client_secret", "redirect_uri", "key", "client_info", "client-request-id"),
    *("x-client-SKU", "x-client-VER", "x-ms-lib-capability", "x-client-current-telemetry", "x-client-last-telemetry"),
    *("X-AnchorMailbox", "x-client-OS", "x-client-CPU", "x-app-name", "x-app-ver", "claims"),
}
# With these, a job could have the site spend the refresh token and then send no answer, or one that cannot be read.
_DISRUPTIVE_HEADER = re.compile(
    r"^(connection|keep.alive|upgrade|expect|te|trailer|transfer.encoding|prefer|range|if.*|accept(.charset)?"
    r"|content.(type|length)|x.envoy.*)$|timeout|deadline",
    re.I,
)
_SOUND_HEADER = re.compile(r"[\w-]+: [ -~]*", re.ASCII)
_FORM = "application/x-www-form-urlencoded"
_REFRESH_PATH = re.compile(r"refresh|renew", re.I)
_JSON = re.compile(r"application/(json|x-amz-json-1\.[01])")
# Stands for the field of a refresh token that is sent in the Authorization header.
IN_HEADER = "\0authorization"

_parse_url = lru_cache(maxsize=256)(parse_url)


def find_endpoint(endpoints: Iterable[TokenEndpoint], request: HttpRequest) -> TokenEndpoint | None:
    """The endpoint that the request is for. One that refreshes comes first."""
    for endpoint in sorted(endpoints, key=lambda endpoint: not endpoint.refreshes):
        origin, target = _parse_url(endpoint.url)
        path = target.partition("?")[0]
        is_below = not endpoint.refreshes and path.endswith("*") and request.path.startswith(path[:-1])
        if (origin, endpoint.method) != (request.origin, request.method) or not (is_below or path == request.path):
            continue
        if endpoint.binding is None:
            return endpoint
        if (fields := fields_of(request)) is not None and binding_of(request, fields) == endpoint.binding:
            return endpoint
    return None


def find_alike(endpoints: Iterable[TokenEndpoint], request: HttpRequest) -> list[TokenEndpoint]:
    """The endpoints that a server might route the request to, whatever its method, query and spelling."""
    urls = ((endpoint, *_parse_url(endpoint.url)) for endpoint in endpoints)
    near = [(endpoint, _as_routed(target)) for endpoint, origin, target in urls if origin == request.origin]
    path = _as_routed(request.path) if near else ""
    return [e for e, its in near if its == path or (its.endswith("*") and path.startswith(its[:-1]))]


def _as_routed(target: str) -> str:
    segments = (segment.partition(";")[0] for segment in unquote(target.partition("?")[0]).lower().split("/"))
    return re.sub(r"\.\w{1,5}$", "", "/".join(filter(None, segments)))


@dataclass(frozen=True, slots=True)
class TokenRequest:
    """`fields` are those of the body, `document`, by dotted name. `json_type` is None for a form."""

    http: HttpRequest
    document: dict[str, Any] = field(repr=False)
    fields: dict[str, Any] = field(repr=False)
    query: dict[str, str] = field(repr=False)
    json_type: str | None

    @classmethod
    def parse(cls, http: HttpRequest) -> "TokenRequest | None":
        """None unless it is a small POST of a form or a JSON object, in which no field is repeated."""
        if http.method != "POST" or http.body_size > _MAX_BODY or http.headers.get("content-encoding"):
            return None
        kind = (http.headers.get("content-type") or "").partition(";")[0].strip().lower()
        json_type = kind if http.body and _JSON.fullmatch(kind) else None
        if http.body and not json_type and kind != _FORM:
            return None
        try:
            text = http.body.decode()
            document = json.loads(text, object_pairs_hook=_unique) if json_type else _unique(parse_qsl(text, True))
            if not isinstance(document, dict):
                return None
            fields, query = _unique(list(_flat(document))), _unique(parse_qsl(http.query, True))
        except (ValueError, RecursionError):
            return None
        return None if fields.keys() & query else cls(http, document, fields, query, json_type)

    @property
    def grant_type(self) -> object:
        return self.fields.get("grant_type", self.query.get("grant_type"))

    @property
    def scope(self) -> str:
        return " ".join(str(self.fields[name]) for name in _SCOPE_FIELDS if self.fields.get(name))

    def texts(self) -> list[tuple[str, str]]:
        """Each string of the body by its field, and the token in the Authorization header."""
        token = (self.http.headers.get("authorization") or "").rpartition(" ")[2]
        return [
            (name, text) for name, text in (*self.fields.items(), (IN_HEADER, token)) if text and isinstance(text, str)
        ]

    def refresh_fields(self, endpoint: TokenEndpoint) -> list[str]:
        """The names, in the body or the query, under which the endpoint might look for a refresh token."""
        names = [*self.fields, *self.query]
        named = [name for name in names if role_of(name) == REFRESH]
        return named or [name for name in names if name in endpoint.fields and is_credential_name(name)]

    def other_fields(self, endpoint: TokenEndpoint, refresh_field: str | None) -> list[str]:
        """The fields that a refresh at this endpoint is not known to have."""
        recorded = dict(parse_qsl(urlsplit(endpoint.url).query, True))
        seen = {entry.partition("=")[0] for entry in endpoint.fields}

        def is_known(name: str, value: object) -> bool:
            is_short = not isinstance(value, list) and len(str(value)) <= _MAX_VALUE
            return recorded.get(name) == value or (is_short and (name in _PLAIN_FIELDS or name in seen))

        fields = self.query | self.fields
        return [name for name, value in fields.items() if name != refresh_field and not is_known(name, value)]

    def is_another_call(self, endpoint: TokenEndpoint) -> bool:
        """Whether it lacks a word that the app's own refresh had, which may be what makes that a refresh."""
        pairs = {f"{name}={value}" for name, value in (self.query | self.fields).items()}
        return any("=" in entry and entry not in pairs for entry in endpoint.fields)

    def is_plain(self, endpoint: TokenEndpoint, refresh_field: str | None) -> bool:
        """Whether it asks for a refresh and nothing else."""
        is_refresh = str(self.fields.get("AuthFlow", "REFRESH_TOKEN")).startswith("REFRESH_TOKEN")
        return is_refresh and not reroutes(self.http.headers) and not self.other_fields(endpoint, refresh_field)

    def rebuilt(self, refresh_field: str | None, refresh_token: str | None) -> HttpRequest:
        """The request as it was read here, so that the site cannot read it another way."""
        document = _with_field(self.document, refresh_field, refresh_token)
        body = (json.dumps(document) if self.json_type else urlencode(document)).encode()
        kept = [
            (name, value)
            for name, value in self.http.headers
            if name.lower() == "cookie"
            or (_SOUND_HEADER.fullmatch(f"{name}: {value}") and not _DISRUPTIVE_HEADER.search(name))
        ]
        # Some servers answer */* with a form, which their clients expect.
        accept = "*/*" if self.http.headers.get("accept") in (None, "*/*") else "application/json"
        kind = [("content-type", self.json_type or _FORM)] if body else []
        headers = Headers([*kept, ("accept", accept), *kind, ("content-length", str(len(body)))])
        if refresh_field == IN_HEADER:
            scheme = (headers.get("authorization") or "").rpartition(" ")[0]
            headers = headers.replacing("authorization", f"{scheme} {refresh_token}".strip())
        target = f"{self.http.path}?{urlencode(self.query)}".removesuffix("?")
        return replace(self.http, target=target, headers=headers, body=body)


def endpoint_of(http: HttpRequest) -> TokenEndpoint:
    """The endpoint for calls like this one."""
    binding = binding_of(http, fields_of(http) or [])
    return TokenEndpoint(f"{http.origin}{http.path}", method=http.method, binding=binding)


def endpoint_seen_in(request: TokenRequest, refresh_field: str | None) -> TokenEndpoint | None:
    """The endpoint that an app's own request shows, if that is a refresh with its token in the field or a cookie."""
    endpoint = endpoint_of(request.http)
    others = request.other_fields(endpoint, None)
    if refresh_field is None:
        return None if others or request.http.headers.get("authorization") else endpoint
    is_named = refresh_field != IN_HEADER and role_of(refresh_field) == REFRESH
    is_credential = refresh_field == IN_HEADER or is_credential_name(refresh_field)
    if not (is_named or (is_credential and _REFRESH_PATH.search(request.http.path))):
        return None
    texts = {name: str((request.query | request.fields)[name]) for name in others}
    fields = (
        f"{name}={text}" if name != refresh_field and may_select(name, text) else name for name, text in texts.items()
    )
    return replace(endpoint, fields=tuple(fields))


def _flat(document: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        yield from _flat(value, f"{above}{key}.") if isinstance(value, dict) else [(above + key, value)]


def _with_field(document: dict[str, Any], name: str | None, text: str | None, above: str = "") -> dict[str, Any]:
    return {
        key: _with_field(old, name, text, f"{above}{key}.")
        if isinstance(old, dict)
        else text
        if above + key == name
        else old
        for key, old in document.items()
    }


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a field is repeated")
    return fields
