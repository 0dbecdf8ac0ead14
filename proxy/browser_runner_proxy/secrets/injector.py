"""What the gate sees of a run's secrets."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse, Origin
from browser_runner_proxy.interfaces import Upstream
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.secrets.api_keys import ApiKey
from browser_runner_proxy.secrets.browser_storage import BrowserStorage
from browser_runner_proxy.secrets.exchange import Exchange, ShieldedExchange, answered
from browser_runner_proxy.secrets.oauth.broker import Broker
from browser_runner_proxy.secrets.run_secrets import RunSecrets
from browser_runner_proxy.secrets.signed_out import shows_sign_in_page
from browser_runner_proxy.secrets.store import LoginStore


class CredentialInjector:
    """One for each run. Any method may raise `LoginEnded`."""

    def __init__(
        self, store: LoginStore | None, *, api_keys: Sequence[ApiKey] = (), policy: Policy, upstream: Upstream
    ) -> None:
        self._secrets = RunSecrets(store, api_keys, policy)
        self._broker = Broker(self._secrets, upstream)
        self._storage = BrowserStorage(self._secrets)
        self._upstream = upstream
        self._signed_out_of: str | None = None
        # The cookies whose stand-in a script has read and sent in a header, where it is of no use.
        self.misused: set[str] = set()
        # Origins of the login that were asked over plain HTTP, and so without it.
        self.in_clear: set[Origin] = set()

    def connect(self, fetch: Callable[[HttpRequest, str], Awaitable[HttpResponse]]) -> None:
        """Take the gate's way to send a request of its own, which is logged under the given action."""
        self._fetch = fetch

    @property
    def _sign_in(self) -> str:
        return self._secrets.store.read().version.sign_in

    def storage_state(self) -> dict[str, Any]:
        return self._storage.state()

    def environment(self) -> dict[str, str]:
        return {held.key.variable: held.stand_in for held in self._secrets.keys}

    def save_storage(self, hostile_state: Mapping[str, Any]) -> None:
        """Raises ValueError for a state that cannot be read. A run that was signed out saves nothing."""
        if self._sign_in not in (self._signed_out_of, self._broker.failed_sign_in):
            self._storage.save(hostile_state)

    def revealed(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The state with real values in it. Only for the browser of a sign-in. Raises ValueError."""
        return self._storage.revealed(state)

    def conceal(self, text: str, mask: str) -> str:
        """The text with `mask` for each secret and stand-in of this run."""
        return self._secrets.log_mask.conceal(text, mask)

    def check(self) -> None:
        self._secrets.store.check()

    def is_token_refresh(self, request: HttpRequest) -> bool:
        """Whether the request asks for new tokens and nothing else, and the broker will make it itself."""
        refresh = self._broker.recognise(request)
        return refresh is not None and refresh.plain

    def signs_out(self, request: HttpRequest, status: int, headers: Headers) -> bool:
        """Whether the response shows that the run is signed out. `request` is the browser's, with stand-ins."""
        if request.origin in self.in_clear:
            return False
        snapshot = self._secrets.store.read()
        sign_in = snapshot.version.sign_in
        failed = status >= 400 and self._broker.failed_sign_in == sign_in and self._broker.recognise(request)
        if failed or shows_sign_in_page(snapshot.login, request, status, headers):
            self._signed_out_of = sign_in
            return True
        return False

    async def prepare(self, request: HttpRequest, *, credentials: bool) -> Exchange:
        """Raises OSError if the request is a refresh and the token endpoint does not answer."""
        if not credentials:
            return Exchange(request)
        self._note_misuse(request)
        if request.origin.scheme == "http" and self._secrets.withholds_in_clear(request.origin):
            self.in_clear.add(request.origin)
        if refresh := self._broker.recognise(request):
            reply = await self._broker.refresh(refresh)
            return answered(request, reply, self._secrets.watchlist(request.origin))
        if bearer := self._secrets.bearer(request):
            await self._broker.settle(bearer)
        return ShieldedExchange(request, self._secrets, self._broker, self._upstream)

    def _note_misuse(self, request: HttpRequest) -> None:
        jar = self._secrets.jar
        for _, value in request.headers:
            if key := jar.stand_ins.slot_of(value.rpartition(" ")[2]):
                cookie = jar.for_host(key.domain.lstrip(".")).get(key)
                if cookie and not cookie.http_only:
                    self.misused.add(key.name)

    async def aclose(self) -> None:
        """Let a refresh that is under way finish."""
        await self._broker.aclose()
