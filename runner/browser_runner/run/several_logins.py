"""Checks on a run with several sessions, each of which must reach only its own sites."""

from collections.abc import Sequence
from itertools import combinations

from browser_runner.errors import InputError
from browser_runner.run.login import PlannedLogin
from browser_runner.sessions.vault import Vault
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import Snapshot


def check_apart(planned: Sequence[PlannedLogin], policy: Policy, vault: Vault) -> None:
    """Raise InputError if two sessions share a site or a cookie, or if one `write` rule would serve two."""
    logins = {each.session: vault.export(each.session) for each in planned if each.session}
    for (name, login), (other_name, other) in combinations(logins.items(), 2):
        both = f"--session {name} and {other_name}"
        issuers = _token_sites(login) & _token_sites(other)
        shared = [site for site in login.sites if any(map(site.overlaps, other.sites))]
        if site := next((site for site in shared if not _is_among(site, issuers)), None):
            raise InputError(
                f"{both} are both logins for {site}, and a browser holds one for each site. Use a run for each, or "
                f"take the site from one: runner session revoke {other_name} --site {site}"
            )
        keys = {cookie.key for cookie in other.cookies}
        for cookie in login.cookies:
            if cookie.key in keys and not any(cookie.domain == issuer.host for issuer in issuers):
                raise InputError(
                    f"{both} each have a cookie {cookie.name[:100]!r} for {cookie.domain}, and a browser holds one. "
                    "Sign in to both sites in one session, with a --site for each, or use a run for each."
                )
    for rule in policy.rules:
        served = [name for name, login in logins.items() if any(map(rule.site.overlaps, login.sites))]
        if rule.tier is Tier.WRITE and (rule.site.is_everything or len(served) > 1):
            raise InputError(
                f'The write rule "{rule.match}" would serve more than one of this run\'s logins. Name its site.'
            )


def _token_sites(login: Login) -> set[Site]:
    return {Site.of(parse_url(endpoint.url)[0]) for endpoint in Snapshot.first(login).token_endpoints}


def _is_among(site: Site, issuers: set[Site]) -> bool:
    return not site.subdomains and any(map(site.overlaps, issuers))
