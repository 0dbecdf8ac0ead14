"""The gate's side towards the sandbox: an HTTP proxy that hands every request to the gate, and dials nothing."""

import asyncio
import contextlib
import re
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from mitmproxy.net.http import http1
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy.layers import tls
from OpenSSL import SSL

from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.sites import ip_literal
from browser_runner_proxy.transport.authority import Authority
from browser_runner_proxy.transport.interfaces import Malformed, RequestHandler
from browser_runner_proxy.transport.limits import MemoryBudget
from browser_runner_proxy.transport.link import new_context
from browser_runner_proxy.transport.messages import MAX_HEAD, head_size, head_too_large, locate, origin_of, read_request
from browser_runner_proxy.transport.request_body import MAX_ON_DISK, RequestBody
from browser_runner_proxy.transport.sandbox_connection import SandboxClient, SandboxConnection
from browser_runner_proxy.transport.sandbox_layers import SandboxHttp1, SandboxTls
from browser_runner_proxy.transport.streams import READ_SIZE, ByteStream

MAX_OPEN_REQUESTS = 2000
_GRACE_FOR_ANSWERS = 10.0
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Proxy:
    """Large uploads wait in `spool_folder`, which should be on a disk: /tmp is often small, and in memory."""

    def __init__(self, gate: RequestHandler, authority: Authority, spool_folder: Path | None = None) -> None:
        self._spool_folder = spool_folder
        self._gate = gate
        self._certificate = lru_cache(maxsize=256)(partial(_server_context, authority))
        self._streams: set[ByteStream] = set()
        self._clients: set[SandboxClient] = set()
        self._disk = MemoryBudget(MAX_ON_DISK)
        self._closed = self._has_overflowed = False
        gate.stopped.add_done_callback(lambda _: self._cut())

    async def serve(self, stream: ByteStream) -> None:
        """Serve one connection. Whatever goes wrong closes it."""
        self._streams.add(stream)
        try:
            if not self._closed:
                await self._serve(stream)
        except Exception as error:
            self._fail(error)
        finally:
            self._streams.discard(stream)
            stream.close()

    async def aclose(self) -> None:
        """Cut every connection. Unless the gate was stopped, an uninterrupted request gets a moment to be answered."""
        self._disconnect()
        tasks = [client.task for client in self._clients if client.task]
        if tasks and not self._gate.stopped.done():
            await asyncio.wait(tasks, timeout=_GRACE_FOR_ANSWERS)
        self._cut()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _disconnect(self) -> None:
        self._closed = True
        self._gate.close_questions()
        for client in list(self._clients):
            client.leave()
        for stream in list(self._streams):
            stream.close()

    def _cut(self) -> None:
        """End all that is under way: held requests, uploads, streams, WebSockets and tunnels."""
        self._disconnect()
        for client in self._clients:
            if client.task:
                client.task.cancel()

    def _fail(self, error: BaseException) -> None:
        # A ConnectionError here is the client's leaving: the gate turns a site's into an answer.
        if not isinstance(error, ConnectionError):
            self._gate.fail(error)

    async def _serve(self, stream: ByteStream) -> None:
        received, origin = b"", None
        try:
            while not (end := _END_OF_HEAD.search(received)):
                received += await self._more(stream, len(received))
            if received.startswith(b"CONNECT "):
                origin, received = await self._accept_connect(stream, received[: end.start()], received[end.end() :])
            if origin and self._gate.tunnels(origin):
                await self._tunnel(stream, origin, received)
            else:
                await self._serve_http(stream, origin, received)
        except Malformed as problem:
            problem.origin = origin
            self._gate.refuse_malformed(problem)

    async def _accept_connect(self, stream: ByteStream, head: bytes, received: bytes) -> tuple[Origin, bytes]:
        try:
            authority = http1.read_request_head(head.splitlines()[:1]).authority
        except ValueError:
            raise Malformed("the request names no valid host") from None
        # Accepted even for a site that is not allowed: a browser shows a refusal only if it comes inside TLS.
        stream.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        while len(received) < 3:
            received += await self._more(stream, len(received))
        return origin_of("https" if starts_like_tls_record(received) else "http", authority), received

    async def _tunnel(self, stream: ByteStream, origin: Origin, received: bytes) -> None:
        try:
            while (hello := tls.parse_client_hello(received)) is None:
                received += await self._more(stream, len(received))
        except ValueError:
            raise Malformed("the connection does not start with a valid TLS handshake") from None
        await self._gate.tunnel(origin, stream, received, names_agree=_agree(origin, hello.sni))

    async def _serve_http(self, stream: ByteStream, origin: Origin | None, received: bytes) -> None:
        context = new_context(strict=True)
        if origin and origin.scheme == "https":
            layer: SandboxTls | SandboxHttp1 = SandboxTls(context, partial(self._certificate, origin.host))
        else:
            layer = SandboxHttp1(context)
        connection = SandboxConnection(
            stream,
            layer,
            self._gate.throttle,
            lambda client: self._start(client, origin, context.client.sni),
            self._fail,
        )
        await connection.run(received)

    async def _more(self, stream: ByteStream, so_far: int) -> bytes:
        if so_far > 2 * MAX_HEAD:
            raise head_too_large()
        if not (data := await stream.read(READ_SIZE)):
            raise ConnectionAbortedError
        await self._gate.throttle.wait()
        return data

    def _start(self, client: SandboxClient, origin: Origin | None, tls_name: str | None) -> None:
        if self._closed or len(self._clients) >= MAX_OPEN_REQUESTS:
            client.abort()
            if not (self._closed or self._has_overflowed):
                # Once, since a flood must stay cheap. Any of those that follow may be a write, so no method is named.
                self._has_overflowed = True
                why = f"over {MAX_OPEN_REQUESTS:,} requests were open at once, and further ones were reset"
                self._gate.refuse_malformed(Malformed(why, Reason.TOO_LARGE, origin))
            return
        self._clients.add(client)
        # Started at once: a task that is cancelled before its first step would leave no trace of its request.
        answering = self._answer(client, origin, tls_name)
        client.task = asyncio.Task(answering, loop=asyncio.get_running_loop(), eager_start=True)
        client.task.add_done_callback(partial(self._end, client))

    def _end(self, client: SandboxClient, task: asyncio.Task[None]) -> None:
        self._clients.discard(client)
        client.abort()
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    async def _answer(self, client: SandboxClient, origin: Origin | None, tls_name: str | None) -> None:
        with contextlib.closing(RequestBody(self._gate.memory, self._disk, self._spool_folder)) as body:
            try:
                if origin and not _agree(origin, tls_name):
                    raise Malformed("the connection's target and its TLS name differ", Reason.HOST_MISMATCH)
                await _receive(client, body)
                await self._gate.throttle.wait()
                request = read_request(client.head, origin, has_body=bool(body.data))
            except Malformed as problem:
                locate(problem, client.head, origin)
                page = self._gate.refuse_malformed(problem)
                client.respond(page.status, page.headers)
                await client.send(page.body)
                client.finish()
            except (asyncio.CancelledError, ConnectionError):
                locate(
                    abandoned := Malformed("the page or the run ended before all of it had come"), client.head, origin
                )
                self._gate.note_abandoned(abandoned)
                raise
            else:
                await self._gate.handle(replace(request, body=body.data, large_body=body.spool), client)


async def _receive(client: SandboxClient, body: RequestBody) -> None:
    headers = client.head.headers
    length = headers.get("content-length", "")
    declared = int(length) if re.fullmatch(r"[0-9]{1,18}", length) else 0
    client.invite_body()
    await body.receive(client, head_size(client.head), declared=declared, is_compressed="content-encoding" in headers)


def _agree(origin: Origin, tls_name: str | None) -> bool:
    # Clients send no name for an address. Inside TLS that we open, the Host header is checked besides.
    if tls_name is None:
        return origin.scheme == "http" or ip_literal(origin.host) is not None
    return tls_name.lower().removesuffix(".") == origin.host


def _server_context(authority: Authority, host: str) -> SSL.Context:
    context = SSL.Context(SSL.TLS_SERVER_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.use_privatekey(authority.leaf_key)
    context.use_certificate(authority.issue(host))
    # Chromium looks for the key that it trusts among the certificates that it is sent.
    context.add_extra_chain_cert(authority.certificate)
    context.set_alpn_select_callback(_choose_protocol)
    return context


def _choose_protocol(_: SSL.Connection, offered: list[bytes]) -> Any:
    return next((name for name in (b"h2", b"http/1.1") if name in offered), SSL.NO_OVERLAPPING_PROTOCOLS)
