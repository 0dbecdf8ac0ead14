"""Read and rebuild a request to a token endpoint."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.request import reroutes
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.oauth.find_tokens import role_of
from browser_runner_proxy.secrets.oauth.grants import REFRESH

_MAX_BODY = 64 * 1024
_MAX_VALUE = 2048
_SCOPE_FIELDS = ("scope", "resource", "audience")
# What OAuth and its usual client libraries send with a refresh.
_PLAIN_FIELDS = {
    *_SCOPE_FIELDS,
    *("grant_type", "client_id", "client_secret", "redirect_uri", "key", "client_info", "client-request-id"),
    *("x-client-SKU", "x-client-VER", "x-ms-lib-capability", "x-client-current-telemetry", "x-client-last-telemetry"),
}
# With these, a job could have the site spend the refresh token and then send no answer, or one that cannot be read.
_DISRUPTIVE_HEADER = re.compile(
    r"^(connection|keep.alive|upgrade|expect|te|trailer|transfer.encoding|prefer|range|if.*|accept(.charset)?"
    r"|content.(type|length)|x.envoy.*)$|timeout|deadline",
    re.I,
)
_SOUND_HEADER = re.compile(r"[\w-]+: [ -~]*", re.ASCII)
_FORM = "application/x-www-form-urlencoded"


def is_post_to(url: str | None, request: HttpRequest) -> bool:
    if url is None or request.method != "POST":
        return False
    origin, target = parse_url(url)
    return (origin, target.partition("?")[0]) == (request.origin, request.path)


@dataclass(frozen=True, slots=True)
class TokenRequest:
    http: HttpRequest
    fields: dict[str, Any] = field(repr=False)
    query: dict[str, str] = field(repr=False)
    is_json: bool

    @classmethod
    def parse(cls, http: HttpRequest) -> "TokenRequest | None":
        """None unless it is a small POST of a form or a JSON object, in which no field is repeated."""
        if http.method != "POST" or len(http.body) > _MAX_BODY or http.headers.get("content-encoding"):
            return None
        kind = (http.headers.get("content-type") or "").partition(";")[0].strip().lower()
        is_json = bool(http.body) and kind == "application/json"
        if http.body and not is_json and kind != _FORM:
            return None
        try:
            text = http.body.decode()
            fields = json.loads(text, object_pairs_hook=_unique) if is_json else _unique(parse_qsl(text, True))
            query = _unique(parse_qsl(http.query, True))
        except (ValueError, RecursionError):
            return None
        return cls(http, fields, query, is_json) if isinstance(fields, dict) and not fields.keys() & query else None

    @property
    def grant_type(self) -> object:
        return self.fields.get("grant_type", self.query.get("grant_type"))

    @property
    def refresh_field(self) -> str | None:
        names = [name for name, value in self.fields.items() if role_of(name) == REFRESH and isinstance(value, str)]
        in_query = any(role_of(name) == REFRESH for name in self.query)
        return names[0] if len(names) == 1 and not in_query else None

    @property
    def scope(self) -> str:
        return " ".join(str(self.fields[name]) for name in _SCOPE_FIELDS if name in self.fields)

    def is_plain(self, recorded_query: str) -> bool:
        """Whether it asks for a refresh and nothing else."""
        recorded = dict(parse_qsl(recorded_query, True))
        others = {name: value for name, value in (self.query | self.fields).items() if name != self.refresh_field}
        return not reroutes(self.http.headers) and all(
            isinstance(value, str)
            and (recorded.get(name) == value or (name in _PLAIN_FIELDS and len(value) <= _MAX_VALUE))
            for name, value in others.items()
        )

    def rebuilt(self, refresh_token: str | None) -> HttpRequest:
        """The request as it was read here, so that the site cannot read it another way."""
        fields = self.fields | ({self.refresh_field: refresh_token} if self.refresh_field else {})
        body = (json.dumps(fields) if self.is_json else urlencode(fields)).encode()
        kept = [
            (name, value)
            for name, value in self.http.headers
            if name.lower() == "cookie"
            or (_SOUND_HEADER.fullmatch(f"{name}: {value}") and not _DISRUPTIVE_HEADER.search(name))
        ]
        # Some servers answer */* with a form, which their clients expect.
        accept = "*/*" if self.http.headers.get("accept") in (None, "*/*") else "application/json"
        kind = [("content-type", "application/json" if self.is_json else _FORM)] if body else []
        headers = Headers([*kept, ("accept", accept), *kind, ("content-length", str(len(body)))])
        target = f"{self.http.path}?{urlencode(self.query)}".removesuffix("?")
        return replace(self.http, target=target, headers=headers, body=body)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a field is repeated")
    return fields
