"""Give a stand-in to a token that one of the login's sites issues outside its known token endpoints.

This is a guess, from traffic that a job can shape, so it may only hide things. Such a URL never becomes a token
endpoint. Nor is such a token searched for later: a job could plant guesses at a part of a real secret that way, or
text that it wants left out of the audit log. A page cannot send a stand-in back in a query or a body, so the names that
count are few: tokens for uploads, invitations and paging must stay real.
"""

import json
import re
from contextlib import suppress
from functools import cached_property, lru_cache
from urllib.parse import unquote

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.tripwires.words import split_words
from browser_runner_proxy.secrets.oauth.grants import FOUND_GRANT, REFRESH
from browser_runner_proxy.secrets.oauth.token_jar import Slot
from browser_runner_proxy.secrets.oauth.token_requests import find_alike
from browser_runner_proxy.secrets.places import fields_of
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.scrubbing.codings import Withheld
from browser_runner_proxy.secrets.values.guesses import JWT, claims_of, is_opaque, role_of
from browser_runner_proxy.secrets.values.leaves import REPLY, Leaf

MAX_IN_ONE_ANSWER = 500
# Of a longer key, only the end is read.
_MAX_KEY = 64
_CONTEXT = 3 * _MAX_KEY
# A string member of a JSON object, or the start of one at the end of the data.
_VALUE = rb"[\w.~+/=|:!*$%\\-]"
_MEMBER = re.compile(rb'"\s{,32}+:\s{,32}+"(%s{16,16384}+(?=")|%s{,16384}+\Z)' % (_VALUE, _VALUE))
# To look at each member is slow. Without one of these, only the end of the data matters.
_HINTS = (b"token", b"access", b"refresh", b"jwt", b"bearer", b"authorization", b"eyj")
_JSON_MESSAGE = re.compile(rb'\d{,3}[{\[]\s*["{]')
_IN_FRAGMENT = re.compile(r"(?<![^&?/])((?:access|refresh|id)_token)=([^&]+)")
_IMPLICIT_GRANT = re.compile(r"(^|&)response_type=[^&]*token")
# For names as `_plain` gives them. `_FILLER` has the words that give a token no other purpose.
_FILLER = r"get|create|generate|obtain|new|current|o?auth|users?|customer|account|me|access|api|rest|json|php|x|v?\d"
_RENEWAL = "token|jwt|refresh|renew|session"
_SIGNS_IN = re.compile(r"login(?!s)|signin(?!g)|auth(?!or)")
_RENEWS = re.compile(rf"({_FILLER})*({_RENEWAL})({_FILLER}|{_RENEWAL})*")
# Any other word before `accessToken` is taken for a service's name, as in `githubAccessToken`.
_FOR_ONE_THING = re.compile(
    "(download|upload|attachment|file|document|image|video|share|invite|invitation|preview|embed)s?"
    "|shared|sharing|media|playback|public|next"
)
_OAUTH_KEY = re.compile(rf"({_FILLER})*idtoken|.*refreshtoken")
_BARE_KEY = re.compile(rf"({_FILLER}|{_RENEWAL}|login|bearer)*(token|jwt|bearer|authorization|access|refresh)")
_RECORD_KEY = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){6}", re.I)
_PARENT = '"'  # No key that is read has a quote in it.
_GRAPHQL = re.compile(r"[\s,\ufeff]*+([{#\"]|query|mutation|fragment)")


class TokenFinder:
    """For one answer. Give it text that has been scrubbed, so that known secrets keep their own stand-ins."""

    def __init__(self, secrets: RunSecrets, request: HttpRequest) -> None:
        self._secrets, self._request = secrets, request
        self._passed = self._held = b""
        self._found: set[str] = set()
        self._named: set[str] = set()

    def reads(self, headers: Headers) -> bool:
        """Whether the answer is JSON, or a page that hands an authorization server's tokens to the app, and no file."""
        if "filename" in (headers.get("content-disposition") or "").lower():
            return False
        media_type = (headers.get("content-type") or "").partition(";")[0].lower()
        return "json" in media_type or "event-stream" in media_type or bool(_IMPLICIT_GRANT.search(self._request.query))

    def in_redirect(self, headers: Headers) -> Headers:
        """OAuth's implicit grant puts its tokens in the fragment of a redirect."""

        def shown(pair: re.Match[str]) -> str:
            stand_in = self._stand_in(pair[1], unquote(pair[2]))
            return f"{pair[1]}={stand_in}" if stand_in else pair[0]

        url, _, fragment = (headers.get("location") or "").partition("#")
        new = _IN_FRAGMENT.sub(shown, fragment)
        return headers if new == fragment else headers.replacing("location", f"{url}#{new}")

    def in_message(self, message: bytes) -> bytes:
        """A binary format may have JSON inside it, with a length that must stay true."""
        self._found.clear()
        return self.feed(message, last=True) if _JSON_MESSAGE.match(message) else message

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        """A string that has not ended waits for the next chunk. The output is the same however the input is split."""
        data, done, output = self._passed + self._held + chunk, len(self._passed), []
        end, may_hold_one = len(data), any(map(data.lower().__contains__, _HINTS)) or self._graphql_names
        for member in _MEMBER.finditer(data, 0 if may_hold_one else max(0, data.rfind(b'"') - _CONTEXT)):
            if member.start(1) < done:
                continue
            if member.end() == len(data):
                end = end if last else member.start(1)
                break
            key = data[max(0, member.start() - _MAX_KEY) : member.start()].rpartition(b'"')[2]
            if stand_in := self._stand_in(key.decode("latin-1"), _unescaped(member[1])):
                output += [data[done : member.start(1)], stand_in.encode()]
                done = member.end()
        self._passed, self._held = b"" if last else data[max(0, end - _CONTEXT) : end], data[end:]
        return b"".join([*output, data[done:end]])

    def _stand_in(self, key: str, text: str) -> str | None:
        secrets, is_jwt = self._secrets, text.startswith("eyJ") and JWT.fullmatch(text)
        is_like_login = bool(is_jwt) and _kind_of(text) in self._login_kinds
        names = (key, *self._graphql_names.get(key, ()))
        name = next((name for name in names if self._names_a_token(name, text)), key if is_like_login else None)
        if name is None or not (is_jwt or _is_random(text)) or secrets.index.names_in(text.encode()):
            return None
        [value] = secrets.token_jar.classifier.values([Leaf(("", REPLY, REPLY, name), name, text)])
        if not value.shielded or text in secrets.token_jar.stored().readable:
            return None
        url, role = f"{self._request.origin}{self._request.path}", REFRESH if role_of(name) == REFRESH else "access"
        if value.name not in self._named:
            self._named.add(value.name)
            secrets.notices.new_token(self._request, value.name, is_logins=is_like_login or role == REFRESH)
        self._found.add(text)
        if len(self._found) > MAX_IN_ONE_ANSWER:
            raise Withheld(f"the site's answer holds over {MAX_IN_ONE_ANSWER} tokens, too many to give stand-ins")
        return secrets.own_token_jar.shown(Slot(secrets.keep_own(url, {role: text}, FOUND_GRANT), role), text)

    def _names_a_token(self, name: str, text: str) -> bool:
        """Unless the request asks for a token, a bare `token` may be a cart's, and a UUID the key to one record."""
        key = _plain(name)
        if _is_oauth_key(name, key, text) and (role_of(name) == REFRESH or not _RECORD_KEY.fullmatch(text)):
            return True
        return name in self._known_keys or (self._asks_for_one and _BARE_KEY.fullmatch(key) is not None)

    @cached_property
    def _asks_for_one(self) -> bool:
        """`/api/token` and `tokenCreate` do. `/uploads/token` and `createInviteToken` do not."""
        *_, above, last = "", *self._request.path.rstrip("/").split("/")
        calls = [(above, last), *(("", field) for field in self._graphql_names.get(_PARENT, ()))]
        return any(_SIGNS_IN.match(_plain(call)) or _RENEWS.fullmatch(_plain(owner + call)) for owner, call in calls)

    @cached_property
    def _known_keys(self) -> set[str]:
        """The fields that held a token at sign-in, if this GraphQL request selects them under any aliases."""
        selected = {"data", *self._graphql_names.get(_PARENT, ())}
        endpoints = find_alike(self._secrets.store.read().token_endpoints, self._request) if selected - {"data"} else ()
        keys = (key.split(".") for endpoint in endpoints for key in endpoint.keys)
        return {steps[-1] for steps in keys if selected.issuperset(step for step in steps[:-1] if not step.isdigit())}

    @cached_property
    def _graphql_names(self) -> dict[str, set[str]]:
        request, names = self._request, dict[str, set[str]]()
        texts = (
            [request.body.decode(errors="replace")] if "graphql" in (request.headers.get("content-type") or "") else []
        )
        if request.query or request.body:
            texts += [text for name, text in fields_of(request) or () if text and name.rpartition(".")[2] == "query"]
        for text in texts:
            for key, name in _named_in(text) if "{" in text and _GRAPHQL.match(text) else ():
                names.setdefault(key, set()).add(name)
        return names

    @cached_property
    def _login_kinds(self) -> set[str]:
        tokens = (token for grant in self._secrets.token_jar.grants().values() for token in grant.tokens.values())
        cookies = (cookie.value for cookie in self._secrets.login.cookies if self._secrets.jar.shields(cookie))
        return {_kind_of(text) for text in (*tokens, *cookies) if claims_of(text)}


def _is_oauth_key(name: str, key: str, text: str) -> bool:
    """`key` is the name as `_plain` gives it."""
    if "token" not in key:
        return False
    words = split_words(name[:_CONTEXT])
    if key.endswith("accesstoken"):
        return not any(map(_FOR_ONE_THING.fullmatch, words))
    # An ID token is always a JWT, which tells `googleIdToken` from `deviceIdToken`.
    return bool(_OAUTH_KEY.fullmatch(key) or (words[-2:] == ("id", "token") and JWT.fullmatch(text)))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:_CONTEXT]).lower()


def _unescaped(raw: bytes) -> str:
    try:
        return str(json.loads(b'"%s"' % raw)) if b"\\" in raw else raw.decode()
    except ValueError:
        return ""


def _is_random(text: str) -> bool:
    """A translation has a long word under such a key, as in "Aktualisierungstoken"."""
    return is_opaque(text) and len(re.sub("[A-Z]?[a-z]{10,}", "", text)) > 8


def _kind_of(jwt: str) -> str:
    """What a renewed JWT has in common with the one before."""
    claims = claims_of(jwt)
    return repr((sorted(claims), *map(claims.get, ("iss", "sub", "aud"))))


@lru_cache(maxsize=64)
def _named_in(document: str) -> set[tuple[str, str]]:
    """Each alias of a GraphQL document with its field, and `_PARENT` with each field that has arguments or fields."""
    from graphql import GraphQLError, Lexer, Source, TokenKind

    lexer, words = Lexer(Source(document)), ["", ""]
    with suppress(GraphQLError):
        while (token := lexer.advance()).kind is not TokenKind.EOF:
            words.append(token.value or "" if token.kind is TokenKind.NAME else token.kind.value)
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return {(alias[-_MAX_KEY:], name) for alias, colon, name in triples if colon == ":"} | {
        (_PARENT, name) for _, name, after in triples if after in ("(", "{", "@")
    }
