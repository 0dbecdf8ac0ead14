"""What the operator says about a session, and the checks on it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from browser_runner.errors import InputError

if TYPE_CHECKING:
    from browser_runner_proxy.policy.sites import Site
    from browser_runner_proxy.secrets.login import Learned, Login

DEFAULT_TTL = 7 * 86400.0


@dataclass(frozen=True, slots=True)
class SessionOptions:
    """An option that is None or empty was not given. One that was given beats what a sign-in showed."""

    ttl: float | None = None
    shared: bool | None = None
    exclusive: bool | None = None
    unattended: bool = False
    account: str | None = None
    shield: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    signed_out: tuple[str, ...] = ()
    start_url: str | None = field(default=None, repr=False)
    token_endpoint: str | None = None

    def __post_init__(self) -> None:
        if both := sorted(set(self.shield) & set(self.readable)):
            raise InputError(f"{both[0]!r} is given to both --shield and --readable. Keep one of them.")

    def check_against(self, sites: Sequence["Site"]) -> None:
        """Raise InputError if an address among the options is not on one of the session's sites."""
        from browser_runner_proxy.policy.sites import parse_url

        for flag, url in (("--token-endpoint", self.token_endpoint), ("--start-url", self.start_url)):
            if url and not any(site.matches(origin := parse_url(url)[0]) for site in sites):
                raise InputError(
                    f"{flag}: it must be on one of the session's sites. Store it with --site {origin.site}."
                )

    def applied_to(self, login: "Login") -> "Login":
        return replace(
            login,
            shield=login.shield.difference(self.readable).union(self.shield),
            readable=login.readable.difference(self.shield).union(self.readable),
            signed_out_patterns=self.signed_out or login.signed_out_patterns,
            start_url=self.start_url or login.start_url,
            token_endpoint=self.token_endpoint or login.token_endpoint,
        )


def carried_over(old: "Login", new: "Login") -> "Login":
    """The new login of a session that is signed in again, with all that was said and confirmed about the old one."""
    return replace(
        with_learned(new, old.learned),
        shield=old.shield,
        readable=old.readable,
        signed_out_patterns=old.signed_out_patterns or new.signed_out_patterns,
        start_url=old.start_url or new.start_url,
        token_endpoint=old.token_endpoint,
        probe=old.probe,
    )


def with_learned(login: "Login", more: "Learned") -> "Login":
    """Add places, token endpoints and the names of credentials. What is no secret, only the sign-in itself can show."""
    login = login.with_places(more.places).with_token_endpoints(more.token_endpoints)
    return replace(login, learned=replace(login.learned, sent=login.learned.sent | more.sent))


def parse_token_endpoint(text: str) -> str:
    from browser_runner_proxy.policy.sites import parse_url

    origin, target = parse_url(text)
    return f"{origin}{target.partition('?')[0]}"


def parse_start_url(text: str) -> str:
    """The fragment stays, since many apps keep the page's name there."""
    from browser_runner_proxy.policy.sites import parse_url

    origin, target = parse_url(text)
    return f"{origin}{target}{''.join(text.strip().partition('#')[1:])}"


def parse_signed_out(text: str) -> str:
    pattern = text.strip()
    example = 'Name the sign-in page, such as "/user/login" or "example.com/sso/*".'
    if re.search(r"\s", pattern) or not re.search(r"[/*.:]", pattern):
        raise ValueError(f"this is neither a path nor a URL.\n{example}")
    if re.fullmatch(r"\*+|/?\*+/?\**", pattern):
        raise ValueError(f"this matches every page.\n{example}")
    return pattern
