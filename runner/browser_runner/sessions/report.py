"""What a person is told about a new login: names, never values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from browser_runner.terminal import one_line
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.learning import Observation
from browser_runner_proxy.secrets.login import Login

type AtForm = Literal["yes", "maybe", "no"]

_MOST_SITES = 10


@dataclass(slots=True)
class LoginReport:
    """`dropped` is (what, why). `other_sites` gives, for each site that was not named, the names that it held."""

    dropped: list[tuple[str, str]] = field(default_factory=list)
    other_sites: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    source: str | None = None
    # Of a sign-in: whether it has no secret but those that its first page gave, and whether it ended at the form.
    is_as_it_began: bool = False
    ended_at_form: AtForm = "no"
    after_sign_in: Sequence[Observation] = field(default=(), repr=False)

    def text(self, login: Login) -> str:
        """All but the warnings."""
        description = describe(login)
        endpoints = dict.fromkeys([login.token_endpoint, *(each.url for each in login.learned.token_endpoints)])
        lines = [
            *(f"Sign-in page: {one_line(pattern)}" for pattern in login.signed_out_patterns),
            *(f"Token endpoint: {one_line(url)}" for url in endpoints if url),
            *(f"Sent by the app: {one_line(place)}" for place in dict.fromkeys(map(str, login.learned.places))),
            *([f"Taken from {one_line(self.source)}."] if self.source else []),
            f"Kept, shielded (jobs get stand-ins): {listed(description.shielded, most=200)}",
            f"Kept, readable (jobs get these as they are): {listed(description.readable, most=200)}",
            *self.dropped_lines(),
            *self._other_site_lines(),
        ]
        return "\n".join(lines)

    def dropped_lines(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for what, why in self.dropped:
            by_reason.setdefault(why, []).append(what)
        return [f"Dropped ({why}): {listed(names)}" for why, names in by_reason.items()]

    def _other_site_lines(self) -> list[str]:
        sites = sorted(self.other_sites)
        lines = [f"Dropped (another site, {site}): {listed(self.other_sites[site])}" for site in sites[:_MOST_SITES]]
        if rest := sites[_MOST_SITES:]:
            lines.append(f"Dropped (other sites): all of {listed(rest)}")
        return lines


def warnings_about(login: Login) -> list[str]:
    """What will not work with stand-ins, and each --shield or --readable name that matches nothing."""
    description = describe(login)
    return [
        *(f"{each.name}: {each.why}. {each.choice}" for each in description.obstacles),
        *(
            f"{'--shield' if name in login.shield else '--readable'} {name}: the login has nothing of that name yet."
            for name in description.unknown_names
        ),
    ]


def listed(names: Sequence[str], most: int = 20) -> str:
    """One line of bounded length, safe for a terminal."""
    shown = [one_line(name if len(name) <= 100 else f"{name[:100]}…") for name in names[:most]]
    return (", ".join(shown) or "nothing") + (f" and {len(names) - most:,} more" if len(names) > most else "")
