"""Checks on what a person says about a new session, wherever they say it."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from browser_runner.errors import InputError

if TYPE_CHECKING:
    from browser_runner.sessions.manage import Terms
    from browser_runner_proxy.policy.sites import Site


def parse_token_endpoint(text: str) -> str:
    from browser_runner_proxy.policy.sites import parse_url

    origin, target = parse_url(text)
    return f"{origin}{target.partition('?')[0]}"


def parse_signed_out(text: str) -> str:
    pattern = text.strip()
    example = 'Name the sign-in page, such as "/user/login" or "example.com/sso/*".'
    if re.search(r"\s", pattern) or not re.search(r"[/*.:]", pattern):
        raise ValueError(f"this is neither a path nor a URL.\n{example}")
    if re.fullmatch(r"\*+|/?\*+/?\**", pattern):
        raise ValueError(f"this matches every page.\n{example}")
    return pattern


def check_token_endpoint(terms: "Terms", sites: Sequence["Site"]) -> None:
    from browser_runner_proxy.policy.sites import parse_url

    if terms.token_endpoint:
        origin, _ = parse_url(terms.token_endpoint)
        if not any(site.matches(origin) for site in sites):
            raise InputError(f"--token-endpoint: tokens go only to the session's sites. Add --site {origin.site}.")
