"""Learn from a browser that no agent has touched which values are credentials, where they go and who issues them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from itertools import combinations
from urllib.parse import unquote

from browser_runner_proxy.http import HttpRequest, HttpResponse
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import Login, TokenEndpoint
from browser_runner_proxy.secrets.oauth.grants import REFRESH, role_in_grant
from browser_runner_proxy.secrets.oauth.token_replies import TokenReply, issued_by, key_of
from browser_runner_proxy.secrets.oauth.token_requests import TokenRequest, endpoint_of, endpoint_seen_in
from browser_runner_proxy.secrets.places import Spot, field_spots, header_spots, message_spots
from browser_runner_proxy.secrets.signed_out import has_sign_in_form, is_html, is_lasting, is_sign_in_target
from browser_runner_proxy.secrets.values.classify import Classifier, Value, Why, values_of
from browser_runner_proxy.secrets.values.guesses import (
    claims_of,
    is_anti_csrf,
    is_flag_or_time,
    is_identifier,
    is_opaque,
)

MAX_PLACES = 500
_MAX_RENEWALS = 50
_MIN_LENGTH = 4
_WORD = re.compile(r"[\w.~+=:|-]{16,}", re.ASCII)
_INPUT = re.compile(r"<input\s[^<>]*+>", re.I)
_VALUE = re.compile(r"""\svalue=["']?([^\s"'>]{16,})""", re.I)
_GRANT_TYPES = ("authorization_code", "refresh_token", "password")


@dataclass(frozen=True, slots=True)
class Observation:
    """A request with its real values and its decoded answer. `messages` are the first that a WebSocket sent."""

    request: HttpRequest
    response: HttpResponse | None = None
    messages: tuple[bytes, ...] = field(default=(), repr=False)


def learn(login: Login, observations: Iterable[Observation]) -> Login:
    """The login with what the observations show, in the order in which they were made, added to what it knew."""
    seen, by_text = list(observations), dict[str, list[Value]]()
    for value in values_of(login):
        if len(value.leaf.text) >= _MIN_LENGTH and not is_flag_or_time(value.leaf.text):
            by_text.setdefault(value.leaf.text, []).append(value)
    replies = [(each, reply) for each in seen if (reply := _reply_in(each, login))]
    known = {*by_text, *(leaf.text for _, reply in replies for leaf in reply.leaves if len(leaf.text) >= 16)}
    spots = [spot for each in seen for spot in _spots(each, known) if not is_anti_csrf(spot.place.field)]
    pages = [unquote(e.response.body.decode(errors="replace")) for e in seen if e.response and _is_page(e, login)]

    # With a cookie to sign a form in, a token in its hidden field only shows that the form is the site's own.
    in_forms = _in_hidden_fields(pages) if any(cookie.http_only for cookie in login.cookies) else set()
    anti_csrf = in_forms - {spot.text for spot in spots if spot.is_usual} - {cookie.value for cookie in login.cookies}
    credentials = {spot.text for spot in spots if _shows_a_credential(spot)} - anti_csrf
    # A page may also hand its script a token, which then goes out in a header or message that says nothing of it.
    bare = (spot for spot in spots if spot.place.kind in ("header", "message"))
    doubtful = {spot.text for spot in bare if not is_identifier(spot.place.field, spot.text)}

    def names_of(texts: set[str]) -> set[str]:
        return {value.name for text in texts for value in by_text.get(text, ()) if value.why is not Why.ANTI_CSRF}

    learned = replace(
        login.learned,
        sent=login.learned.sent | names_of(credentials),
        served=login.learned.served | names_of(_words_in(pages) - credentials - doubtful),
        anti_csrf=login.learned.anti_csrf | names_of(anti_csrf),
    )
    return _with_routes(replace(login, learned=learned), replies, spots, credentials)


def _with_routes(
    login: Login, replies: list[tuple[Observation, TokenReply]], spots: list[Spot], credentials: set[str]
) -> Login:
    """Add the endpoints that issued the login's secrets, and the places to which they were sent."""
    values, names = [value for value in values_of(login) if value.shielded], dict[str, list[str]]()
    for value in values:
        if role_in_grant(value) != REFRESH:
            names.setdefault(value.leaf.text, []).append(value.name)
    secret = credentials | {value.leaf.text for value in values if value.is_credential}
    access_tokens = []
    for each, reply in replies:
        if endpoint := _endpoint(each.request, reply, secret, login):
            access_tokens += [reply.tokens[role] for role in ("access", "id") if role in reply.tokens][:1]
            login = login.with_token_endpoints([endpoint])
            for text in {*reply.tokens.values(), *(leaf.text for leaf in reply.leaves if leaf.text in secret)}:
                if text != reply.tokens.get(REFRESH):
                    names.setdefault(text, []).append(issued_by(endpoint.url))
    # An access token that was renewed during the sign-in leaves its places to the next one for its audience.
    for text, later in reversed(list(combinations(access_tokens[-_MAX_RENEWALS:], 2))):
        if claims_of(text).get("aud") == claims_of(later).get("aud"):
            names[text] = list(dict.fromkeys((*names.get(text, ()), *names.get(later, ()))))
    unusual = [spot for spot in spots if not spot.is_usual and _covers(login, spot.place.origin)]
    places = dict.fromkeys(spot.place_for(name) for spot in unusual for name in names.get(spot.text, ()))
    return login.with_places(list(places)[:MAX_PLACES])


def _reply_in(seen: Observation, login: Login) -> TokenReply | None:
    """A JSON or form answer to one of the login's pages. A browser drops the body if the page leaves at once."""
    response, page = seen.response, seen.request.headers.get("origin") or ""
    is_ours = login.covers(seen.request.origin) or _covers(login, page)
    if not (is_ours and response and response.status in (HTTPStatus.OK, HTTPStatus.CREATED)):
        return None
    reply = TokenReply(response.body.decode(errors="replace"), Classifier(login), takes="credentials")
    return reply if reply.leaves or (seen.request.method == "POST" and not response.body) else None


def _covers(login: Login, origin: str) -> bool:
    try:
        return login.covers(parse_url(origin)[0])
    except ValueError:
        return False


def _spots(seen: Observation, known: set[str]) -> Iterator[Spot]:
    request, wanted = seen.request, known.__contains__
    yield from header_spots(request, wanted)
    if request.query or request.body:
        yield from field_spots(request, wanted)
    for message in seen.messages:
        yield from message_spots(request, message, wanted)


def _shows_a_credential(spot: Spot) -> bool:
    """Ordinary words also turn up in fields such as `auth`. In a credential's header, anything counts."""
    return spot.is_usual or (spot.is_for_credentials and is_opaque(spot.text))


def _is_page(seen: Observation, login: Login) -> bool:
    return seen.response is not None and is_html(seen.response) and login.covers(seen.request.origin)


def _words_in(pages: list[str]) -> set[str]:
    return {part for page in pages for word in _WORD.findall(page) for part in (word, *re.split(r"[=:|.]", word))}


def _in_hidden_fields(pages: list[str]) -> set[str]:
    inputs = (tag for page in pages for tag in _INPUT.findall(page) if "hidden" in tag.lower())
    return {value[1] for tag in inputs if (value := _VALUE.search(tag))}


def _endpoint(http: HttpRequest, reply: TokenReply, secret: set[str], login: Login) -> TokenEndpoint | None:
    """The endpoint that a request was for, if its reply held tokens that the app went on to keep or use."""
    request = TokenRequest.parse(http)
    # A reply that only repeats what it was sent has issued nothing.
    asked = unquote(f"{http.target} {http.body.decode(errors='replace')}")
    keys = tuple(key_of(leaf) for leaf in reply.leaves if leaf.text in secret and leaf.text not in asked)
    is_oauth = bool(request and request.grant_type in _GRANT_TYPES and (reply.tokens or not reply.text))
    if not (keys or is_oauth):
        return None
    if request and is_oauth and request.grant_type != "refresh_token":
        # The fields of a sign-in, such as a password, must not count as those of a refresh.
        return TokenEndpoint(f"{http.origin}{http.path}")
    for name in (*(name for name, _ in request.texts()), None) if request else ():
        if request and (endpoint := endpoint_seen_in(request, name)):
            return replace(endpoint, keys=keys)
    return replace(endpoint_of(http), refreshes=False, keys=keys) if login.covers(http.origin) else None


def probe_candidates(login: Login, observations: Iterable[Observation]) -> list[str]:
    """The URLs of the login's pages that loaded with no sign-in form, the latest first."""
    urls = [
        each.request.url
        for each in observations
        if each.request.method == "GET"
        and login.covers(each.request.origin)
        and not is_sign_in_target(each.request.target)
        and is_lasting(each.request.target)
        and each.response
        and each.response.status == HTTPStatus.OK
        and is_html(each.response)
        and each.response.body
        and not has_sign_in_form(each.response)
    ]
    return list(dict.fromkeys(reversed(urls)))
