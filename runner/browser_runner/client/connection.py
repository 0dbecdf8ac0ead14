"""HTTP to the service."""

import json
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any
from urllib.parse import quote, urlsplit

from browser_runner.client.server import Server
from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.settings import load_store_settings
from browser_runner.store.folders import create_key_file
from browser_runner.web.tokens import Role

EVENTS = "application/x-ndjson"
EXECUTABLE = "application/x-executable"
CLIENT_HEADER = "runner-client"
CHUNK = 256 * 1024

_CONNECT_TIME = 10.0
# Longer than a request may wait in the queue. Once an answer has started, the service pings.
_SILENCE = 360.0
_LONGEST_LINE = 128 * 1024 * 1024
_ERRORS = {kind.exit_code: kind for kind in (InputError, SignInNeeded)}


def error_of(message: Mapping[str, Any]) -> RunnerError:
    """The exception for the service's `{"error": ..., "exit_code": ...}`."""
    return _ERRORS.get(message["exit_code"], RunnerError)(message.get("cli_error") or message["error"])


def quote_name(name: str) -> str:
    """A form cannot have a quotation mark in a filename. Browsers and curl write it as %22."""
    return re.sub(r'"|%(?=2[25])', lambda mark: quote(mark[0]), name)


def unquote_name(name: str) -> str:
    return re.sub("%2[25]", lambda mark: chr(int(mark[0][1:], 16)), name)


def client_key() -> str | None:
    """A random key in this account's state folder, by which the service knows the runs that it has started.

    Clients share their token, so that cannot tell them apart. None if the folder cannot be written.
    """
    path = load_store_settings().home / "client-key"
    with suppress(OSError, RunnerError):
        if not path.exists():
            create_key_file(path, os.urandom(16).hex())  # Of two commands that start at once, the second fails here.
    with suppress(OSError):
        return path.read_bytes().strip().hex()
    return None


class ServiceConnection:
    """One connection, for one request at a time. It sends the token of the first of `roles` that has one."""

    def __init__(self, server: Server, roles: Iterable[Role] = (Role.CLIENT,), token: str | None = None) -> None:
        self.server = server
        self._headers = {"Authorization": f"Bearer {token or server.token(*roles)}"}
        if key := client_key():
            self._headers[CLIENT_HEADER] = key
        url = urlsplit(server.url)
        self._http = (HTTPSConnection if url.scheme == "https" else HTTPConnection)(url.netloc, timeout=_CONNECT_TIME)
        self._socket: socket.socket | None = None
        self._is_aborted = False

    def send(
        self, method: str, path: str, body: Iterable[bytes] | bytes | None = None, headers: Mapping[str, str] = {}
    ) -> None:
        """Send a request, and do not wait for its answer."""
        with self._explained():
            if not self._http.sock:
                self._http.connect()
            self._socket = connected = self._http.sock
            connected.settimeout(_SILENCE)
            if self._is_aborted:
                raise ConnectionAbortedError
            with suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come before the body has gone.
                self._http.request(method, path, body, {**headers, **self._headers})

    def response(self) -> HTTPResponse:
        """The answer, whatever its status. No redirect is followed, so the token goes to no other place."""
        with self._explained():
            return self._http.getresponse()

    def request(
        self, method: str, path: str, body: Iterable[bytes] | bytes | None = None, headers: Mapping[str, str] = {}
    ) -> HTTPResponse:
        """Send a request, and return its answer. A refusal is raised."""
        self.send(method, path, body, headers)
        if (reply := self.response()).status < 300:
            return reply
        with self._explained():
            try:
                raise error_of(json.loads(reply.read(CHUNK)))
            except (ValueError, KeyError, TypeError):
                raise HTTPException(f"it answered {reply.status}, and not as a runner's service does") from None

    def role(self) -> Role:
        """What the service takes this connection's token for."""
        with self._explained():
            return Role(self.json(self.request("GET", "/v1/role")))

    def json(self, reply: HTTPResponse) -> Any:
        with self._explained(), reply:
            return json.load(reply)

    def lines(self, reply: HTTPResponse) -> Iterator[bytes]:
        with self._explained(), reply:
            while line := reply.readline(_LONGEST_LINE):
                yield line

    def events(self, reply: HTTPResponse) -> Iterator[dict[str, Any]]:
        """The events of a run or a command, up to and with its `end`."""
        with self._explained():
            for event in map(json.loads, self.lines(reply)):
                is_last = event["type"] == "end"
                yield event
                if is_last:
                    return
            raise ConnectionResetError("it closed the connection before the end")

    def content(self, reply: HTTPResponse) -> Iterator[bytes]:
        with self._explained(), reply:
            while data := reply.read(CHUNK):
                yield data
            if reply.length:
                raise ConnectionResetError("it closed the connection in the middle of a file")

    def abort(self) -> None:
        """Break the connection off from another thread."""
        self._is_aborted = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException, ValueError, KeyError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, json.JSONDecodeError | KeyError | IncompleteRead):
                cause = "its answer broke off, or is not that of a runner's service"
            advice = "Check `runner serve`."
            if self.server.is_installed:
                advice = f"The operator can start it again with {self.server.operator_runs('service install')}."
            raise RunnerError(f"The service at {self.server.url} failed: {cause}. {advice}") from None
