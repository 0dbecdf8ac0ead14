"""The one place that resolves names and opens connections."""

import asyncio
import errno
import ipaddress
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from aiohappyeyeballs import start_connection

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.addresses import is_forbidden_host, refuse_address
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import ip_literal
from browser_runner_proxy.transport.client_certificate import ClientCertificate
from browser_runner_proxy.transport.company_proxy import CompanyProxy, proxy_for
from browser_runner_proxy.transport.streams import SocketStream
from browser_runner_proxy.transport.tls import TlsClient

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address

CONNECT_TIMEOUT = 30.0
_ROUTE_LIFETIME = 60.0
_MAX_ROUTES = 1024
_KEEPALIVE = 45
# Behind a company proxy, the local resolver may never answer for an outside name.
_LOOKUP_TIMEOUT_WITH_PROXY = 2.0
_LOOPBACK = (ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1"))


class AddressRefused(PermissionError):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Route:
    """Where an origin is: addresses that have passed the check, or a company proxy."""

    addresses: Sequence[Address] = ()
    proxy: CompanyProxy | None = None
    expires: float = field(default_factory=lambda: time.monotonic() + _ROUTE_LIFETIME)


class Dialer:
    """Resolves names, checks their addresses, and connects.

    `pins` are names with a fixed address. `is_ours` recognises the runner's and the engine's own endpoints.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        pins: Mapping[str, Address],
        extra_ca: str | None,
        is_ours: Callable[[Address, int], bool],
        client_certificates: Sequence[ClientCertificate] = (),
    ) -> None:
        self._policy = policy
        self._pins = pins
        self._is_ours = is_ours
        self._routes: dict[Origin, Route] = {}
        self._lookups: WeakValueDictionary[Origin, asyncio.Lock] = WeakValueDictionary()
        # Threads of its own, so that slow look-ups hold up no other run.
        self._resolver = ThreadPoolExecutor(8, "resolver")
        self._tls = TlsClient(extra_ca, client_certificates)

    def prepare(self) -> None:
        """Start reading the system's roots, so that the first request need not wait for them."""
        self._tls.context(None, http2=True)

    async def route(self, origin: Origin) -> Route:
        """Resolve and check. Raises AddressRefused, or another OSError if the name does not resolve."""
        async with self._lookups.setdefault(origin, asyncio.Lock()):
            route = self._routes.get(origin)
            if route is None or route.expires < time.monotonic():
                route = self._routes[origin] = await self._find_route(origin)
                if len(self._routes) > _MAX_ROUTES:
                    del self._routes[next(iter(self._routes))]
            return route

    async def connect(self, origin: Origin, *, http2: bool) -> tuple[SocketStream, CompanyProxy | None]:
        """A connection for HTTP, with its certificate verified; and the proxy to address requests to, if any."""
        route = await self.route(origin)
        async with asyncio.timeout(CONNECT_TIMEOUT):
            if origin.scheme == "http":
                return await SocketStream.over(await self._open(origin, route)), route.proxy
            with _closed_on_failure(await self._open_through(origin, route)) as connected:
                return await self._tls.start(connected, origin, http2=http2), None

    async def connect_raw(self, origin: Origin) -> SocketStream:
        """A connection to the origin itself, which a company proxy only relays."""
        route = await self.route(origin)
        async with asyncio.timeout(CONNECT_TIMEOUT):
            return await SocketStream.over(await self._open_through(origin, route))

    async def _find_route(self, origin: Origin) -> Route:
        if is_forbidden_host(origin.host):
            raise AddressRefused(Reason.FORBIDDEN_ADDRESS)
        pinned = origin.host in self._pins
        proxy = None if pinned or _is_loopback_name(origin.host) else proxy_for(origin)
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT_WITH_PROXY if proxy else CONNECT_TIMEOUT):
                addresses = await self._resolve(origin.host)
        except (socket.gaierror, TimeoutError):
            if proxy is None:
                raise
            # Outside names often resolve only at the proxy, which alone can then judge their addresses.
            addresses = ()
        self._refuse_our_own(addresses, origin.port)
        for address in addresses:
            if reason := refuse_address(self._policy, origin, address, pinned=pinned):
                raise AddressRefused(reason)
        return Route(addresses, None if any(address.is_loopback for address in addresses) else proxy)

    async def _resolve(self, host: str) -> Sequence[Address]:
        if address := self._pins.get(host) or ip_literal(host):
            return [address]
        if _is_loopback_name(host):
            return _LOOPBACK
        look_up = partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
        try:
            found = await asyncio.get_running_loop().run_in_executor(self._resolver, look_up)
        except UnicodeError:
            raise socket.gaierror from None
        return [ipaddress.ip_address(entry[4][0]) for entry in found]

    def _refuse_our_own(self, addresses: Sequence[Address], port: int) -> None:
        if any(self._is_ours(address, port) for address in addresses):
            raise AddressRefused(Reason.FORBIDDEN_ADDRESS)

    async def _open(self, origin: Origin, route: Route) -> socket.socket:
        if proxy := route.proxy:
            try:
                return await _connect(await self._resolve(proxy.host), proxy.port)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    raise
                raise proxy.failure("cannot be reached") from None
        # Again, because one of our own servers may have taken the port since the look-up.
        self._refuse_our_own(route.addresses, origin.port)
        # Dial the addresses that were checked: a second look-up could give others.
        return await _connect(route.addresses, origin.port)

    async def _open_through(self, origin: Origin, route: Route) -> socket.socket:
        with _closed_on_failure(await self._open(origin, route)) as connected:
            if route.proxy:
                await route.proxy.open_tunnel(connected, origin)
            return connected


async def _connect(addresses: Sequence[Address], port: int) -> socket.socket:
    candidates = [(_family(each), socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(each), port)) for each in addresses]
    connected = await start_connection(candidates, happy_eyeballs_delay=0.25)
    # A long poll has no time limit, so this is what notices a site that has vanished.
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE)
    return connected


@contextmanager
def _closed_on_failure(connected: socket.socket) -> Iterator[socket.socket]:
    try:
        yield connected
    except BaseException:
        connected.close()
        raise


def _is_loopback_name(host: str) -> bool:
    address = ip_literal(host)
    return address.is_loopback if address else f".{host}".endswith(".localhost")


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
