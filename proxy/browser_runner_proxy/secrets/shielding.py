"""Which cookies are secrets."""

import re
from collections.abc import Set

from browser_runner_proxy.secrets.cookies import Cookie

_ANTI_CSRF = re.compile(r"csrf|xsrf|antiforgery|requestverificationtoken|authenticity|^ct0$", re.IGNORECASE)
_SESSION_LIKE = re.compile(
    r"sess|token|auth(?!or(?!i[sz]))|jwt|login|logged|remember|secret|credential|bearer|ticket|oidc|saml|identity"
    r"|refresh|passw|api.?key|sid(?![a-z])|(?<![a-z])sso",
    re.IGNORECASE,
)


def is_shielded(cookie: Cookie, readable: Set[str]) -> bool:
    if cookie.name in readable or _ANTI_CSRF.search(cookie.name):
        return False
    return cookie.http_only is not False or is_session_like(cookie.name)


def is_session_like(name: str) -> bool:
    return _SESSION_LIKE.search(name) is not None
