"""The only way from the gate to the network, for the sandbox's requests and the gate's own.

No other code holds the connection pool. Nothing leaves once the run is stopped or its login has ended.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence

from browser_runner_proxy.gate.bodies import read_whole
from browser_runner_proxy.gate.cache import Cache
from browser_runner_proxy.gate.flow import Flow
from browser_runner_proxy.gate.record import AuditRecorder
from browser_runner_proxy.gate.refusal import ADDRESS_REFUSALS, describe_failure
from browser_runner_proxy.http import HttpRequest, HttpResponse, Origin
from browser_runner_proxy.interfaces import AuditLog, Purpose
from browser_runner_proxy.policy.decision import Decision
from browser_runner_proxy.secrets.store import LoginEnded, LoginStore
from browser_runner_proxy.transport.dial import AddressRefused
from browser_runner_proxy.transport.interfaces import Network, Response
from browser_runner_proxy.transport.streams import ByteStream, first_of, splice

_FETCH_TIMEOUT = 60.0
# Shorter than a token refresh may take, so that the broker learns that nothing was sent.
_FETCH_CONNECT_TIMEOUT = 10.0


class GateStopped(Exception):
    """The run is stopped, so the request was not sent."""


class Egress:
    def __init__(
        self, network: Network, log: AuditLog, logins: Sequence[LoginStore], cache_for: Callable[[Origin], Cache | None]
    ) -> None:
        self.stopped: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.record = AuditRecorder(log, on_failure=self.stop)
        self._network = network
        self._logins = logins
        self._cache_for = cache_for

    def stop(self, cause: BaseException) -> None:
        """Send nothing from now on."""
        if not self.stopped.done():
            self.stopped.set_result(cause)

    def check_live(self) -> None:
        """Raise GateStopped if the run is stopped, or one of its logins revoked or expired."""
        try:
            for login in self._logins:
                login.check()
        except LoginEnded as error:
            self.stop(error)
        if self.stopped.done():
            raise GateStopped

    async def check_address(self, origin: Origin) -> Decision | None:
        """Look the origin up, and return a refusal if it is where no request may go."""
        try:
            await self._network.check(origin)
        except AddressRefused as refusal:
            return Decision.refusal(refusal.reason, ADDRESS_REFUSALS[refusal.reason])
        except OSError:
            pass  # Sending checks again, and reports that the site cannot be reached.
        return None

    def connect_early(self, origins: Iterable[Origin]) -> None:
        """Open connections to allowed origins ahead of their first request. Their addresses are checked as ever."""
        with contextlib.suppress(GateStopped):
            self.check_live()
            for origin in origins:
                self._network.connect_early(origin)

    async def send(
        self,
        request: HttpRequest,
        *,
        repeatable: bool,
        on_send: Callable[[], None],
        dedicated: bool = False,
        flow: Flow | None = None,
    ) -> Response:
        """Send a request that is already allowed and logged. `on_send` is called just before its first byte leaves.

        With its `flow`, the cache may answer in its place, and `on_send` is then not called.
        """
        cache = self._cache_for(request.origin)
        if cache and flow and flow.is_write:
            cache.forget(request)
        # A URL that differs from the sandbox's has a secret in it, and is no static file's.
        elif (
            cache and flow and request.url == flow.request.http.url and (found := await cache.get(request, self._fill))
        ):
            return found

        def at_first_byte() -> None:
            self.check_live()
            on_send()

        return await self._network.send(request, repeatable=repeatable, on_send=at_first_byte, dedicated=dedicated)

    async def fetch(self, request: HttpRequest, purpose: Purpose) -> HttpResponse:
        """Check, log and send a request of the gate's own, and read its whole response.

        Raises ConnectionRefusedError if nothing was sent, and another OSError if it may have been.
        """
        sent = False

        def on_send() -> None:
            nonlocal sent
            sent = True
            timeout.reschedule(asyncio.get_running_loop().time() + _FETCH_TIMEOUT)

        try:
            async with asyncio.timeout(_FETCH_CONNECT_TIMEOUT) as timeout:
                await self._admit(request, purpose)
                # On a shared connection, a job's requests could stall or break the answer.
                response = await self.send(request, repeatable=False, on_send=on_send, dedicated=True)
                with contextlib.closing(response):
                    return await read_whole(response)
        except (OSError, GateStopped) as error:
            if isinstance(error, OSError) and not isinstance(error, AddressRefused):
                self.record.own_failure(request, describe_failure(error), sent=sent)
            if sent:
                raise
            raise ConnectionRefusedError from error

    async def open_tunnel(self, origin: Origin) -> ByteStream:
        """Connect to a tunnel site that is already allowed and logged. Pass the result to `relay`."""
        return await self._network.tunnel(origin)

    async def relay(self, stream: ByteStream, site: ByteStream, hello: bytes) -> None:
        """Send `hello`, and copy bytes both ways until either side ends or the run stops."""
        # The browser has its own TLS with the site, and so sees and reports a cut itself.
        with contextlib.closing(site), contextlib.suppress(OSError):
            self.check_live()
            site.write(hello)
            await first_of(splice(stream, site), self._until_stopped())

    async def _fill(self, request: HttpRequest) -> Response:
        await self._admit(request, "cache")
        return await self.send(request, repeatable=True, on_send=lambda: None)

    async def _admit(self, request: HttpRequest, purpose: Purpose) -> None:
        self.check_live()
        refusal = await self.check_address(request.origin)
        self.check_live()
        self.record.own_request(request, purpose, refusal)
        if refusal:
            raise AddressRefused(refusal.reason)

    async def _until_stopped(self) -> None:
        await asyncio.shield(self.stopped)
