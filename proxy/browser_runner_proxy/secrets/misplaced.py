"""Find stand-ins that pages send outside their places, and credentials that have no stand-in."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.secrets.api_keys import USUAL_HEADERS, with_keys
from browser_runner_proxy.secrets.login import Place, TokenEndpoint
from browser_runner_proxy.secrets.oauth.grants import REFRESH
from browser_runner_proxy.secrets.oauth.token_requests import TokenRequest, endpoint_seen_in
from browser_runner_proxy.secrets.places import Spot, field_spots, header_spots, message_spots
from browser_runner_proxy.secrets.run_secrets import RunSecrets, Sent
from browser_runner_proxy.secrets.scrubbing.codings import Decoder, Withheld
from browser_runner_proxy.secrets.signed_out import is_lasting
from browser_runner_proxy.secrets.values.classify import Why

MAX_NEW_PLACES = 200
# Of a compressed body, this many pieces are searched.
_MAX_PIECES = 32
# The browser fills these in by itself, and no site keeps what is in them as data.
_NOT_SEARCHED = ("cookie", "referer")


class Misplaced:
    """`new_places` and `new_token_endpoints` are what `session check` offers to the operator. No run adds them."""

    def __init__(self, secrets: RunSecrets) -> None:
        self._secrets, self._notices = secrets, secrets.notices
        self.new_places: dict[Place, None] = {}
        self.new_token_endpoints: dict[TokenEndpoint, None] = {}

    def find(self, request: HttpRequest) -> list[tuple[str, str]]:
        """The name of each value whose stand-in would reach the site, and where in the request it is."""
        secrets = self._secrets
        if not any(secrets.index.names_in(data) for _, data in _parts(request)):
            return []
        left, _ = secrets.with_tokens(request, lambda token: "swapped")
        if keys := secrets.keys_for(request.origin):
            left = replace(left, headers=with_keys(left, keys).headers)
        return [(name, where) for where, data in _parts(left) for name in secrets.index.names_in(data)]

    def would_be_stored(self, request: HttpRequest) -> bool:
        """Whether a write would leave a stand-in at the site.

        An agent sends what it reads on a page to its model, which is no store: only the model's key counts there.
        """
        is_model = bool(self._secrets.keys_for(request.origin)) and not self._secrets.login.covers(request.origin)
        return any(not is_model or name.startswith("--secret") for name, _ in self.find(request))

    def report(self, request: HttpRequest) -> None:
        secrets = self._secrets
        if request.method != "OPTIONS" and (found := self.find(request)):
            spots = [*header_spots(request, secrets.is_stand_in), *field_spots(request, secrets.is_stand_in)]
            learnable, refreshed = set(self._note_places(request, spots)), set(self._note_endpoint(request))
            for name, where in found:
                if name in refreshed:
                    url = f"{request.origin}{request.path}" if is_lasting(request.path) else "URL"
                    self._notices.unknown_endpoint(request, name, url)
                else:
                    self._notices.misplaced(request, name, where, can_learn=name in learnable)
        if secrets.takes_login(request.origin) and (readable := secrets.token_jar.stored().readable):
            for spot in header_spots(request, lambda text: len(text) >= 8 and text in readable):
                if spot.is_usual and (value := readable[spot.text]).why not in (Why.READABLE, Why.ANTI_CSRF):
                    self._notices.readable_credential(request.origin, value.name, spot.place.field)

    def report_sent(self, asked: HttpRequest, sent: Sent) -> None:
        """Report what only the swap shows: stand-ins left in cookies, and the credentials that were taken out."""
        origin, headers = asked.origin, sent.request.headers
        for name in self._secrets.index.names_in((headers.get("cookie") or "").encode("latin-1")):
            self._notices.misplaced_in_cookie(origin, name)
        for name in sent.cookies.dropped_rivals:
            self._notices.rival_cookie(origin, name)
        if self._secrets.keys_for(origin):
            removed = [
                f"the header {name}" for name in USUAL_HEADERS if asked.headers.get(name) and not headers.get(name)
            ]
            removed += [f"the cookie {name}" for name in sent.cookies.unknown]
            if asked.query.count("=") > sent.request.query.count("="):
                removed.append("a key in the query")
            for what in removed:
                self._notices.credential_removed(origin, what)

    def swap_message(self, handshake: HttpRequest, message: bytes, *, is_read: bool) -> bytes | None:
        """The WebSocket message with its real token in, or None if it must be dropped."""
        secrets = self._secrets
        if not (names := secrets.index.names_in(message)):
            return message
        spots = list(islice(message_spots(handshake, message, secrets.is_stand_in), 8))
        for spot in spots:
            token = secrets.token_for(spot, handshake.origin)
            if token and len(names) == 1 and (real := spot.write(token.value)):
                secrets.watch(token, spot, handshake.origin)
                return real.encode("latin-1")
        learnable = set(self._note_places(handshake, spots))
        for name in names:
            self._notices.misplaced(handshake, name, "a WebSocket message", can_learn=name in learnable)
        if not is_read:
            self._notices.message_dropped(handshake)
        return message if is_read else None

    def _note_places(self, request: HttpRequest, spots: Iterable[Spot]) -> Iterator[str]:
        for spot in spots:
            token = self._secrets.resolve(spot.text, request.origin)
            if token and token.slot.role != REFRESH and not self._secrets.token_for(spot, request.origin):
                if len(self.new_places) < MAX_NEW_PLACES:
                    self.new_places[spot.place_for(token.name)] = None
                yield token.name

    def _note_endpoint(self, http: HttpRequest) -> Iterator[str]:
        if (request := TokenRequest.parse(http)) and len(self.new_token_endpoints) < MAX_NEW_PLACES:
            for field, text in request.texts():
                token = self._secrets.resolve(text, http.origin)
                if token and token.slot.role == REFRESH and (endpoint := endpoint_seen_in(request, field)):
                    self.new_token_endpoints[endpoint] = None
                    yield token.name


def _parts(request: HttpRequest) -> Iterator[tuple[str, bytes]]:
    yield "the URL", request.target.encode("latin-1", "replace")
    for name, value in request.headers:
        if len(value) >= 12 and name.lower() not in _NOT_SEARCHED:
            yield f"the header {name[:64]}", value.encode("latin-1")
    if request.headers.get("content-encoding"):
        with suppress(Withheld):  # The policy treats a body that it cannot read as high-impact.
            yield "the body", b"".join(islice(Decoder(request.headers).feed(request.body), _MAX_PIECES))
    elif request.body:
        yield "the body", request.body
