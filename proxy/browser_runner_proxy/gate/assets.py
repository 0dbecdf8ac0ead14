"""Bounds the data that a job can pass to `assets` sites, which are there only to be read from."""

from dataclasses import replace

from browser_runner_proxy.http import Headers, HttpRequest

# For the distinct URLs and header values of a run. A page needs about 100 bytes for each of its files.
ASSETS_BUDGET = 2 * 1024 * 1024

# What a browser itself puts on a request for a file. With `upgrade`, a WebSocket is still refused as one.
_STANDARD_HEADERS = frozenset(
    [
        "accept",
        "accept-encoding",
        "accept-language",
        "cache-control",
        "dnt",
        "if-modified-since",
        "if-none-match",
        "if-range",
        "origin",
        "pragma",
        "priority",
        "range",
        "referer",
        "sec-ch-ua",
        "sec-ch-ua-mobile",
        "sec-ch-ua-platform",
        "sec-fetch-dest",
        "sec-fetch-mode",
        "sec-fetch-site",
        "sec-fetch-storage-access",
        "sec-fetch-user",
        "sec-gpc",
        "sec-purpose",
        "upgrade",
        "upgrade-insecure-requests",
        "user-agent",
    ]
)


def with_standard_headers(request: HttpRequest) -> HttpRequest:
    return replace(request, headers=Headers(pair for pair in request.headers if pair[0].lower() in _STANDARD_HEADERS))


class AssetsBudget:
    """Counts each distinct URL and header field once, so that loading the same page again costs next to nothing."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._spent = 0

    def take(self, request: HttpRequest) -> bool:
        """Charge for the request, if it fits in what is left."""
        items = [request.url, *(f"{name}:{value}" for name, value in request.headers)]
        # A repeat costs a byte, since the choice among what was sent before is data too.
        cost = sum(1 if item in self._seen else len(item) for item in items)
        if self._spent + cost > ASSETS_BUDGET:
            return False
        self._spent += cost
        self._seen.update(items)
        return True
