"""`runner mcp` as a client: it passes messages between stdio and the service's MCP over HTTP."""

import json
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from browser_runner.client.browser import RemoteBrowser
from browser_runner.client.connection import ServiceConnection, error_of
from browser_runner.client.run import RemoteRun
from browser_runner.errors import RunnerError
from browser_runner.sandbox.output import terminal_writer
from browser_runner.terminal import say

type Message = dict[str, Any]

_SESSION = "mcp-session-id"
_VERSION = "mcp-protocol-version"
# Since protocol 2026-07-28 there is no handshake, and each request names its version.
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
_PARSE_ERROR, _INTERNAL_ERROR = -32700, -32603
_NO_ANSWER = "The service's browser ended before it answered. Look at the page before you repeat an action."


class StdioBridge:
    """The MCP client keeps its session while the service's browsers come and go."""

    def __init__(self, browser: RemoteBrowser) -> None:
        self._browser = browser
        # The requests that await an answer, by their id as JSON.
        self._pending: dict[str, ServiceConnection] = {}
        self._handshake: Message | None = None
        self._session: dict[str, str] = {}
        self._session_run: RemoteRun | None = None
        self._renewing, self._writing = threading.Lock(), threading.Lock()
        self._stdout = terminal_writer(sys.stdout.buffer)

    def serve(self) -> None:
        """Returns when the client closes stdin."""
        with closing(self._browser), open(0, "rb", closefd=False) as lines:
            for line in filter(bytes.strip, lines):
                try:
                    message = dict(json.loads(line))
                except (ValueError, TypeError, RecursionError):
                    self._write(None, _error(_PARSE_ERROR, "A message is one JSON object on a line."))
                else:
                    self._accept(message)

    def _accept(self, message: Message) -> None:
        connection = ServiceConnection(self._browser.server)
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                # Since 2026-07-28, a request over HTTP is cancelled by closing its connection.
                if cancelled := self._pending.pop(json.dumps(request_id), None):
                    cancelled.abort()
            case {"method": method, "id": request_id}:
                self._pending[json.dumps(request_id)] = connection
                if method == "tools/call":  # It may wait for a person. Every other message keeps its order.
                    threading.Thread(target=self._pass_on, args=(message, connection), daemon=True).start()
                    return
        if message.get("method") == "ping":  # It must not keep an idle browser, or open one.
            self._answer(message, {"result": {}})
        elif "id" in message or self._session:
            self._pass_on(message, connection)

    def _pass_on(self, message: Message, connection: ServiceConnection) -> None:
        is_call, problem = message.get("method") == "tools/call", _NO_ANSWER
        try:
            with closing(connection):
                for reply in self._send(message, connection, self._ready_run(message)):
                    if "method" in reply:
                        self._write(reply.get("id"), reply)
                    elif is_call and "content" in reply.get("result", ()):
                        self._answer(message, {"result": _with_notes(reply["result"], *self._browser.after_call())})
                    else:
                        self._answer(message, reply)
        except RunnerError as error:
            problem = str(error)
        if json.dumps(message.get("id")) in self._pending:
            say(f"runner: {problem}")
            # A model is shown a tool's failure, and often not a protocol's.
            failure = {"result": _with_notes({"content": [], "resultType": "complete"}, [problem], True)}
            self._answer(message, failure if is_call else _error(_INTERNAL_ERROR, problem))

    def _ready_run(self, message: Message) -> RemoteRun:
        """Open the browser. A new one has not seen the client's handshake, so that is repeated."""
        with self._renewing:
            run = self._browser.open()
            if message.get("method") == "initialize":
                self._handshake, self._session = message, {}
            elif self._handshake and run is not self._session_run:
                self._session = {}
                for earlier in (self._handshake, _INITIALIZED):
                    with closing(ServiceConnection(self._browser.server)) as connection:
                        list(self._send(earlier, connection, run))
            self._session_run = run
            return run

    def _send(self, message: Message, connection: ServiceConnection, run: RemoteRun) -> Iterator[Message]:
        """Send a JSON-RPC message, and yield those that come back for it."""
        body = json.dumps(message).encode()
        connection.send("POST", run.path("/mcp", "browsers"), body, _headers(message, self._session))
        reply = connection.response()
        replies: Iterator[Message]
        if reply.getheader("content-type", "").startswith("text/event-stream"):
            replies = (json.loads(line[5:]) for line in connection.lines(reply) if line.startswith(b"data: {"))
        else:
            replies = iter([] if reply.status == 202 else [connection.json(reply)])
        for each in replies:
            if "jsonrpc" not in each:
                if reply.status == 410:
                    self._browser.wait_until_closed()
                raise error_of(each)
            if message.get("method") == "initialize" and "result" in each:
                self._session = {_SESSION: reply.getheader(_SESSION, ""), _VERSION: each["result"]["protocolVersion"]}
            yield each

    def _answer(self, request: Message, reply: Message) -> None:
        """A request gets one answer, and none once it is cancelled."""
        if "method" in request and self._pending.pop(json.dumps(request.get("id")), None) is not None:
            self._write(request["id"], reply)

    def _write(self, message_id: object, fields: Message) -> None:
        message = {"jsonrpc": "2.0", **fields} | ({} if "method" in fields else {"id": message_id})
        with self._writing:
            self._stdout(f"{json.dumps(message)}\n".encode())


def _error(code: int, text: str) -> Message:
    return {"error": {"code": code, "message": text}}


def _with_notes(result: Message, notes: list[str], has_failed: bool) -> Message:
    """Put notes before a tool's own, which begin its first text."""
    if not notes:
        return result
    first, *rest = result["content"] or [{"type": "text", "text": ""}]
    content = [first | {"text": "\n".join(filter(None, [*notes, first["text"]]))}, *rest]
    return result | {"content": content, "isError": has_failed or result.get("isError", False)}


def _headers(message: Message, session: Mapping[str, str]) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    match message:
        case {"method": str(method), "params": {"_meta": dict(meta)} as params} if _VERSION_KEY in meta:
            routing = {_VERSION: meta[_VERSION_KEY], "mcp-method": method, "mcp-name": params.get("name")}
            # The service refuses a request that lacks one of these, which is right for one with an odd name.
            return headers | {name: text for name, text in routing.items() if _is_plain(text)}
    return headers | dict(session)


def _is_plain(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isprintable()
