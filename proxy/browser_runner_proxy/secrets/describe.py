"""What a login shields and what it lets into the container, by name."""

from dataclasses import dataclass

from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.shielding import is_shielded


@dataclass(frozen=True, slots=True)
class Description:
    """Each entry reads like "cookie sid" or "localStorage auth"."""

    shielded: tuple[str, ...]
    readable: tuple[str, ...]


def describe(login: Login) -> Description:
    entries = [(f"cookie {cookie.name}", is_shielded(cookie, login.readable)) for cookie in login.cookies]
    return Description(
        shielded=tuple(dict.fromkeys(name for name, shielded in entries if shielded)),
        readable=tuple(dict.fromkeys(name for name, shielded in entries if not shielded)),
    )
