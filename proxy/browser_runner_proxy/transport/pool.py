"""The gate's side towards the sites: one pool of connections for the whole run."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.interfaces import ReportProblem
from browser_runner_proxy.transport.dial import CONNECT_TIMEOUT, Dialer
from browser_runner_proxy.transport.interfaces import ExplainedFailure
from browser_runner_proxy.transport.limits import MemoryBudget, Throttle
from browser_runner_proxy.transport.site_connection import MAX_IDLE, SiteConnection, SiteResponse, Unanswered
from browser_runner_proxy.transport.streams import ByteStream

MAX_CONNECTIONS = 256
MAX_UNREAD = 256 * 1024 * 1024
HTTP1_CONNECTIONS = 8
# An exchange that takes longer is a stream or a long poll, and no longer counts towards that number.
_SLOW = 0.5
# A server may be closing an idle connection just as we write to it. What must not be sent twice avoids that race.
_MAX_IDLE_FOR_WRITES = 1.0
_TRIES_FOR_READS = 5


class _OriginPool:
    """The connections to one origin, and the requests that wait for them."""

    def __init__(self) -> None:
        self.connections: list[SiteConnection] = []
        self.turns = asyncio.Semaphore(HTTP1_CONNECTIONS)
        self.dialling = asyncio.Lock()
        self.is_http1 = False
        self.failure: OSError | None = None

    def find(self, max_idle: float) -> SiteConnection | None:
        now = time.monotonic()
        self.connections = [connection for connection in self.connections if not connection.is_ending]
        usable = (each for each in self.connections if each.has_room and now - (each.idle_since or now) <= max_idle)
        return next(usable, None)


class ConnectionPool:
    def __init__(self, dialer: Dialer, report: ReportProblem) -> None:
        self.report = report  # A run that takes the pool over sets its own.
        self._dialer = dialer
        # A pool lasts as long as it has a connection or a request.
        self._pools: WeakValueDictionary[Origin, _OriginPool] = WeakValueDictionary()
        self._open: dict[SiteConnection, _OriginPool | None] = {}
        self._opening = 0
        self._early: list[asyncio.Task[None]] = []
        self._max_connections = _max_connections()
        # Origins that have answered HTTP_1_1_REQUIRED.
        self._http1_only: set[Origin] = set()
        self._queue_for_room = asyncio.Lock()
        self._throttle = Throttle()
        self._unread = MemoryBudget(MAX_UNREAD)

    async def check(self, origin: Origin) -> None:
        await self._dialer.route(origin)

    def connect_early(self, origin: Origin) -> None:
        async def connect() -> None:
            with contextlib.suppress(OSError):
                connection, release = await self._take(origin, MAX_IDLE)
                if connection.is_unused:
                    connection.start_idling()
                release()

        self._early.append(asyncio.create_task(connect()))

    async def tunnel(self, origin: Origin) -> ByteStream:
        return await self._dialer.connect_raw(origin)

    async def send(
        self, request: HttpRequest, *, repeatable: bool, on_send: Callable[[], None], dedicated: bool
    ) -> SiteResponse:
        upgrade = bool(request.headers.get("upgrade"))
        if upgrade or dedicated:
            connection = await self._dial(request.origin, upgrade=upgrade)
            return await _exchange(connection, connection.link.close, request, on_send)
        if not repeatable:
            return await self._send_pooled(request, _MAX_IDLE_FOR_WRITES, on_send)
        for max_idle in (MAX_IDLE, *[0.0] * (_TRIES_FOR_READS - 1)):
            with contextlib.suppress(Unanswered):
                return await self._send_pooled(request, max_idle, on_send)
        raise Unanswered

    async def aclose(self) -> None:
        tasks = [*self._early, *(connection.task for connection in self._open)]
        for connection in self._open:
            connection.link.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _send_pooled(self, request: HttpRequest, max_idle: float, on_send: Callable[[], None]) -> SiteResponse:
        connection, on_close = await self._take(request.origin, max_idle)
        try:
            return await _exchange(connection, on_close, request, on_send)
        finally:
            if connection.wants_http1:
                self._http1_only.add(request.origin)

    async def _take(self, origin: Origin, max_idle: float) -> tuple[SiteConnection, Callable[[], None]]:
        """A connection with room for a request, and what to call when the exchange is over."""
        pool = self._pools.get(origin) or self._pools.setdefault(origin, _OriginPool())
        earlier_failure = pool.failure
        if origin.scheme == "https" and not pool.is_http1:
            # One at a time: if the site speaks HTTP/2, that connection serves all who wait here.
            async with pool.dialling:
                if pool.failure and pool.failure is not earlier_failure:
                    raise pool.failure.with_traceback(None)
                if not pool.is_http1:
                    connection = await self._multiplexed(pool, origin, max_idle)
                    pool.is_http1 = not connection.http2
                    return connection, lambda: None
        await pool.turns.acquire()
        end_turn = _once_within(_SLOW, pool.turns.release)
        try:
            return pool.find(max_idle) or await self._dial(origin, into=pool), end_turn
        except BaseException:
            end_turn()
            raise

    async def _multiplexed(self, pool: _OriginPool, origin: Origin, max_idle: float) -> SiteConnection:
        if (connection := pool.find(max_idle)) is None and pool.connections and not pool.connections[-1].has_room:
            # Streams come free soon, unless all of them are long-lived.
            busy = pool.connections[-1]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(busy.link.until(lambda: busy.has_room), _SLOW)
            connection = pool.find(max_idle)
        try:
            return connection or await self._dial(origin, into=pool)
        except OSError as error:
            # Those who wait behind this attempt share its failure, or each would wait for a time-out of its own.
            pool.failure = error
            raise

    async def _dial(self, origin: Origin, *, upgrade: bool = False, into: _OriginPool | None = None) -> SiteConnection:
        await self._make_room()
        self._opening += 1
        try:
            if upgrade and origin.scheme == "http":
                # Proxies do not pass an upgrade on.
                stream, proxy = await self._dialer.connect_raw(origin), None
            else:
                stream, proxy = await self._dialer.connect(origin, http2=not upgrade and origin not in self._http1_only)
        finally:
            self._opening -= 1
        connection = SiteConnection(stream, proxy, self._throttle, self._unread, lambda problem: self.report(problem))
        self._open[connection] = into
        connection.task.add_done_callback(lambda _: self._open.pop(connection))
        if into:
            into.connections.append(connection)
        return connection

    async def _make_room(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT), self._queue_for_room:
                while len(self._open) + self._opening >= self._max_connections:
                    if idle := next((each for each in self._open if each.idle_since), None):
                        idle.link.close()
                        await asyncio.wait([idle.task])
                    else:
                        await asyncio.sleep(0.05)
        except TimeoutError:
            advice = "; raise `ulimit -n`" if self._max_connections < MAX_CONNECTIONS else ""
            raise ExplainedFailure(f"all {self._max_connections} of the run's connections are busy{advice}") from None


def _max_connections() -> int:
    """Half of the process's open files at most: the database, the pipe and the run's files need some too."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if soft == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, soft // 2)


async def _exchange(
    connection: SiteConnection, on_close: Callable[[], None], request: HttpRequest, on_send: Callable[[], None]
) -> SiteResponse:
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(on_close)
        on_send()
        response = connection.start(request, on_close)
        on_failure.callback(response.close)
        await response.send_body(request)
        await response.wait_for_head()
        on_failure.pop_all()
        return response


def _once_within(seconds: float, action: Callable[[], None]) -> Callable[[], None]:
    def once() -> None:
        if not timer.cancelled():
            timer.cancel()
            action()

    timer = asyncio.get_running_loop().call_later(seconds, once)
    return once
