"""What the gate sees of a run's secrets."""

from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from browser_runner_proxy.http import HttpRequest, HttpResponse, Origin
from browser_runner_proxy.interfaces import ReportProblem, Upstream
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.secrets.api_keys import ApiKey
from browser_runner_proxy.secrets.browser_storage import BrowserStorage
from browser_runner_proxy.secrets.exchange import AnonymousExchange, Exchange, ShieldedExchange
from browser_runner_proxy.secrets.login import Place, Probe, TokenEndpoint
from browser_runner_proxy.secrets.misplaced import Misplaced
from browser_runner_proxy.secrets.oauth.broker import Broker
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.scrubbing.charsets import charsets_of
from browser_runner_proxy.secrets.sign_out_check import SignOutCheck
from browser_runner_proxy.secrets.signed_out import Visits
from browser_runner_proxy.secrets.store import LoginStore


class CredentialInjector:
    """One for each of a run's logins. Any method may raise `LoginEnded`.

    Without `shields`, everything passes as it is. That is only for the browser of a sign-in, where no agent is.
    """

    def __init__(
        self,
        store: LoginStore | None,
        *,
        api_keys: Sequence[ApiKey] = (),
        policy: Policy,
        upstream: Upstream,
        report: ReportProblem,
        shields: bool = True,
    ) -> None:
        self._secrets = RunSecrets(store, api_keys, policy, report)
        self._notices = self._secrets.notices
        self._broker = Broker(self._secrets, upstream)
        self._storage = BrowserStorage(self._secrets)
        self._misplaced = Misplaced(self._secrets)
        self._visits = Visits()
        self._sign_out = SignOutCheck(self._secrets, upstream)
        self._upstream = upstream
        self._shields = shields
        self._signed_out_of: str | None = None

    @property
    def _sign_in(self) -> str:
        return self._secrets.store.read().version.sign_in

    def storage_state(self, *, as_signed_in: bool = False) -> dict[str, Any]:
        """The login with stand-ins in it. With `as_signed_in`, it has no storage that a job has saved."""
        return self._storage.state(as_signed_in=as_signed_in)

    def environment(self) -> dict[str, str]:
        return {held.key.variable: held.stand_in for held in self._secrets.keys}

    def note_refused_cookies(self, names: Iterable[str]) -> None:
        for name in names:
            self._notices.cookie_refused(name)

    def save_storage(self, hostile_state: Mapping[str, Any]) -> None:
        """Raises ValueError, which says why, if any of the state is not saved."""
        if self._sign_in in (self._signed_out_of, self._broker.failed_sign_in):
            raise ValueError("the run was signed out")
        self._storage.save(hostile_state)

    def conceal(self, text: str, mask: str) -> str:
        """The text with `mask` for each secret and stand-in of this run."""
        return self._secrets.log_mask.conceal(text, mask)

    def covers(self, origin: Origin) -> bool:
        """Whether the origin is this login's, or that of one of its API keys."""
        return self._secrets.login.covers(origin) or bool(self._secrets.keys_for(origin))

    def is_refresh(self, request: HttpRequest) -> bool:
        """Whether the request asks for new tokens for this login."""
        return self._broker.recognise(request) is not None

    def is_token_refresh(self, request: HttpRequest) -> bool:
        """Whether the request only keeps the login going: it asks for new tokens, or who is signed in."""
        refresh = self._broker.recognise(request)
        return refresh.plain if refresh else self._secrets.is_library_call(request)

    def has_misplaced_stand_in(self, request: HttpRequest) -> bool:
        """Whether the site would get a stand-in, in place of a value that the page meant to send."""
        return self._misplaced.would_be_stored(request) and not self._broker.recognise(request)

    def inspect(self, request: HttpRequest) -> None:
        """Report a request's misplaced stand-ins and unshielded credentials. Call it once, whatever is decided."""
        with self._secrets.store:
            if self._secrets.policy.allows(request.origin) and not self._broker.recognise(request):
                self._misplaced.report(request)

    @property
    def new_places(self) -> list[Place]:
        """Where pages have sent a token's stand-in outside its places."""
        return list(self._misplaced.new_places)

    @property
    def new_token_endpoints(self) -> list[TokenEndpoint]:
        """Where pages have tried to use a refresh token outside its endpoints."""
        return list(self._misplaced.new_token_endpoints)

    async def prepare(self, request: HttpRequest, *, credentials: bool) -> Exchange:
        """Raises OSError if the request is a refresh and the token endpoint does not answer."""
        secrets = self._secrets
        if not credentials:
            return AnonymousExchange(request)
        if not self._shields:
            return Exchange(request)
        if request.origin.scheme == "http" and secrets.withholds_in_clear(request.origin):
            self._notices.in_clear(request.origin)
        if refresh := self._broker.recognise(request):
            reply = await self._broker.refresh(refresh)
            watchlist = secrets.watchlist(request.origin).in_charsets(charsets_of(reply.headers))
            body = watchlist.scrub(reply.body, secrets.reporter(request))
            headers = reply.headers.replacing("content-length", str(len(body)))
            return Exchange(request, HttpResponse(reply.status, headers, body))
        for _, token in secrets.with_tokens(request)[1]:
            await self._broker.settle(token)
        return ShieldedExchange(request, secrets, self._broker, self._misplaced, self._visits, self._upstream)

    async def signs_out(self, exchange: Exchange, answer: HttpResponse) -> bool:
        """Whether the answer shows that the login has ended. A sign of that is confirmed first, by the probe.

        For a page, the answer has as much of its body as has come.
        """
        if isinstance(exchange, ShieldedExchange):
            self._visits.answered(exchange.visit, answer)
            sign_in = exchange.sent.sign_in
            has_ended = await self._sign_out.has_ended(exchange.visit, exchange.sent, answer)
        else:
            sign_in = self._sign_in
            is_refused = exchange.reply is not None and answer.status >= HTTPStatus.BAD_REQUEST
            has_ended = is_refused and self._broker.failed_sign_in == sign_in
        if has_ended:
            self._signed_out_of = sign_in
        return has_ended

    def note_signed_out_during(self, request: HttpRequest) -> None:
        """Report a request that found the login ended, and that cannot be repeated now that there is a new one."""
        self._notices.signed_out_during(request)

    async def find_probe(self, urls: Iterable[str]) -> Probe | None:
        """The first of these URLs, or of the calls that this run's pages have made, that needs the login."""
        return await self._sign_out.prober.find(urls)

    async def is_signed_in(self, url: str | None = None) -> bool | None:
        """By the login's probe or, if it has none, by `url`. None if the site's answers do not tell."""
        if self._broker.failed_sign_in == self._sign_in:
            return False
        return await self._sign_out.prober.is_signed_in(url)

    async def aclose(self) -> None:
        """Let a refresh that is under way finish."""
        await self._broker.aclose()
