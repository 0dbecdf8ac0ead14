"""A policy: the sites that a run may reach, and the rules for what it may do there."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.rules import Rule, RuleIndex, Tier
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.undo.plan import UndoPlan

__all__ = ["Policy", "Rule", "Tier"]


@dataclass(frozen=True)
class Policy:
    """An origin is at most one of three things: allowed, an assets site, or a tunnel.

    `undo_plan` is set by `runner undo` alone: no file can.
    """

    actor: str | None = None
    task: str | None = None
    session: tuple[str, ...] = ()
    allow: tuple[Site, ...] = ()
    assets: tuple[Site, ...] = ()
    private: tuple[Site, ...] = ()
    tunnel: tuple[Site, ...] = ()
    tools: tuple[str, ...] = ()
    web: bool = False
    search: str | None = None
    rules: tuple[Rule, ...] = ()
    undo_plan: UndoPlan | None = field(default=None, hash=False)

    def allows(self, origin: Origin) -> bool:
        """Whether requests to this origin are judged by the rules, and may carry its secrets."""
        return _among(self.allow, origin) and not self.serves_assets(origin) and not self.is_tunnel_site(origin)

    def serves_assets(self, origin: Origin) -> bool:
        """Where `allow` and `assets` both match, the one that names the host more closely wins; in a tie, `allow`."""
        return (
            _among(self.assets, origin)
            and _closeness(self.assets, origin) > _closeness(self.allow, origin)
            and not self.is_tunnel_site(origin)
        )

    def is_tunnel_site(self, origin: Origin) -> bool:
        return _among(self.tunnel, origin)

    def tunnels(self, origin: Origin) -> bool:
        """Whether a TLS connection to this origin passes unopened."""
        return origin.scheme == "https" and self.is_tunnel_site(origin)

    def with_sites(self, sites: Iterable[Site]) -> "Policy":
        return replace(self, allow=tuple(dict.fromkeys([*self.allow, *sites])))

    @cached_property
    def index(self) -> RuleIndex:
        return RuleIndex(self.rules)


def _among(sites: tuple[Site, ...], origin: Origin) -> bool:
    return bool(sites) and any(site.matches(origin) for site in sites)


def _closeness(sites: tuple[Site, ...], origin: Origin) -> int:
    return max((len(site.host) for site in sites if site.matches(origin)), default=0)
