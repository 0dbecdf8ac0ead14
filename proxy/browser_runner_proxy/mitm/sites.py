"""The gate's side towards the sites: one pool of connections for the whole run."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable

from browser_runner_proxy.gate.bodies import read_whole
from browser_runner_proxy.mitm.site_connection import SiteConnection, SiteResponse
from browser_runner_proxy.net.dial import Dialer
from browser_runner_proxy.net.streams import ByteStream
from browser_runner_proxy.web import HttpRequest, HttpResponse, Origin

HTTP1_CONNECTIONS = 8
# An exchange that takes longer is a stream or a long poll, and no longer counts towards that number.
_SLOW = 0.5
_MAX_IDLE = 60.0
# A server may be closing an idle connection just as we write to it. What must not be sent twice avoids that race.
_MAX_IDLE_FOR_WRITES = 1.0
_FETCH_TIMEOUT = 60.0


class _Pool:
    def __init__(self) -> None:
        self.connections: list[SiteConnection] = []
        self.turns = asyncio.Semaphore(HTTP1_CONNECTIONS)
        self.dialling = asyncio.Lock()
        self.is_http1 = False

    def find(self, max_idle: float) -> SiteConnection | None:
        now = time.monotonic()
        for connection in self.connections:
            if connection.idle_since and now - connection.idle_since > _MAX_IDLE:
                connection.link.close()
        self.connections = [connection for connection in self.connections if not connection.link.closed]
        usable = (each for each in self.connections if each.has_room and now - (each.idle_since or now) <= max_idle)
        return next(usable, None)


class Sites:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._pools: defaultdict[Origin, _Pool] = defaultdict(_Pool)
        self._tasks: set[asyncio.Task[None]] = set()

    async def check(self, origin: Origin) -> None:
        await self._dialer.route(origin)

    async def tunnel(self, origin: Origin) -> ByteStream:
        return await self._dialer.connect_raw(origin)

    async def send(self, request: HttpRequest, *, repeatable: bool, on_send: Callable[[], None]) -> SiteResponse:
        if repeatable:
            with contextlib.suppress(_Stale):
                return await self._send(request, _MAX_IDLE, on_send)
        return await self._send(request, 0 if repeatable else _MAX_IDLE_FOR_WRITES, on_send)

    async def fetch(self, request: HttpRequest) -> HttpResponse:
        sent = asyncio.Event()
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT):
                with contextlib.closing(await self.send(request, repeatable=False, on_send=sent.set)) as response:
                    return await read_whole(response)
        except OSError as error:
            if sent.is_set():
                raise
            raise ConnectionRefusedError from error

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _send(self, request: HttpRequest, max_idle: float, on_send: Callable[[], None]) -> SiteResponse:
        with contextlib.ExitStack() as on_failure:
            if request.headers.get("upgrade"):
                connection, end_turn = await self._dial(request.origin, http2=False), _nothing
                on_failure.callback(connection.link.close)
            else:
                connection, end_turn = await self._take(request.origin, max_idle)
                on_failure.callback(end_turn)
            reused = connection.idle_since is not None
            on_send()
            response = connection.start(request, connection.link.close if end_turn is _nothing else end_turn)
            on_failure.callback(response.close)
            await response.send_body(request.body)
            try:
                await response.wait_for_head()
            except ConnectionResetError:
                if reused:
                    raise _Stale from None
                raise
            on_failure.pop_all()
            return response

    async def _take(self, origin: Origin, max_idle: float) -> tuple[SiteConnection, Callable[[], None]]:
        """A connection with room for a request, and what to call when the exchange is over."""
        pool = self._pools[origin]
        if origin.scheme == "https" and not pool.is_http1:
            # One at a time: if the site speaks HTTP/2, that connection serves all who wait here.
            async with pool.dialling:
                if not pool.is_http1:
                    connection = await self._multiplexed(pool, origin, max_idle)
                    pool.is_http1 = not connection.http2
                    return connection, lambda: None
        await pool.turns.acquire()
        end_turn = _once_within(_SLOW, pool.turns.release)
        try:
            return pool.find(max_idle) or await self._dial(origin, http2=False, into=pool), end_turn
        except BaseException:
            end_turn()
            raise

    async def _multiplexed(self, pool: _Pool, origin: Origin, max_idle: float) -> SiteConnection:
        if (connection := pool.find(max_idle)) is None and pool.connections and not pool.connections[-1].has_room:
            # Streams come free soon, unless all of them are long-lived.
            busy = pool.connections[-1]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(busy.link.until(lambda: busy.has_room), _SLOW)
            connection = pool.find(max_idle)
        return connection or await self._dial(origin, http2=True, into=pool)

    async def _dial(self, origin: Origin, *, http2: bool, into: _Pool | None = None) -> SiteConnection:
        connection = SiteConnection(*await self._dialer.connect(origin, http2=http2))
        self._tasks.add(connection.task)
        connection.task.add_done_callback(self._tasks.discard)
        if into:
            into.connections.append(connection)
        return connection


class _Stale(ConnectionResetError):
    """A kept-alive connection ended with no answer."""


def _nothing() -> None:
    pass


def _once_within(seconds: float, action: Callable[[], None]) -> Callable[[], None]:
    def once() -> None:
        if not timer.cancelled():
            timer.cancel()
            action()

    timer = asyncio.get_running_loop().call_later(seconds, once)
    return once
