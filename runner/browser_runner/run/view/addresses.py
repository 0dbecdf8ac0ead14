"""The address to show for a tab. The browser only picks among the pages that the gate has seen."""

from dataclasses import dataclass

from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.sites import parse_url

_REMEMBERED = 200
_LONGEST_PATH = 300


@dataclass(frozen=True, slots=True)
class Address:
    """It has no query, which may hold a sign-in's code. `problem` is why the page did not come."""

    origin: str
    path: str
    problem: str | None = None


class Addresses:
    def __init__(self) -> None:
        self._seen: dict[tuple[Origin, str], Address] = {}

    def watch(self, flow: Flow) -> None:
        if flow.stage not in (Stage.ANSWERED, Stage.REFUSED, Stage.FAILED) or not flow.request.is_navigation:
            return
        if flow.response and flow.response.headers.get("location") and 300 <= flow.response.status < 400:
            return
        http = flow.request.http
        problem = flow.decision.why if flow.stage is Stage.REFUSED else flow.failure
        key = (http.origin, http.path[:_LONGEST_PATH])
        self._seen.pop(key, None)
        self._seen[key] = Address(str(http.origin), key[1], problem)
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]

    def confirm(self, claimed_url: str) -> Address | None:
        """A page can change its own path without a request. It then gets its origin's latest page."""
        try:
            origin, target = parse_url(claimed_url)
        except ValueError:
            return None
        exact = self._seen.get((origin, target.partition("?")[0][:_LONGEST_PATH]))
        return exact or next((seen for (at, _), seen in reversed(self._seen.items()) if at == origin), None)
