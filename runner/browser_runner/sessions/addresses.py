"""From a site to an address that a browser can open, and back."""

from contextlib import suppress
from dataclasses import replace

from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import is_secure


def with_scheme(address: str) -> str:
    """Add a missing scheme: http:// for loopback, and https:// for all else."""
    if "://" in address:
        return address
    with suppress(ValueError):
        if is_secure(parse_url(f"http://{address}")[0]):
            return f"http://{address}"
    return f"https://{address}"


def front_page(site: Site) -> str:
    one_site = replace(site, subdomains=False, port=None if site.port == "*" else site.port)
    return with_scheme(str(one_site)) + "/"
