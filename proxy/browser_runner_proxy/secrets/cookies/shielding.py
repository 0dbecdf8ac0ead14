"""Which cookies are secrets, and which of those are searched for in responses."""

import re
from collections.abc import Set
from urllib.parse import unquote

from browser_runner_proxy.secrets.cookies.cookie import Cookie

MIN_SCRUBBED = 16

_ANTI_CSRF = re.compile(r"csrf|xsrf|antiforgery|requestverificationtoken|authenticity|^ct0$", re.I)
_CREDENTIAL = re.compile(
    r"sess|token|auth(?!or(?!i[sz]))|jwt|remember|secret|credential|bearer|ticket|refresh|passw|api.?key|sid(?![a-z])",
    re.I,
)
_SIGN_IN = re.compile(r"login|logged|oidc|saml|identity|(?<![a-z])sso", re.I)
_SIGN_IN_STEP = re.compile(r"(oauth2?|oidc|openid|auth|login|sso|^)[._-]?(state|nonce)$", re.I)
_PERSON = re.compile(r"user|name|mail|login|account", re.I)
_HANDLE = re.compile(r"[A-Za-z][a-z]*([ ._-]?[A-Za-z][a-z]++){0,5}+[._-]?[0-9]{0,4}")
_WORDS = re.compile(r"([A-Za-z][a-z]{0,14}+[ ._/-]?){1,6}(?<=[a-z])[._-]?[0-9]{0,4}")
_MAIL_OR_PAGE = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+|(https?://[\w.:-]+)?(/[a-z0-9._-]{0,24})+")


def is_anti_csrf(name: str) -> bool:
    return _ANTI_CSRF.search(name) is not None


def is_shielded(cookie: Cookie, readable: Set[str]) -> bool:
    if cookie.name in readable or is_anti_csrf(cookie.name):
        return False
    return cookie.http_only is not False or bool(_CREDENTIAL.search(cookie.name) or _SIGN_IN.search(cookie.name))


def is_scrubbed(cookie: Cookie) -> bool:
    """False for a shielded cookie whose value pages show in their own right, so that replacing it would break them."""
    if len(cookie.value) < MIN_SCRUBBED or _SIGN_IN_STEP.search(cookie.name):
        return False
    text = unquote(cookie.value).strip('"')
    if _CREDENTIAL.search(cookie.name) or len(text) > 100:
        return True
    is_words = _WORDS.fullmatch(text) and re.search(r"[ ._/-]", text) and not _CREDENTIAL.search(text)
    is_handle = _PERSON.search(cookie.name) and _HANDLE.fullmatch(text)
    return not (is_words or is_handle or _MAIL_OR_PAGE.fullmatch(text))
