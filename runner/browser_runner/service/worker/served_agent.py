"""An MCP client's browser in a worker. The service passes on the client's HTTP requests, and the SDK answers them."""

import asyncio
from contextlib import suppress
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message as AsgiMessage

from browser_runner.errors import RunnerError
from browser_runner.mcp.browser import AgentBrowser
from browser_runner.mcp.options import McpOptions
from browser_runner.mcp.server import make_server
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Plan
from browser_runner.run.result import Result
from browser_runner.run.run import Run
from browser_runner.service.commands import RunCommand
from browser_runner.service.wire import MCP_REQUESTS, error_message
from browser_runner.service.worker.idle import IdleTracker
from browser_runner.service.worker.served_run import ServedRun, approval_clients, for_client
from browser_runner.store.database import Store
from browser_runner_guest.protocol.messages import Message, encode
from browser_runner_guest.protocol.pipe import Stream

MAX_SESSIONS = 16
# The browser closes itself when it is idle. Its client keeps its place at least this long after its last request.
_LEAST_PATIENCE = 60.0


class ServedAgent:
    """The first sandbox is the warm one. After `browser_close` or a fault, the next is started here, as a new run."""

    def __init__(self, command: RunCommand, plan: Plan, stream: Stream, store: Store, pending: PendingSandbox) -> None:
        self._command, self._stream = command, stream
        self._requests = IdleTracker(MCP_REQUESTS, max(plan.timeout, _LEAST_PATIENCE))
        self._current: ServedRun | None = None
        self._serving = asyncio.Event()
        self._waking: asyncio.Task[None] | None = None
        self._browser = AgentBrowser(
            lambda: plan,
            store,
            pending,
            McpOptions.of(plan),
            clients=approval_clients(stream),
            on_start=self._started,
            on_end=self._ended,
        )
        self._manager = StreamableHTTPSessionManager(make_server(self._browser), max_sessions=MAX_SESSIONS)

    async def serve(self) -> None:
        async with self._browser, self._manager.run():
            self._serving.set()
            await self._requests.until_idle()

    def leave(self) -> None:
        self._requests.dismiss()

    async def finish_telling(self) -> None:
        if self._current:
            await self._current.finish_telling()

    async def answer(self, request: Message, stream: Stream) -> None:
        if request["op"] == "leave":
            self.leave()
        elif request["op"] == "mcp":
            await self._answer_http(request, stream)
        elif self._current:
            await self._current.answer(request, stream)
        stream.close()

    async def _answer_http(self, request: Message, stream: Stream) -> None:
        """The reply is a message with the status and the headers, then the body's bytes."""
        unread: list[AsgiMessage] = [{"type": "http.request", "body": request["body"].encode("latin-1")}]

        async def receive() -> AsgiMessage:
            if unread:
                return unread.pop()
            await stream.wait_closing()
            return {"type": "http.disconnect"}

        async def send(message: AsgiMessage) -> None:
            if message["type"] == "http.response.start":
                headers = {name.decode(): value.decode("latin-1") for name, value in message.get("headers", ())}
                stream.write(encode({"status": message["status"], "headers": headers}))
            else:
                stream.write(message.get("body", b""))
                with suppress(ConnectionError):
                    await stream.drain()

        headers = [(name.encode(), value.encode("latin-1")) for name, value in request["headers"]]
        scope: dict[str, Any] = {"type": "http", "method": request["method"], "path": "/mcp", "headers": headers}
        await self._serving.wait()
        try:
            with self._requests.visit():
                await self._manager.handle_request(scope | {"query_string": b""}, receive, send)
        except RunnerError as error:
            stream.write(encode(error_message(error)))

    def _started(self, run: Run) -> None:
        async def wake(served: ServedRun) -> None:
            await self._browser.ready()
            served.working.set()

        self._current = ServedRun(self._command, self._stream)
        self._current.tell_start(run)
        self._waking = asyncio.create_task(wake(self._current))

    async def _ended(self, result: Result) -> Result:
        if self._current and self._waking:
            self._waking.cancel()
            self._waking = None
            self._current.tell_end(result)
            await self.finish_telling()  # Before the next run tells of its start.
        elif self._current is None:
            self._stream.write(encode({"type": "end", "problem": result.problem}))
            self.leave()
        return for_client(result)
