"""Which whole cookies are secrets."""

from collections.abc import Set

from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.values.classify import values_of


def is_shielded(cookie: Cookie, readable: Set[str]) -> bool:
    return any(v.shielded for v in values_of(Login((Site(cookie.domain),), (cookie,), readable=frozenset(readable))))


def is_scrubbed(cookie: Cookie) -> bool:
    return any(value.scrubbed for value in values_of(Login((Site(cookie.domain),), (cookie,))))
