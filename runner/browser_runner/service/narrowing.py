"""Narrowing a policy to some of its sites. No request may fare better under the result than under the original."""

from collections.abc import Sequence
from dataclasses import replace

from browser_runner.errors import InputError, reading
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site

_WEB_PORTS = (80, 443)


def narrow(policy: Policy, wanted: Sequence[str]) -> Policy:
    """Only `wanted` stay allowed. Rules, assets and tunnels are untouched. Raises InputError if one is not allowed."""
    kept: list[Site] = []
    for text in wanted:
        with reading("--allow"):
            site = Site.parse(text)
        parts = [part for own in policy.allow if (part := cut_to(site, own)) and not _lifts_assets(policy, part, own)]
        if not parts:
            allowed = ", ".join(map(str, policy.allow[:20])) or "no site"
            raise InputError(
                f"--allow {site}: a client can only narrow the service's policy, which allows {allowed}.\n"
                "Name one of those, or ask the operator to add the site."
            )
        kept += parts
    return replace(policy, allow=tuple(dict.fromkeys(kept))) if wanted else policy


def is_cut_off(host: str, whole: Policy, narrowed: Policy) -> bool:
    """Whether narrowing left no site with this host. Its pin must go too, or the reader would take it for public."""
    left = (*narrowed.allow, *(site for site in (*narrowed.assets, *narrowed.tunnel) if not site.is_everything))
    return any(site.matches_host(host) for site in whole.allow) and not any(site.matches_host(host) for site in left)


def cut_to(site: Site, own: Site) -> Site | None:
    """`site`, less a scheme or a default port that `own` lacks. None if it is wider than `own` in any other way."""
    if site.subdomains or site.is_everything:
        is_same = (site.host, site.subdomains) == (own.host, own.subdomains)
        has_host = is_same or (site.subdomains and own.matches_host(f"*.{site.host}"))
    else:
        has_host = own.matches_host(site.host)
    if not has_host or (site.scheme and own.scheme and site.scheme != own.scheme):
        return None
    # Spelling out http:// lets secrets travel in clear text, so only the operator's spelling counts.
    scheme = own.scheme or ("https" if site.scheme == "https" else None)
    if own.port in ("*", site.port) or (own.port is None and site.port in _WEB_PORTS):
        return replace(site, scheme=scheme)
    if site.port is None and own.port in _WEB_PORTS:
        return replace(site, scheme=scheme, port=own.port)
    return None


def _lifts_assets(policy: Policy, part: Site, own: Site) -> bool:
    """The longer host wins between `allow` and `assets`, so naming an assets host closely would allow it in full."""
    return any(part.overlaps(site) and len(own.host) < len(site.host) <= len(part.host) for site in policy.assets)
