"""What a person is told about a new login: names, never values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from browser_runner.terminal import one_line
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import Login

type AtForm = Literal["yes", "maybe", "no"]

_MOST_SITES = 10


@dataclass(slots=True)
class Report:
    """`dropped` is (what, why). `other_sites` gives, for each site that was not named, the names that it held."""

    dropped: list[tuple[str, str]] = field(default_factory=list)
    other_sites: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    source: str | None = None
    # Of a sign-in: whether it has no secret but those that its first page gave, and whether it ended at the form.
    is_as_it_began: bool = False
    ended_at_form: AtForm = "no"

    def text(self, login: Login) -> str:
        """All but the warnings."""
        description = describe(login)
        lines = [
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


def listed(names: Sequence[str], most: int = 20) -> str:
    """One line of bounded length, safe for a terminal."""
    shown = [one_line(name if len(name) <= 100 else f"{name[:100]}…") for name in names[:most]]
    return (", ".join(shown) or "nothing") + (f" and {len(names) - most:,} more" if len(names) > most else "")
