"""Refresh OAuth tokens on behalf of all the runs of a login, so that none of them replays a rotated token.

One refresh is under way at a time, in all processes. It is marked as pending before it is sent, and it is finished
and stored even if whoever asked has gone. An answer that is lost means signing in again, never a second try.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import TokenEndpoint
from browser_runner_proxy.secrets.oauth.grants import COOKIE_GRANT, FOUND_GRANT, REFRESH, Grant, KeptReply
from browser_runner_proxy.secrets.oauth.token_jar import Slot, Token, TokenJar
from browser_runner_proxy.secrets.oauth.token_replies import Takes, TokenReply
from browser_runner_proxy.secrets.oauth.token_requests import IN_HEADER, TokenRequest, find_alike, find_endpoint
from browser_runner_proxy.secrets.run_secrets import RunSecrets, Sent
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, decoded
from browser_runner_proxy.secrets.values.guesses import claims_of, role_of

TIMEOUT = 25
MAX_SCOPES = 32
# A gateway gives these when it has passed the request on and heard nothing. The last two are Cloudflare's.
_OUTCOME_UNKNOWN = (502, 504, 520, 524)
# These errors are about the request, one audience or the server, and say nothing of the login.
_NO_SIGN_OUT = (
    *("invalid_request", "invalid_client", "invalid_scope", "invalid_target", "unauthorized_client"),
    *("unsupported_grant_type", "temporarily_unavailable", "use_dpop_nonce", "TooManyRequestsException"),
    *("consent_required", "interaction_required", "invalid_resource", "mfa_required"),
)
_OPENID_SCOPES = {"openid", "profile", "email", "offline_access"}
# A URL that issues tokens may also serve pages and files.
_NO_TOKENS = re.compile(
    r"text/(html|css|csv|event-stream|javascript)|(image|video|audio|font)/|application/(pdf|zip)", re.I
)
_UNREADABLE = "the token endpoint's answer cannot be read"
_SIGN_IN_AGAIN = b'{"error": "invalid_grant", "error_description": "A person must sign in again."}'


@dataclass(frozen=True, slots=True)
class Refresh:
    """A request for new tokens. A `plain` one asks for nothing else, and so needs no rule.

    `field` is where it has the refresh token. That is None if the token is a cookie.
    """

    request: TokenRequest
    endpoint: TokenEndpoint
    token_jar: TokenJar
    grant: str
    field: str | None

    @property
    def plain(self) -> bool:
        return self.request.is_plain(self.endpoint, self.field)

    def read(self, body: str) -> TokenReply:
        key = self.field and self.field.rpartition(".")[2]
        return TokenReply(body, self.token_jar.classifier, keys=self.endpoint.keys, refresh_key=key)


class Broker:
    def __init__(self, secrets: RunSecrets, upstream: Upstream) -> None:
        self._secrets, self._upstream = secrets, upstream
        self._tasks: set[asyncio.Task[HttpResponse]] = set()
        self._answered: dict[tuple[str, str], KeptReply] = {}
        self._rejected: dict[Slot, str] = {}
        self.failed_sign_in: str | None = None

    def recognise(self, http: HttpRequest) -> Refresh | None:
        """The refresh that a request asks for, if it has the login's refresh token at one of its endpoints."""
        secrets = self._secrets
        may_be = http.method == "POST" and (self._endpoint(http) or secrets.own_token_jar.grants())
        request = TokenRequest.parse(http) if may_be else None
        if request is None or request.grant_type not in (None, "refresh_token"):
            return None
        takes_login = secrets.takes_login(http.origin)
        endpoint = self._endpoint(http) if takes_login else None
        if endpoint and (not endpoint.refreshes or request.is_another_call(endpoint)):
            endpoint = None
        names = request.refresh_fields(endpoint or TokenEndpoint(http.url))
        if len(names) > 1 or any(name in request.query for name in names):
            return None
        field = names[0] if names else IN_HEADER
        text = dict(request.texts()).get(field, "")
        for token_jar in (secrets.token_jar, secrets.own_token_jar):
            slot = token_jar.slot_of(text)
            if slot and slot.role == REFRESH:
                issuer, found = token_jar.grant(slot.grant).endpoint, endpoint
                if issuer and not slot.grant.startswith(FOUND_GRANT):
                    if token_jar is secrets.own_token_jar:
                        found = find_endpoint([TokenEndpoint(issuer)], http) or endpoint
                    # RFC 9700, section 4.4: one authorization server must not be sent another's token.
                    if parse_url(issuer)[0] != http.origin and secrets.store.read().refreshes_at(issuer):
                        return None
                return Refresh(request, found, token_jar, slot.grant, field) if found else None
        has_no_token = not any(role_of(name) == REFRESH for name in names)
        if not (endpoint and has_no_token and request.is_plain(endpoint, None)):
            return None
        if secrets.swap_cookies(http).speaks_for_login:
            return Refresh(request, endpoint, secrets.token_jar, self._cookie_grant(endpoint), None)
        return None

    def _endpoint(self, http: HttpRequest) -> TokenEndpoint | None:
        return find_endpoint(self._secrets.store.read().token_endpoints, http)

    def _cookie_grant(self, endpoint: TokenEndpoint) -> str:
        """Two endpoints that take the login's cookies issue different tokens."""
        first = self._secrets.token_jar.grant(COOKIE_GRANT).endpoint or self._secrets.login.token_endpoint
        return COOKIE_GRANT if first == endpoint.url else f"{COOKIE_GRANT} of {endpoint.url}"

    async def refresh(self, refresh: Refresh) -> HttpResponse:
        """The answer for the browser, with stand-ins in it. The caller scrubs it."""
        known, gone = refresh.token_jar.grant(refresh.grant).replies.get(refresh.request.scope), asyncio.Event()
        task = asyncio.create_task(self._in_turn(refresh, known, gone))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            await asyncio.wait([task])  # If the asker is cancelled, the task goes on.
            return task.result()
        finally:
            gone.set()

    def _forget(self, task: asyncio.Task[HttpResponse]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # If the asker has gone, there is nobody to tell.

    async def aclose(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def settle(self, token: Token) -> None:
        """Wait for a refresh that is under way: the site may revoke the old access token as it issues the new."""
        if token.jar.grant(token.slot.grant).pending:
            async with token.jar.store.refresh_lock():
                pass

    def note_rejected(self, token: Token) -> None:
        self._rejected[token.slot] = token.value

    async def _in_turn(self, refresh: Refresh, known: KeptReply | None, gone: asyncio.Event) -> HttpResponse:
        async with refresh.token_jar.store.refresh_lock():
            if gone.is_set():  # A run that was stopped starts nothing new.
                raise ConnectionRefusedError
            snapshot = refresh.token_jar.store.read()
            grant = refresh.token_jar.grants(snapshot).get(refresh.grant, Grant())
            reply = grant.replies.get(refresh.request.scope)
            if reply and (reply != known or self._is_still_good(refresh, grant, reply)):
                cookies = self._receive(self._secrets.swap(refresh.request.http), Headers())
                return self._answer(refresh, grant, reply, cookies, reply.asked_at + reply.life - time.time())
            if (grant.pending and grant.rotates) or (refresh.field and REFRESH not in grant.tokens):
                return self._sign_in_again(refresh, snapshot.version.sign_in)
            return await self._send(refresh, grant, snapshot.version.sign_in)

    def _is_still_good(self, refresh: Refresh, grant: Grant, reply: KeptReply) -> bool:
        role = grant.role_for("access", refresh.request.scope)
        if role in grant.tokens and self._rejected.get(Slot(refresh.grant, role)) == grant.tokens[role]:
            return False
        # A page that has had this answer and asks again is renewing early.
        had_it = self._answered.get((refresh.grant, refresh.request.scope)) == reply
        return 0 <= time.time() - reply.asked_at < reply.life * (0.5 if had_it else 0.75)

    async def _send(self, refresh: Refresh, grant: Grant, sign_in: str) -> HttpResponse:
        sent = self._secrets.swap(refresh.request.rebuilt(refresh.field, grant.tokens.get(REFRESH)))
        refresh.token_jar.watch(refresh.grant, grant, self._secrets.watchlist(sent.request.origin))
        _mark(refresh, sign_in, pending=True)
        asked_at = time.time()
        try:
            async with asyncio.timeout(TIMEOUT):
                response = decoded(await self._upstream.fetch(sent.request, "refresh"))
        except ConnectionRefusedError:  # Nothing was sent.
            _mark(refresh, sign_in, pending=False)
            raise
        try:
            # First, so that other runs have the tokens even if this one has no room to watch the answer's cookies.
            renewed = self._store_answer(refresh, grant, sign_in, response, asked_at)
        finally:
            headers = self._receive(sent, response.headers)
        if renewed is None:
            return HttpResponse(response.status, headers, response.body)
        return self._answer(refresh, renewed, renewed.replies[refresh.request.scope], headers, None)

    def _receive(self, sent: Sent, headers: Headers) -> Headers:
        return self._secrets.receive(sent, headers, self._secrets.reporter(sent.request))

    def _store_answer(
        self, refresh: Refresh, grant: Grant, sign_in: str, response: HttpResponse, asked_at: float
    ) -> Grant | None:
        """The renewed grant, or None if the refresh was refused."""
        body = refresh.read(response.body.decode(errors="replace"))
        if not 200 <= response.status < 300 or (body.errors and not body.tokens):
            _mark(refresh, sign_in, pending=response.status in _OUTCOME_UNKNOWN)
            is_own_scope = _is_own_scope(refresh, grant, body)
            if is_own_scope and _is_signed_out(response.status, body) and refresh.token_jar is self._secrets.token_jar:
                self.failed_sign_in = sign_in
            return None
        if not body.tokens and (refresh.field or not body.is_harmless):
            # It may hold new tokens, which nothing would know to scrub. A rotated cookie is stored all the same.
            _mark(refresh, sign_in, pending=bool(refresh.field))
            raise Withheld(_UNREADABLE)
        fields = [list(field) for field in response.headers.without("set-cookie", "date")]
        reply = KeptReply(response.status, fields, body.text, asked_at, body.life(asked_at))
        rotates = bool(response.headers.get("set-cookie")) and not refresh.field
        scope = refresh.request.scope if _is_own_scope(refresh, grant, body) else grant.scope
        grant = replace(grant, scope=scope, endpoint=refresh.endpoint.url)
        renewed = _renewed(grant, refresh.request.scope, reply, body, rotates_cookie=rotates)
        refresh.token_jar.change(refresh.grant, sign_in, lambda _: renewed)
        return renewed

    def _answer(
        self, refresh: Refresh, grant: Grant, reply: KeptReply, cookies: Headers, life_left: float | None
    ) -> HttpResponse:
        scope, origin = refresh.request.scope, refresh.request.http.origin
        self._answered[refresh.grant, scope] = reply
        self.failed_sign_in = None
        refresh.token_jar.grants()
        refresh.token_jar.watch(refresh.grant, grant, self._secrets.watchlist(origin))

        def stand_in(role: str, token: str) -> str:
            return refresh.token_jar.shown(Slot(refresh.grant, grant.role_for(role, scope)), token)

        headers = Headers((name, value) for name, value in reply.headers)
        if life_left is not None:
            headers = self._for_this_page(refresh, headers)
        headers = headers.replacing("set-cookie", *cookies.get_all("set-cookie"))
        headers = self._secrets.scrub_headers(origin, headers, self._secrets.reporter(refresh.request.http))
        return HttpResponse(reply.status, headers, refresh.read(reply.body).shown(stand_in, life_left).encode())

    def _for_this_page(self, refresh: Refresh, headers: Headers) -> Headers:
        """A stored reply's CORS headers were for whoever asked first."""
        page = refresh.request.http.headers.get("origin") or ""
        with suppress(ValueError):
            if self._secrets.takes_login(parse_url(page)[0]):
                return Headers([*headers.without(*dict(_cors(page))), *_cors(page)])
        return headers

    def _sign_in_again(self, refresh: Refresh, sign_in: str) -> HttpResponse:
        if refresh.token_jar is self._secrets.token_jar:
            self.failed_sign_in = sign_in
        page = refresh.request.http.headers.get("origin")
        fields = [("content-type", "application/json"), ("cache-control", "no-store"), *(_cors(page) if page else ())]
        return HttpResponse(400, Headers(fields), _SIGN_IN_AGAIN)

    def issues_tokens(self, http: HttpRequest, headers: Headers) -> bool:
        """Whether the answer to a request that is no refresh may hold new tokens."""
        if (known := self._endpoint(http)) and known.refreshes:
            return True
        if find_alike(self._secrets.store.latest.token_endpoints, http):
            return not _NO_TOKENS.match(headers.get("content-type") or "")
        may_ask = b"grant_type" in http.body or "grant_type" in http.query
        return bool(may_ask and (request := TokenRequest.parse(http)) and request.grant_type)

    def capture(self, http: HttpRequest, body: bytes) -> bytes:
        """Keep a new grant for this run alone, and return the body with stand-ins in it."""
        known, token_jar = self._endpoint(http), self._secrets.own_token_jar
        alike = find_alike(self._secrets.store.latest.token_endpoints, http)
        endpoint = known or next(iter(alike), None) or TokenEndpoint(f"{http.origin}{http.path}")
        # The less is known of a reply, the more of it is left as it is: the URL may be a whole API's.
        takes: Takes = "all" if endpoint.refreshes and (known or not alike) else "credentials" if known else "tokens"
        keys = [key for each in alike for key in each.keys]
        reply = TokenReply(body.decode(errors="replace"), self._secrets.token_jar.classifier, keys=keys, takes=takes)
        if not reply.tokens:
            # The request may have carried the login's refresh cookie, and asked for its tokens in another format.
            if known and known.refreshes and not reply.is_harmless:
                raise Withheld(_UNREADABLE)
            return body
        name = self._secrets.keep_own(endpoint.url, reply.tokens)
        return reply.shown(lambda role, token: token_jar.shown(Slot(name, role), token)).encode()


def _mark(refresh: Refresh, sign_in: str, *, pending: bool) -> None:
    refresh.token_jar.change(refresh.grant, sign_in, lambda grant: replace(grant, pending=pending))


def _renewed(grant: Grant, scope: str, reply: KeptReply, body: TokenReply, *, rotates_cookie: bool) -> Grant:
    tokens = {**grant.tokens, **{grant.role_for(role, scope): value for role, value in body.tokens.items()}}
    # Some servers rotate only now and then.
    has_rotated = grant.rotates and bool(grant.replies)
    rotates = has_rotated or rotates_cookie or tokens.get(REFRESH) != grant.tokens.get(REFRESH)
    replies = {**grant.replies, scope: reply}
    if len(replies) > MAX_SCOPES:
        # Refusing the newest instead would let one job shut the others out.
        del replies[oldest := next(other for other in replies if other != grant.scope)]
        tokens = {role: value for role, value in tokens.items() if not role.endswith(f" for {oldest}")}
    return replace(grant, tokens=tokens, replies=replies, pending=False, rotates=rotates)


def _is_own_scope(refresh: Refresh, grant: Grant, body: TokenReply) -> bool:
    """Whether the refresh is for the audience of the access token that was stored at sign-in."""
    if grant.scope is not None:
        return refresh.request.scope == grant.scope
    old, new = (claims_of(tokens.get("access", "")).get("aud") for tokens in (grant.tokens, body.tokens))
    if old and new:
        return bool(old == new)
    stored = refresh.token_jar.stored().values.get(Slot(refresh.grant, "access"), ())
    labels = (value.leaf.siblings.get(key) for value in stored for key in ("target", "scope", "audience"))
    held = {word for label in labels if isinstance(label, str) for word in label.lower().split()} - _OPENID_SCOPES
    asked = set(refresh.request.scope.lower().split()) - _OPENID_SCOPES
    return not held or not asked or not held.isdisjoint(asked)


def _is_signed_out(status: int, body: TokenReply) -> bool:
    return status in (400, 401, 403) and body.errors.isdisjoint(_NO_SIGN_OUT)


def _cors(page: str) -> list[tuple[str, str]]:
    return [("access-control-allow-origin", page), ("access-control-allow-credentials", "true")]
