"""A client of the service, on the standard library alone: its start-up is most of what a short run takes."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from browser_runner.errors import InputError, RunnerError

EVENTS = "application/x-ndjson"
EXECUTABLE = "application/x-executable"

_CONNECT_TIME = 10.0
# Longer than a request may wait in the queue. Once a run has started, the service pings.
_SILENCE = 360.0
_LONGEST_EVENT = 128 * 1024 * 1024
_CHUNK = 256 * 1024


def quote_name(name: str) -> str:
    """A form cannot have a quotation mark in a filename. Browsers and curl write it as %22."""
    return re.sub(r'"|%(?=2[25])', lambda mark: quote(mark[0]), name)


def unquote_name(name: str) -> str:
    return re.sub("%2[25]", lambda mark: chr(int(mark[0][1:], 16)), name)


class Client:
    """It carries out one run. `stop`, `fetch` and `delete_files` are about that run, once it has started."""

    def __init__(self, url: str, token: str) -> None:
        try:
            self._url = urlsplit(url.strip())
            is_sound = self._url.hostname and self._url.port != 0 and self._url.path in ("", "/")
        except ValueError:
            is_sound = False
        if not is_sound or self._url.scheme not in ("http", "https") or re.search(r"[@?\s]", url.strip()):
            raise InputError("--server: give the service's URL, with no path, such as http://127.0.0.1:8420.")
        self._token = token
        self._run_id = self._key = ""
        self._connection: HTTPConnection | None = None

    def run(self, request: Mapping[str, object], inputs: Sequence[tuple[Path, str]]) -> Iterator[dict[str, Any]]:
        """Start a run, and yield its events up to the last."""
        data = json.dumps(request).encode()
        boundary = os.urandom(16).hex()
        kind = f"multipart/form-data; boundary={boundary}" if inputs else "application/json"
        body = _form(boundary, data, inputs) if inputs else data
        with self._explained(), self._ask("POST", "/v1/runs", body, {"Accept": EVENTS, "Content-Type": kind}) as reply:
            while line := reply.readline(_LONGEST_EVENT):
                event = json.loads(line)
                if event["type"] == "started":
                    self._run_id, self._key = event["run_id"], event["key"]
                elif event["type"] == "end":
                    self._connection = None
                    yield event
                    return
                yield event
            raise ConnectionResetError("it closed the connection before the run's end")

    def stop(self) -> None:
        """Uses a connection of its own, and does not wait: the run's events tell how it ended."""
        with self._explained():
            connection = self._connect()
            connection.request("POST", self._path("stop"), headers=self._authorization)

    @contextmanager
    def fetch(self, name: str) -> Iterator[tuple[Iterator[bytes], bool]]:
        """A file's content, and whether it is marked executable."""
        with self._explained():
            reply = self._ask("GET", self._path(f"files/{name}"))
        with reply:
            yield self._content(reply), reply.getheader("content-type") == EXECUTABLE

    def delete_files(self) -> None:
        with self._explained():
            self._ask("DELETE", self._path("files")).close()

    def _path(self, part: str) -> str:
        return f"{quote(f'/v1/runs/{self._run_id}/{part}')}?key={quote(self._key)}"

    def _content(self, reply: HTTPResponse) -> Iterator[bytes]:
        with self._explained():
            while data := reply.read(_CHUNK):
                yield data
            if reply.length:
                raise ConnectionResetError("it closed the connection in the middle of a file")

    @property
    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}

    def _connect(self) -> HTTPConnection:
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        connection = kind(self._url.netloc, timeout=_CONNECT_TIME)
        connection.connect()
        connection.sock.settimeout(_SILENCE)
        return connection

    def _ask(
        self, method: str, path: str, body: Iterable[bytes] | bytes | None = None, headers: Mapping[str, str] = {}
    ) -> HTTPResponse:
        """No redirect is followed, so the token goes to no other place."""
        self._connection = connection = self._connection or self._connect()
        with suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come before the body has gone.
            connection.request(method, path, body, {**headers, **self._authorization})
        reply = connection.getresponse()
        if reply.status < 300:
            return reply
        try:
            problem = json.loads(reply.read(_CHUNK))
            error = RunnerError(problem.get("cli_error") or problem["error"])
            error.exit_code = int(problem["exit_code"])
        except (ValueError, KeyError, TypeError):
            raise HTTPException(f"it answered {reply.status}, and not as a runner's service does") from None
        raise error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException, ValueError, KeyError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, json.JSONDecodeError | KeyError) or type(error).__name__ == "IncompleteRead":
                cause = "its answer broke off, or is not that of a runner's service"
            raise RunnerError(f"The service at {self._url.geturl()} failed: {cause}. Check `runner serve`.") from None


def _form(boundary: str, request: bytes, inputs: Sequence[tuple[Path, str]]) -> Iterator[bytes]:
    head = f"--{boundary}\r\nContent-Disposition: form-data; name="
    yield f'{head}"run"\r\n\r\n'.encode() + request
    for path, name in inputs:
        try:
            with path.open("rb") as file:
                kind = EXECUTABLE if path.stat().st_mode & 0o111 else "application/octet-stream"
                yield f'\r\n{head}"in"; filename="{quote_name(name)}"\r\nContent-Type: {kind}\r\n\r\n'.encode()
                while data := file.read(_CHUNK):
                    yield data
        except OSError as error:
            raise InputError(f"--in {path}: {error.strerror}.") from None
    yield f"\r\n--{boundary}--\r\n".encode()
