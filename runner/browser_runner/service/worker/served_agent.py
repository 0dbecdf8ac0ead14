"""An MCP client's browser in a worker. The service passes on the client's HTTP requests, and the SDK answers them."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.types import Message as AsgiMessage

from browser_runner.client.connection import EVENTS
from browser_runner.errors import RunnerError, SignInNeeded
from browser_runner.mcp.browser import AgentBrowser
from browser_runner.mcp.options import McpOptions
from browser_runner.mcp.reply import Outcome
from browser_runner.mcp.server import make_server
from browser_runner.mcp.shell import answer_command
from browser_runner.mcp.tools import SHELL_ONLY, VISION
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Plan
from browser_runner.run.result import Result
from browser_runner.run.run import Run
from browser_runner.run.spec import RunSpec
from browser_runner.service.commands import RunCommand
from browser_runner.service.disk import served_outputs
from browser_runner.service.wire import MCP_REQUESTS, error_message, result_message
from browser_runner.service.worker.idle import IdleTracker
from browser_runner.service.worker.served_run import ServedRun, approval_clients, for_client
from browser_runner.store.database import Store
from browser_runner.web.messages import Strict
from browser_runner.web.refusals import invalid
from browser_runner_guest.protocol.messages import Message, encode
from browser_runner_guest.protocol.pipe import Stream
from browser_runner_proxy.transport.streams import first_of

MAX_SESSIONS = 16
# The browser closes itself when it is idle. Its client keeps its place at least this long after its last request.
_LEAST_PATIENCE = 60.0
_FOR_THE_OPERATOR = (
    "This browser belongs to a service. Only its operator can answer, sign in or change the policy: in the service's "
    "console, or with those commands under its account (`sudo runner ...` where it is installed)."
)


class _CallBody(Strict):
    tool: str
    arguments: dict[str, Any]


class _ServedBrowser(AgentBrowser):
    """Its notes are for a client: they name the client's folder, and say who can act on their advice."""

    folders: tuple[str, str]

    def with_notes(self, name: str, outcome: Outcome) -> Outcome:
        outcome = super().with_notes(name, outcome)
        notes = [note.replace(*self.folders) for note in outcome.notes]
        has_advice = any(mark in note for note in notes for mark in ("`runner ", "--allow", "--write", "--read", "[["))
        return replace(outcome, notes=(*notes, *[_FOR_THE_OPERATOR] * has_advice))


class ServedAgent:
    """The first sandbox is the warm one. After `browser_close` or a fault, the next is started here, as a new run."""

    def __init__(
        self,
        command: RunCommand,
        spec: RunSpec,
        get_plan: Callable[[], Plan],
        stream: Stream,
        store: Store,
        pending: PendingSandbox,
    ) -> None:
        """`spec` has the operator's options. `get_plan` raises SignInNeeded while there is no login."""
        wanted = command.browser
        assert wanted
        self._command, self._stream, self._first_id = command, stream, pending.run_id
        try:
            options, timeout = McpOptions.of(get_plan(), confirm=wanted.confirm), get_plan().timeout
        except SignInNeeded:
            spec = replace(spec, approvals=command.request.approvals or spec.approvals)
            options = McpOptions.before_sign_in(spec, store.settings, confirm=wanted.confirm)
            timeout = spec.timeout or store.settings.timeout
        tools = (*options.tools, *(SHELL_ONLY if wanted.shell else ()), *(VISION if wanted.vision else ()))
        viewport = (wanted.viewport[0], wanted.viewport[1]) if wanted.viewport else None
        self._requests = IdleTracker(MCP_REQUESTS, max(timeout, _LEAST_PATIENCE))
        self._current: ServedRun | None = None
        self._has_told_start = False
        self._serving = asyncio.Event()
        self._waking: asyncio.Task[None] | None = None
        self._browser = _ServedBrowser(
            get_plan,
            store,
            pending,
            replace(options, tools=tools, viewport=viewport),
            clients=approval_clients(stream),
            on_start=self._started,
            on_end=self._ended,
        )
        self._browser.folders = (str(served_outputs(store, pending.run_id)), wanted.out)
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
        elif request["op"] == "call":
            await self._answer_command(request, stream)
        elif self._current:
            await self._current.answer(request, stream)
        stream.close()

    async def _answer_command(self, request: Message, stream: Stream) -> None:
        """The reply has the form of `_answer_http`'s. A call whose client leaves is cancelled."""

        async def answer() -> None:
            found = await answer_command(self._browser, call.tool, call.arguments)
            stream.write(f"{json.dumps({'type': 'end', 'answer': found})}\n".encode())
            await stream.drain()

        await self._serving.wait()
        try:
            call = _CallBody.model_validate_json(request["body"].encode("latin-1"))
            with self._requests.visit():
                stream.write(encode({"status": 200, "headers": {"content-type": EVENTS}}))
                await first_of(answer(), stream.wait_closing())
        except ValidationError as error:
            stream.write(encode(error_message(invalid(error.errors()))))
        except RunnerError as error:
            stream.write(encode(error_message(error)))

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
        self._has_told_start = True
        self._waking = asyncio.create_task(wake(self._current))

    async def _ended(self, result: Result) -> Result:
        if self._current and self._waking:
            self._waking.cancel()
            self._waking = None
            self._current.tell_end(result)
            await self.finish_telling()  # Before the next run tells of its start.
        elif result.outcome == SignInNeeded.outcome:
            if not self._has_told_start:  # The service knows a browser by its first run.
                self._has_told_start = True
                self._stream.write(encode({"type": "started", "run_id": self._first_id}))
                self._stream.write(encode({"type": "end", **result_message(replace(result, run_id=self._first_id))}))
        elif not self._has_told_start:
            self._stream.write(encode({"type": "end", "problem": result.problem}))
            self.leave()
        return for_client(result)
