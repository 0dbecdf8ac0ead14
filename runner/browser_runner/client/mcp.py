"""A browser of the service, by its MCP endpoint."""

import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlencode

from browser_runner.client.connection import Connection, error_of
from browser_runner.client.run import narrowing, sign_in_advice
from browser_runner.client.server import Server
from browser_runner.errors import RunnerError, SignInNeeded
from browser_runner.run.spec import RunSpec
from browser_runner.sandbox.output import terminal_writer
from browser_runner.settings import load_settings
from browser_runner.terminal import say

type Message = dict[str, Any]

_SESSION = "mcp-session-id"
_VERSION = "mcp-protocol-version"
# Since protocol 2026-07-28 there is no handshake, and each request names its version.
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_ENVELOPE = {_VERSION_KEY: "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class RemoteBrowser:
    """The service starts the browser at the first request, and again if it has let it go. Threads may share it.

    Whoever gives the same `name` and the same options has the same browser.
    """

    def __init__(self, server: Server, spec: RunSpec, name: str | None = None) -> None:
        """Raises InputError for an option that a client cannot give."""
        self.server = server
        self.name = name or os.urandom(16).hex()
        query = narrowing(server, spec, load_settings()) | {"browser": self.name}
        self._path = f"/mcp?{urlencode(query, doseq=True, errors='replace')}"
        self._handshake: Message | None = None
        self._session: dict[str, str] = {}
        self._renewing = threading.Lock()

    @property
    def has_session(self) -> bool:
        return bool(self._session)

    def call(self, tool: str, arguments: Mapping[str, Any]) -> Message:
        """Call a tool, and return its result, with `content` and `isError`."""
        params = {"name": tool, "arguments": arguments, "_meta": _ENVELOPE}
        with closing(Connection(self.server)) as connection:
            for reply in self.send({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, connection):
                if "result" in reply:
                    return dict(reply["result"])
                if "error" in reply:
                    raise RunnerError(reply["error"]["message"])
        raise RunnerError("The service's browser ended before it answered.")

    def send(self, message: Message, connection: Connection, *, may_renew: bool = True) -> Iterator[Message]:
        """Send a JSON-RPC message, and yield those that come back for it."""
        if is_handshake := message.get("method") == "initialize":
            self._handshake = message
        session = {} if is_handshake else self._session
        connection.send("POST", self._path, json.dumps(message).encode(), _headers(message, session))
        reply = connection.response()
        if reply.status == 404 and session and may_renew:
            # The service let an idle browser go, or was restarted. The message has reached no browser.
            connection.close()
            self._renew(session)
            yield from self.send(message, connection, may_renew=False)
            return
        if reply.getheader("content-type", "").startswith("text/event-stream"):
            replies = (json.loads(line[5:]) for line in connection.lines(reply) if line.startswith(b"data: {"))
        else:
            replies = (connection.json(reply) for _ in range(reply.status != 202))
        for each in replies:
            if "jsonrpc" not in each:
                error = error_of(each)
                raise (
                    SignInNeeded(f"{error}\n{sign_in_advice(self.server)}")
                    if isinstance(error, SignInNeeded)
                    else error
                )
            if is_handshake and "result" in each:
                self._session = {_SESSION: reply.getheader(_SESSION, ""), _VERSION: each["result"]["protocolVersion"]}
            yield each

    def close(self) -> None:
        """End the browser's run. If the service cannot be told, it does so itself once the browser is idle."""
        with suppress(RunnerError), closing(Connection(self.server)) as connection:
            connection.request("DELETE", self._path)

    def _renew(self, ended: Mapping[str, str]) -> None:
        with self._renewing:
            if self._session is ended and self._handshake:
                for message in (self._handshake, {"jsonrpc": "2.0", "method": "notifications/initialized"}):
                    with closing(Connection(self.server)) as connection:
                        list(self.send(message, connection, may_renew=False))


def _headers(message: Message, session: Mapping[str, str]) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    match message:
        case {"method": str(method), "params": {"_meta": dict(meta)} as params} if _VERSION_KEY in meta:
            routing = {_VERSION: meta[_VERSION_KEY], "mcp-method": method, "mcp-name": params.get("name")}
            # The service refuses a request that lacks one of these, which is right for one with an odd name.
            return headers | {name: text for name, text in routing.items() if isinstance(text, str) and _is_plain(text)}
    return headers | dict(session)


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


class StdioBridge:
    """Passes an MCP client's messages from stdin to a browser of the service, and the answers to stdout."""

    def __init__(self, browser: RemoteBrowser) -> None:
        self._browser = browser
        self._calls: dict[str, Connection] = {}
        self._writing = threading.Lock()
        self._stdout = terminal_writer(sys.stdout.buffer)

    def serve(self) -> None:
        """Returns when the client closes stdin."""
        with closing(self._browser), open(0, "rb", closefd=False) as lines:
            for line in filter(bytes.strip, lines):
                try:
                    message = dict(json.loads(line))
                except (ValueError, TypeError, RecursionError):
                    self._fail(None, "A message is one JSON object on a line.", code=-32700)
                    continue
                self._accept(message)

    def _accept(self, message: Message) -> None:
        connection = Connection(self._browser.server)
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                # Since 2026-07-28, a request over HTTP is cancelled by closing its connection.
                if cancelled := self._calls.pop(json.dumps(request_id), None):
                    cancelled.abort()
            case {"method": method, "id": request_id}:
                self._calls[json.dumps(request_id)] = connection
                if method == "tools/call":  # It may wait for a person. Every other message keeps its order.
                    threading.Thread(target=self._pass_on, args=(message, connection), daemon=True).start()
                    return
        if "id" in message or self._browser.has_session:
            self._pass_on(message, connection)

    def _pass_on(self, message: Message, connection: Connection) -> None:
        key = json.dumps(message.get("id"))
        problem = "The service's browser ended before it answered. Look at the page before you repeat an action."
        try:
            with closing(connection):
                for reply in self._browser.send(message, connection):
                    if "method" in reply:
                        self._write(reply)
                    elif self._calls.pop(key, None):
                        self._write(reply | {"id": message["id"]})
        except RunnerError as error:
            problem = str(error)
        if "method" in message and self._calls.pop(key, None) is not None:
            say(f"runner: {problem}")
            self._fail(message["id"], problem)

    def _fail(self, request_id: object, problem: str, code: int = -32603) -> None:
        self._write({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": problem}})

    def _write(self, message: Message) -> None:
        with self._writing:
            self._stdout(f"{json.dumps(message)}\n".encode())
