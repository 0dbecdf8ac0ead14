"""Learn from a browser that no agent has touched which values are credentials, where they go and who issues them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from urllib.parse import unquote

from browser_runner_proxy.http import HttpRequest, HttpResponse
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import Login, TokenEndpoint
from browser_runner_proxy.secrets.oauth.grants import REFRESH, role_in_grant
from browser_runner_proxy.secrets.oauth.token_replies import TokenReply, issued_by, key_of
from browser_runner_proxy.secrets.oauth.token_requests import TokenRequest, endpoint_of, endpoint_seen_in
from browser_runner_proxy.secrets.places import Spot, field_spots, header_spots, message_spots
from browser_runner_proxy.secrets.signed_out import has_sign_in_form, is_html, is_sign_in_target
from browser_runner_proxy.secrets.values.classify import Classifier, Value, Why, values_of
from browser_runner_proxy.secrets.values.guesses import is_anti_csrf, is_flag_or_time, is_identifier, is_opaque

MAX_PLACES = 500
_MIN_LENGTH = 8
_WORD = re.compile(r"[\w.~+=:|-]{16,}", re.ASCII)
_GRANT_TYPES = ("authorization_code", "refresh_token", "password")


@dataclass(frozen=True, slots=True)
class Observation:
    """A request with its real values and its decoded answer. `messages` are the first that a WebSocket sent."""

    request: HttpRequest
    response: HttpResponse | None = None
    messages: tuple[bytes, ...] = field(default=(), repr=False)


def learn(login: Login, observations: Iterable[Observation]) -> Login:
    """The login with what the observations show, in the order in which they were made, added to what it knew."""
    seen, values = list(observations), values_of(login)
    by_text: dict[str, list[Value]] = {}
    for value in values:
        if len(value.leaf.text) >= _MIN_LENGTH and not is_flag_or_time(value.leaf.text):
            by_text.setdefault(value.leaf.text, []).append(value)
    replies = [(each, reply) for each in seen if (reply := _reply_in(each, login))]
    known = {*by_text, *(leaf.text for _, reply in replies for leaf in reply.leaves if len(leaf.text) >= 16)}
    spots = [spot for each in seen for spot in _spots(each, known) if not is_anti_csrf(spot.place.field)]
    credentials = {spot.text for spot in spots if _shows_a_credential(spot)}

    sent = {value.name for text in credentials for value in by_text.get(text, ()) if value.why is not Why.ANTI_CSRF}
    # A page may also hand its script a token, which then goes out in a header or message that says nothing of it.
    doubtful = {
        s.text for s in spots if s.place.kind in ("header", "message") and not is_identifier(s.place.field, s.text)
    }
    served = {value.name for text in _served(seen, login) - credentials - doubtful for value in by_text.get(text, ())}
    learned = login.learned
    login = replace(login, learned=replace(learned, sent=learned.sent | sent, served=learned.served | served))

    names: dict[str, list[str]] = {}
    for value in values_of(login):
        if value.shielded and role_in_grant(value) != REFRESH:
            names.setdefault(value.leaf.text, []).append(value.name)
    secret = credentials | {text for text, same in by_text.items() if any(value.is_credential for value in same)}
    for each, reply in replies:
        if endpoint := _endpoint(each.request, reply, secret, login):
            login = login.with_token_endpoints([endpoint])
            for text in {*reply.tokens.values(), *(leaf.text for leaf in reply.leaves if leaf.text in secret)}:
                if text != reply.tokens.get(REFRESH):
                    names.setdefault(text, []).append(issued_by(endpoint.url))
    origins = {str(each.request.origin) for each in seen if login.covers(each.request.origin)}
    unusual = [spot for spot in spots if not spot.is_usual and spot.place.origin in origins]
    places = dict.fromkeys(spot.place_for(name) for spot in unusual for name in names.get(spot.text, ()))
    return login.with_places(list(places)[:MAX_PLACES])


def _reply_in(seen: Observation, login: Login) -> TokenReply | None:
    """A JSON or form answer to one of the login's pages. A browser drops the body if the page leaves at once."""
    response, page = seen.response, seen.request.headers.get("origin") or ""
    is_ours = login.covers(seen.request.origin) or _is_page_of(login, page)
    if not (is_ours and response and response.status in (HTTPStatus.OK, HTTPStatus.CREATED)):
        return None
    reply = TokenReply(response.body.decode(errors="replace"), Classifier(login), only_credentials=True)
    return reply if reply.leaves or (seen.request.method == "POST" and not response.body) else None


def _is_page_of(login: Login, origin: str) -> bool:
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


def _served(seen: Sequence[Observation], login: Login) -> set[str]:
    """The long words in the login's pages."""
    pages = (each.response for each in seen if each.response and login.covers(each.request.origin))
    texts = (unquote(page.body.decode(errors="replace")) for page in pages if is_html(page))
    return {part for text in texts for word in _WORD.findall(text) for part in (word, *re.split(r"[=:|.]", word))}


def _endpoint(http: HttpRequest, reply: TokenReply, secret: set[str], login: Login) -> TokenEndpoint | None:
    """The endpoint that a request was for, if its reply held tokens that the app went on to keep or use."""
    request = TokenRequest.parse(http)
    keys = tuple(key_of(leaf) for leaf in reply.leaves if leaf.text in secret)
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
        # A query may hold a code that works only once.
        and not any(map(is_opaque, re.split(r"[/?&=]", each.request.target)))
        and each.response
        and each.response.status == HTTPStatus.OK
        and is_html(each.response)
        and each.response.body
        and not has_sign_in_form(each.response)
    ]
    return list(dict.fromkeys(reversed(urls)))
