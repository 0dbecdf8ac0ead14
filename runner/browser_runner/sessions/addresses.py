"""From a site to an address that a browser can open, and back."""

from contextlib import suppress
from dataclasses import replace

from browser_runner.errors import InputError
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import is_secure
from browser_runner_proxy.secrets.login import Login


def site_of(url: str) -> Site:
    """The site that a sign-in's first address stands for."""
    try:
        origin, _ = parse_url(url)
    except ValueError as error:
        raise InputError(f"URL: {error}") from None
    # Secrets travel in clear text only to a site that was given with http://, as this one was.
    if is_secure(origin):
        with suppress(ValueError):  # A one-word host is a site only with its port.
            return Site.parse(origin.site)
    return Site.of(origin)


def with_scheme(address: str) -> str:
    """Add a missing scheme: http:// for loopback, and https:// for all else."""
    if "://" in address:
        return address
    with suppress(ValueError):
        if is_secure(parse_url(f"http://{address}")[0]):
            return f"http://{address}"
    return f"https://{address}"


def start_url(login: Login) -> str:
    """Where a login is opened: its own start URL, or else the front page of its first site."""
    if login.start_url and login.covers(parse_url(login.start_url)[0]):
        return login.start_url
    site = login.sites[0]
    # A site may leave the scheme, port and subdomain open. The sign-in's origins tell them; a job's must not.
    known = (storage.origin for storage in login.at_sign_in().origins if site.matches(storage.origin))
    return f"{next(known, None) or front_page(site)}/"


def front_page(site: Site) -> str:
    return with_scheme(str(replace(site, subdomains=False, port=None if site.port == "*" else site.port)))
