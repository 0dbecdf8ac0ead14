"""The site that a sign-in's first address stands for."""

from contextlib import suppress

from browser_runner.errors import InputError
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import is_secure


def site_of(url: str) -> Site:
    try:
        origin, _ = parse_url(url)
    except ValueError as error:
        raise InputError(f"URL: {error}") from None
    # Secrets travel in clear text only to a site that was given with http://, as this one was.
    if is_secure(origin):
        with suppress(ValueError):  # A one-word host is a site only with its port.
            return Site.parse(origin.site)
    return Site.of(origin)
