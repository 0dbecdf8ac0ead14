"""What a value's name and shape suggest. These guesses count only where there is no evidence."""

import base64
import json
import re
from functools import lru_cache
from typing import Any, Literal

type Role = Literal["access", "refresh", "id", "other"]

JWT = re.compile(r"(eyJ[\w-]++\.eyJ[\w-]++\.)([\w-]{16,})", re.ASCII)
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
# Anything longer is data, such as a cached image, unless its name says otherwise.
MAX_OPAQUE = 8192

# The patterns for names are matched against `_words`.
_ANTI_CSRF = re.compile(r"csrf|xsrf|anti ?forgery|request ?verification ?token|authenticity|^ct$")
_SIGN_IN_STEP = re.compile(r"(oauth|oidc|openid|auth|login|sso|^) ?(state|nonce)$")
_CREDENTIAL = re.compile(
    r"(?<!\bas)(?<!pos)(?<!ob)sess|token(?!i[sz])|auth(?!or(?!i[sz]))|jwt|secret(?!ar)|credential|\bcreds?\b|bearer|passw|pwd"
    r"|pass ?(phrase|code)|\bpass\b|sid\b|(api|access|private|master|signing|encryption|license) ?key"
)
_MAYBE_CREDENTIAL = re.compile(r"access|refresh|remember|ticket|login|logged|oidc|saml|identity|\bsso|\bkey$|\bsig")
_CURSOR = re.compile(r"(page|next|sync|push|fcm|continuation) ?token$")
_THINGS = "user|account|client|tenant|workspace|org|organi[sz]ation|team|project|company|group|device|app|site|store"
_DESCRIPTION = re.compile(
    r"\b(type|kind|method|provider|mode|scheme|header|prefix|scopes?|status|state|flow|count|length|version|timeout"
    r"|time|duration|expiry|expires|in|at|url|uri|path|redirect|name|username|email|role|enabled|required|view|tab)$"
)
_ID_OF_A_THING = re.compile(rf"({_THINGS}) ?(id|uuid|guid)s?$")
_ID = re.compile(r"\b(\w{0,2}id|slug|etag|version|revision|build|commit|checksum|sub|aud)s?$")
_THING = re.compile(rf"\b({_THINGS}|username|realm)s?$")
_ROLES: list[tuple[Role, re.Pattern[str]]] = [
    ("refresh", re.compile(r"refresh ?(token)?$")),
    ("access", re.compile(r"access ?(token)?$")),
    ("id", re.compile(r"id ?token$")),
    ("other", re.compile(r"(token|jwt|bearer|authorization)$")),
]

_FLAG = re.compile(
    r"|-?[01]|true|false|yes|no|on|off|null|none|undefined|bearer|(in)?active|(un)?authenticated|anonymous"
    r"|(logged|signed)[ _-]?(in|out)",
    re.I,
)
_TIME = re.compile(
    r"[12][0-9]{9}([0-9]{3}|\.[0-9]{1,9})?|[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]{5,18} ?(Z|[+-][0-9:]{2,5})?)?"
    r"|[A-Z][a-z]{2},? \w{2,3} \w{2,3} [0-9]{4} [0-9:]{8} GMT.{0,60}"
)
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){0,5}\.[a-z]{2,20}", re.I)
_URL = re.compile(r"[a-z][a-z0-9+]{1,15}://\S*|(/[a-z0-9._~%-]{0,40}+)++([?#]\S*)?")
_TOKEN_TEXT = re.compile(r"[\w.~+/=|:!*$%-]{16,}", re.ASCII)
_ID_TEXT = re.compile(r"[\w.:|@-]{1,80}", re.ASCII)
_ID_OF_ITS_OWN = re.compile(rf"{UUID.pattern}|[0-9a-f]{{24}}|[a-z]{{1,10}}_\w{{1,32}}|[0-9]{{1,20}}|[a-z]{{1,30}}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{5}|^[^aeiouy]+$|.{16}", re.I)
# Pairs of letters that words seldom have, and changes of case or to digits that names seldom have.
_RARE_PAIR = re.compile(
    r"(?=q[^ul]|[^aeinsc]q|j[^aeiou]|[^abdeinou]j|[^aeiouny]x|x[^aeioucpty]|[^aeiounrtz]z|z[^aeiouzy]|v[^aeiou]"
    r"|[^aeioulnrd]v|[bcfgjkmpvy]w|w[bcfgjkmpquvwy]|[bdfghkmptw]k|[bfhkmpw]g|[cfghkw][bp]|[bcghkmp]f|[fgkp][cd]"
    r"|[fkp]m|[bfmdyui]h|uu|ii|y[kfuy]|[iu][wy])"
)
_RARE_CHANGE = re.compile(r"[A-Z]{2}[a-z]|[a-z][A-Z]{2}|[0-9][a-z]|[A-Z][0-9]+[A-Z]")
_SHORT_TOKEN = re.compile(r"(?=.*[A-Za-z]{3})[\w+/-]{16,32}=*", re.ASCII)


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    """`stsToken_v2` is "sts token v"."""
    return " ".join(piece for piece in _PIECE.findall(name[-512:]) if not piece.isdigit()).lower()


@lru_cache(maxsize=4096)
def is_anti_csrf(name: str) -> bool:
    return _ANTI_CSRF.search(_words(name)) is not None


def is_sign_in_step(name: str) -> bool:
    """Whether it names OAuth's `state` or `nonce`, which the site puts into URLs in its own right."""
    return _SIGN_IN_STEP.search(_words(name)) is not None


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    """`authToken` and `session_id` are. `token_type`, `auth_user_id` and `nextPageToken` are not."""
    words = _words(name)
    return bool(_CREDENTIAL.search(words)) and not (
        is_anti_csrf(name) or _DESCRIPTION.search(words) or _ID_OF_A_THING.search(words) or _CURSOR.search(words)
    )


@lru_cache(maxsize=4096)
def hints_at_credential(name: str) -> bool:
    """Whether an opaque value under this name is likely a credential, as under `refresh` or `auth_state`."""
    words = _words(name)
    return bool(_CREDENTIAL.search(words) or _MAYBE_CREDENTIAL.search(words))


def is_id_name(name: str) -> bool:
    return _words(name).endswith(("id", "session state"))


def is_identifier(name: str, text: str) -> bool:
    words = _words(name)
    if _ID.search(words) or _ID_OF_A_THING.search(words):
        return _ID_TEXT.fullmatch(text) is not None
    return bool(_CURSOR.search(words) or (_THING.search(words) and _ID_OF_ITS_OWN.fullmatch(text)))


def role_of(name: str) -> Role | None:
    """The part that a token of this name plays in OAuth."""
    words = _words(name)
    return next((role for role, ending in _ROLES if ending.search(words)), None)


def is_flag_or_time(text: str) -> bool:
    return bool(_FLAG.fullmatch(text) or _TIME.fullmatch(text))


def is_address(text: str) -> bool:
    """An e-mail address, a URL or a path."""
    return bool(_EMAIL.fullmatch(text) or _URL.fullmatch(text))


def is_disguised(name: str, text: str) -> bool:
    """Whether it is a password that happens to look like an e-mail address, or a token like a path."""
    if "@" in text and _words(name).endswith(("password", "passwords", "pwd", "pass")):
        return True
    return text.startswith("/") and is_credential_name(name) and is_opaque(text)


def is_opaque(text: str) -> bool:
    """Whether it looks random: most of its characters, or 12 of them, belong to no word and no short number."""
    if len(text) > MAX_OPAQUE or not _TOKEN_TEXT.fullmatch(text):
        return False
    if UUID.search(text):
        return True
    runs = re.findall(r"[A-Za-z0-9]{4,}", text)
    # One word in base64 may be a password. Several are a path or a list.
    if len(runs) > 1 and all(map(_is_encoded_word, runs)):
        return False
    return sum(len(run) for run in runs if not _is_words(run)) >= min(12, len(text) * 0.55)


def is_misspelt(text: str) -> bool:
    """Whether no name is spelt like this. A few in a hundred short tokens can be pronounced, and so are not opaque."""
    if not _SHORT_TOKEN.fullmatch(text):
        return False
    pieces = _PIECE.findall(text)
    rare = sum(len(_RARE_PAIR.findall(piece.lower())) for piece in pieces if piece.isalpha())
    return 2 * rare + sum(len(piece) < 3 for piece in pieces) + len(_RARE_CHANGE.findall(text)) >= len(text) * 3 / 8


def _is_encoded_word(run: str) -> bool:
    return (
        len(run) % 4 != 1
        and re.fullmatch(rb"[A-Za-z][a-z_ ]{2,63}[0-9]{0,4}", base64.b64decode(run + "==")) is not None
    )


def _is_words(run: str) -> bool:
    if run.isdigit():
        return len(run) < 16
    pieces = _PIECE.findall(run)
    odd = [piece for piece in pieces if len(piece) < 3 or _UNPRONOUNCEABLE.search(piece)]
    return sum(map(len, odd)) * 5 <= len(run) and sum(map(str.isdigit, pieces)) < 2


def claims_of(text: str) -> dict[str, Any]:
    """A JWT's claims, unverified. Any other text has none."""
    try:
        jwt = JWT.fullmatch(text)
        return dict(json.loads(base64.urlsafe_b64decode(jwt[1].split(".")[1] + "=="))) if jwt else {}
    except (ValueError, RecursionError):
        return {}
