"""Links each request to the redirect that led to it. Only the audit log uses this: every hop is judged afresh."""

from contextlib import suppress

from ada_url import join_url

from browser_runner_proxy.http import HttpRequest, HttpResponse, Origin
from browser_runner_proxy.policy.sites import parse_url

_REMEMBERED = 256


class Redirects:
    def __init__(self) -> None:
        self._sources: dict[tuple[Origin, str], str] = {}

    def note(self, request: HttpRequest, response: HttpResponse) -> None:
        if 300 <= response.status < 400 and (location := response.headers.get("location")):
            with suppress(ValueError):
                target = parse_url(join_url(request.url, location.encode("latin-1").decode()))
                self._sources[target] = f"{request.origin.site}{request.path}"
            if len(self._sources) > _REMEMBERED:
                del self._sources[next(iter(self._sources))]

    def source_of(self, request: HttpRequest) -> str | None:
        return self._sources.pop((request.origin, request.target), None)
