"""Which page of a sign-in should later mean "signed out".

A wrong pattern ends good runs, while a missing one only makes a sign-out less plain. So a page is chosen only on
evidence that it exists for signing in: its name, or that the site sent the person there and then back.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from browser_runner_proxy.http import Origin
from browser_runner_proxy.secrets.signed_out import is_sign_in_path


@dataclass(frozen=True, slots=True)
class Navigation:
    """A response to a top-level navigation."""

    method: str
    origin: Origin
    path: str
    query: str = field(repr=False)
    status: int

    @property
    def address(self) -> str:
        return f"{self.origin}{self.path}"

    @property
    def is_redirect(self) -> bool:
        return self.status in (301, 302, 303, 307, 308)


def sign_in_page(
    steps: Sequence[Navigation], is_ours: Callable[[Origin], bool], ended_on: Collection[str]
) -> str | None:
    """`ended_on` holds the addresses that were open, signed in, at the end."""
    ours = [step for step in steps if step.method == "GET" and is_ours(step.origin) and step.status < 400]
    named = [step for step in ours if is_sign_in_path(step.path)]
    # A page that was shown comes before one that only passed the person on.
    for step in [*sorted(named, key=lambda step: step.is_redirect), *_sent_to(steps, is_ours)]:
        if step.path != "/" and "*" not in step.path and step.address not in ended_on:
            return step.address
    return None


def _sent_to(steps: Sequence[Navigation], is_ours: Callable[[Origin], bool]) -> list[Navigation]:
    """Where the first address redirected to, if that same address showed a page once the person had signed in."""
    landing = next((index for index, step in enumerate(steps) if not step.is_redirect), 0)
    redirected = {step.address for step in steps[:landing] if is_ours(step.origin)} - {
        step.address for step in steps[landing : landing + 1]
    }
    if not any(step.address in redirected and step.status == 200 for step in steps[landing + 1 :]):
        return []
    if elsewhere := [step for step in steps[1 : landing + 1] if not is_ours(step.origin)]:
        return elsewhere[:1]
    # A query that does more than name the way back may be what selects the page, as in index.php?action=login.
    is_own_page = all(value.startswith(("/", "http")) for _, value in parse_qsl(steps[landing].query))
    return [steps[landing]] if is_own_page and steps[landing + 1].method == "POST" else []
