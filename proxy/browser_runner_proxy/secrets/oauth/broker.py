"""Refresh OAuth tokens on behalf of all the runs of a login, so that none of them replays a rotated token.

One refresh is under way at a time, in all processes. It is marked as pending before it is sent, and it is finished
and stored even if whoever asked has gone. An answer that is lost means signing in again, never a second try.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.budget import size_of
from browser_runner_proxy.secrets.oauth.grants import COOKIE_GRANT, REFRESH, Grant, Reply
from browser_runner_proxy.secrets.oauth.token_jar import Slot, TokenJar
from browser_runner_proxy.secrets.oauth.token_replies import TokenReply
from browser_runner_proxy.secrets.oauth.token_requests import TokenRequest, is_post_to
from browser_runner_proxy.secrets.run_secrets import Bearer, RunSecrets
from browser_runner_proxy.secrets.scrubbing.codings import Withheld, decoded
from browser_runner_proxy.secrets.stand_ins import random_text

TIMEOUT = 25
MAX_SCOPES = 32
# A gateway gives these when it has passed the request on and heard nothing. The last two are Cloudflare's.
_OUTCOME_UNKNOWN = (502, 504, 520, 524)
# These errors are about the request or the server, and say nothing of the login.
_NO_SIGN_OUT = (
    *("invalid_request", "invalid_client", "invalid_scope", "invalid_target", "unauthorized_client"),
    *("unsupported_grant_type", "temporarily_unavailable", "use_dpop_nonce"),
)
_UNREADABLE = "the token endpoint's answer cannot be read"
_SIGN_IN_AGAIN = b'{"error": "invalid_grant", "error_description": "A person must sign in again."}'


@dataclass(frozen=True, slots=True)
class Refresh:
    """A request for new tokens. A `plain` one asks for nothing else, and so needs no rule."""

    request: TokenRequest
    token_jar: TokenJar
    grant: str
    plain: bool


class Broker:
    def __init__(self, secrets: RunSecrets, upstream: Upstream) -> None:
        self._secrets, self._upstream = secrets, upstream
        self._tasks: set[asyncio.Task[HttpResponse]] = set()
        self._answered: dict[tuple[str, str], Reply] = {}
        self._rejected: dict[Slot, str] = {}
        self.failed_sign_in: str | None = None

    def recognise(self, http: HttpRequest) -> Refresh | None:
        request, secrets = TokenRequest.parse(http), self._secrets
        if request is None or request.grant_type not in (None, "refresh_token"):
            return None
        takes_login = secrets.takes_login(http.origin)
        if request.refresh_field is None:
            endpoint = secrets.login.token_endpoint
            is_plain = is_post_to(endpoint, http) and request.is_plain(urlsplit(endpoint or "").query)
            if is_plain and secrets.swap_cookies(http).speaks_for_login:
                return Refresh(request, secrets.token_jar, COOKIE_GRANT, plain=True)
            return None
        for token_jar in (secrets.token_jar, secrets.own_token_jar) if takes_login else (secrets.own_token_jar,):
            slot = token_jar.stand_ins.slot_of(request.fields[request.refresh_field])
            if slot and slot.role == REFRESH:
                endpoint = secrets.endpoint_of(token_jar.grant(slot.grant))
                if is_post_to(endpoint, http):
                    return Refresh(request, token_jar, slot.grant, request.is_plain(urlsplit(endpoint or "").query))
        return None

    async def refresh(self, refresh: Refresh) -> HttpResponse:
        """The answer for the browser, with stand-ins in it. The caller scrubs it."""
        known, gone = refresh.token_jar.grant(refresh.grant).replies.get(refresh.request.scope), asyncio.Event()
        task = asyncio.create_task(self._in_turn(refresh, known, gone))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        finally:
            gone.set()

    def _forget(self, task: asyncio.Task[HttpResponse]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # If the asker has gone, there is nobody to tell.

    async def aclose(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def settle(self, bearer: Bearer) -> None:
        """Wait for a refresh that is under way: the site may revoke the old access token as it issues the new."""
        if bearer.token_jar.grant(bearer.slot.grant).pending:
            async with bearer.token_jar.store.refresh_lock():
                pass

    def note_rejected(self, bearer: Bearer) -> None:
        self._rejected[bearer.slot] = bearer.value

    async def _in_turn(self, refresh: Refresh, known: Reply | None, gone: asyncio.Event) -> HttpResponse:
        async with refresh.token_jar.store.refresh_lock():
            if gone.is_set():  # A run that was stopped starts nothing new.
                raise ConnectionRefusedError
            snapshot = refresh.token_jar.store.read()
            grant = refresh.token_jar.grants(snapshot).get(refresh.grant, Grant())
            reply = grant.replies.get(refresh.request.scope)
            if reply and (reply != known or self._is_still_good(refresh, grant, reply)):
                cookies = self._secrets.receive(self._secrets.swap(refresh.request.http), Headers())
                return self._answer(refresh, grant, reply, cookies, reply.asked_at + reply.life - time.time())
            if (grant.pending and grant.rotates) or (refresh.request.refresh_field and REFRESH not in grant.tokens):
                return self._sign_in_again(refresh, snapshot.version.sign_in)
            return await self._send(refresh, grant, snapshot.version.sign_in)

    def _is_still_good(self, refresh: Refresh, grant: Grant, reply: Reply) -> bool:
        role = grant.role_for("access", refresh.request.scope)
        if role in grant.tokens and self._rejected.get(Slot(refresh.grant, role)) == grant.tokens[role]:
            return False
        # A page that has had this answer and asks again is renewing early.
        had_it = self._answered.get((refresh.grant, refresh.request.scope)) == reply
        return 0 <= time.time() - reply.asked_at < reply.life * (0.5 if had_it else 0.75)

    async def _send(self, refresh: Refresh, grant: Grant, sign_in: str) -> HttpResponse:
        sent = self._secrets.swap(refresh.request.rebuilt(grant.tokens.get(REFRESH)))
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
            headers = self._secrets.receive(sent, response.headers)
        except Withheld:  # This run has no room to watch the answer's cookies. The others still need its tokens.
            self._store_answer(refresh, grant, sign_in, response, asked_at)
            raise
        renewed = self._store_answer(refresh, grant, sign_in, response, asked_at)
        if renewed is None:
            return HttpResponse(response.status, headers, response.body)
        return self._answer(refresh, renewed, renewed.replies[refresh.request.scope], headers, None)

    def _store_answer(
        self, refresh: Refresh, grant: Grant, sign_in: str, response: HttpResponse, asked_at: float
    ) -> Grant | None:
        """The renewed grant, or None if the refresh was refused."""
        body = TokenReply(response.body.decode(errors="replace"))
        if not 200 <= response.status < 300 or (body.error and not body.tokens):
            _mark(refresh, sign_in, pending=response.status in _OUTCOME_UNKNOWN)
            if _is_signed_out(response.status, body) and refresh.token_jar is self._secrets.token_jar:
                self.failed_sign_in = sign_in
            return None
        if not body.tokens and (refresh.request.refresh_field or not body.is_harmless):
            # It may hold new tokens, which nothing would know to scrub. A rotated cookie has been stored.
            _mark(refresh, sign_in, pending=bool(refresh.request.refresh_field))
            raise Withheld(_UNREADABLE)
        fields = [list(field) for field in response.headers.without("set-cookie", "date")]
        reply = Reply(response.status, fields, body.text, asked_at, body.life(asked_at))
        rotates = bool(response.headers.get("set-cookie")) and not refresh.request.refresh_field
        renewed = _renewed(grant, refresh.request.scope, reply, body, rotates_cookie=rotates)
        refresh.token_jar.change(refresh.grant, sign_in, lambda _: renewed)
        return renewed

    def _answer(
        self, refresh: Refresh, grant: Grant, reply: Reply, cookies: Headers, life_left: float | None
    ) -> HttpResponse:
        scope, origin = refresh.request.scope, refresh.request.http.origin
        self._answered[refresh.grant, scope] = reply
        self.failed_sign_in = None
        refresh.token_jar.watch(refresh.grant, grant, self._secrets.watchlist(origin))

        def stand_in(role: str, token: str) -> str:
            return refresh.token_jar.stand_ins.issue(Slot(refresh.grant, grant.role_for(role, scope)), token)

        headers = Headers((name, value) for name, value in reply.headers)
        if life_left is not None:
            headers = self._for_this_page(refresh, headers)
        headers = self._secrets.scrub_headers(origin, headers.replacing("set-cookie", *cookies.get_all("set-cookie")))
        return HttpResponse(reply.status, headers, TokenReply(reply.body).shown(stand_in, life_left).encode())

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

    def issues_tokens(self, http: HttpRequest) -> bool:
        """Whether the request, which is no refresh, may be answered with a new grant."""
        if http.method == "POST" and is_post_to(self._secrets.login.token_endpoint, http):
            return True
        may_ask = b"grant_type" in http.body or "grant_type" in http.query
        return bool(may_ask and (request := TokenRequest.parse(http)) and request.grant_type)

    def capture(self, http: HttpRequest, body: bytes) -> bytes:
        """Keep a new grant for this run alone, and return the body with stand-ins in it."""
        reply, token_jar, name = TokenReply(body.decode(errors="replace")), self._secrets.own_token_jar, random_text(16)
        recorded = self._secrets.login.token_endpoint
        if not reply.tokens:
            # The request may have carried the login's refresh cookie, and asked for its tokens in another format.
            if is_post_to(recorded, http) and not reply.is_harmless:
                raise Withheld(_UNREADABLE)
            return body
        self._secrets.budget.take(size_of(body))
        endpoint = recorded if is_post_to(recorded, http) else f"{http.origin}{http.path}"
        token_jar.change(name, token_jar.store.read().version.sign_in, lambda _: Grant(reply.tokens, endpoint))
        return reply.shown(lambda role, token: token_jar.stand_ins.issue(Slot(name, role), token)).encode()


def _mark(refresh: Refresh, sign_in: str, *, pending: bool) -> None:
    refresh.token_jar.change(refresh.grant, sign_in, lambda grant: replace(grant, pending=pending))


def _renewed(grant: Grant, scope: str, reply: Reply, body: TokenReply, *, rotates_cookie: bool) -> Grant:
    tokens = {**grant.tokens, **{grant.role_for(role, scope): value for role, value in body.tokens.items()}}
    # Some servers rotate only now and then.
    has_rotated = grant.rotates and bool(grant.replies)
    rotates = has_rotated or rotates_cookie or tokens.get(REFRESH) != grant.tokens.get(REFRESH)
    replies = {**grant.replies, scope: reply}
    if len(replies) > MAX_SCOPES:
        # Refusing the newest instead would let one job shut the others out. The first scope names the plain roles.
        del replies[oldest := list(replies)[1]]
        tokens = {role: value for role, value in tokens.items() if not role.endswith(f" for {oldest}")}
    return replace(grant, tokens=tokens, replies=replies, pending=False, rotates=rotates)


def _is_signed_out(status: int, body: TokenReply) -> bool:
    return status in (400, 401, 403) and body.error not in _NO_SIGN_OUT


def _cors(page: str) -> list[tuple[str, str]]:
    return [("access-control-allow-origin", page), ("access-control-allow-credentials", "true")]
