"""What a browser would hold, had it been given real values. Only for a browser that no agent has touched."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from browser_runner_proxy.secrets.cookies import Cookie
from browser_runner_proxy.secrets.custody import Custody
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.purse import Slot
from browser_runner_proxy.secrets.tokens import map_strings


def reveal(custody: Custody, state: Mapping[str, Any]) -> dict[str, Any]:
    """The storageState with each stand-in replaced, wherever pages have put it. Raises ValueError."""
    secrets = _by_stand_in(custody)
    pattern = re.compile("|".join(map(re.escape, secrets)) or "(?!)")

    def real(text: str) -> str:
        return pattern.sub(lambda found: secrets[found[0]], text)

    try:
        cookies = [Cookie.from_playwright(entry) for entry in state["cookies"]]
        origins = [map_strings(OriginStorage.from_playwright(entry), real) for entry in state["origins"]]
        return Login((), tuple(replace(c, value=real(c.value)) for c in cookies), tuple(origins)).to_storage_state()
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError("the browser's storage came back in a form that cannot be read") from None


def _by_stand_in(custody: Custody) -> dict[str, str]:
    secrets = {}
    for jar in (custody.jar, custody.own_jar):
        jar.sync()
        for cookie in jar.store.read().login.cookies:
            if (shown := jar.shown(cookie).value) != cookie.value:
                secrets[shown] = cookie.value
    for purse in (custody.purse, custody.own_purse):
        for name, grant in purse.grants().items():
            secrets |= {purse.stand_ins.issue(Slot(name, role), value): value for role, value in grant.tokens.items()}
    return secrets
