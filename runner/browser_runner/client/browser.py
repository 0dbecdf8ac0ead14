"""An agent's browser on the service, for `runner mcp` and `runner browse`."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlencode

from browser_runner.client.connection import ServiceConnection
from browser_runner.client.run import Event, RemoteRun, refused_option
from browser_runner.client.server import Server
from browser_runner.errors import RunnerError
from browser_runner.run.spec import RunSpec
from browser_runner.settings import load_settings
from browser_runner.terminal import one_line, say
from browser_runner_proxy.interfaces import Problem

REOPENED = "The service had closed the browser, and its tabs are gone. This is a fresh one."
_TIME_TO_CLOSE = 20.0


class RemoteBrowser:
    """A browser that the service runs for this client.

    It is opened on first use, and again after the service has closed it. Threads may share it.

    A connection stays open for as long as the browser does, so the browser cannot outlive this process.
    """

    def __init__(self, server: Server, spec: RunSpec, options: Mapping[str, object]) -> None:
        """`options` are the fields of the service's BrowserOptions. Raises InputError for what a client cannot ask."""
        if spec.result:
            raise refused_option(server, "--result")
        self.server = server
        self._spec = spec
        options = {**options, "out": spec.out and spec.out.absolute()}
        query = urlencode({name: value for name, value in options.items() if value}, doseq=True, errors="replace")
        self._path = f"/v1/browsers?{query}"
        self._run = self._new_run()
        self._following: threading.Thread | None = None
        self._was_reopened = False
        self._lock = threading.Lock()

    def open(self) -> RemoteRun:
        """The browser's first run, whose id and key stand for the browser."""
        with self._lock:
            if not (self._following and self._following.is_alive()):
                self._was_reopened |= self._following is not None
                self._following = None
                self._run = self._new_run()
                events = self._run.events(self._path, keeps_files=self._spec.out is not None)
                next(events)
                self._following = threading.Thread(target=self._follow, args=[events], daemon=True)
                self._following.start()
            return self._run

    def wait_until_closed(self) -> None:
        """Wait for the last events, after the service has said that the browser is gone."""
        if following := self._following:
            following.join(_TIME_TO_CLOSE)

    def call(self, tool: str, arguments: Mapping[str, Any], connection: ServiceConnection) -> dict[str, Any]:
        """Call a tool, and return the reply that `runner browse` prints."""
        body = json.dumps({"tool": tool, "arguments": arguments}).encode()
        try:
            path = self.open().path("/call", "browsers")
            reply = connection.request("POST", path, body, {"Content-Type": "application/json"})
            *_, last = connection.events(reply)
        except RunnerError as error:
            return {"notes": str(error), "page": "", "images": [], "exit_code": error.exit_code}
        notes, has_lost_files = self.after_call()
        answer: dict[str, Any] = last["answer"]
        exit_code = answer["exit_code"] or int(has_lost_files)
        return answer | {"notes": "\n".join(filter(None, [*notes, answer["notes"]])), "exit_code": exit_code}

    def after_call(self) -> tuple[list[str], bool]:
        """Save the files that a call has brought out. Returns notes for the agent, and whether any file was lost."""
        with self._lock:
            notes, self._was_reopened = [REOPENED] if self._was_reopened else [], False
            problems = self._save_files()
        # A site chose the names, so the agent is shown none outside the fence.
        lost = sum(problem.outcome != "ok" for problem in problems)
        if lost:
            notes.append(f"Whatever follows, {lost} file(s) were NOT saved on this machine. Tell the user.")
        if renamed := len(problems) - lost:
            notes.append(f"{renamed} file(s) were saved with a number in the name, since the folder had that name.")
        return notes, lost > 0

    def close(self) -> None:
        """End the browser's run normally, and wait for its last events."""
        if not (self._following and self._following.is_alive()):
            return
        with suppress(RunnerError), closing(ServiceConnection(self.server)) as connection:
            connection.request("DELETE", self._run.path("", "browsers"))
            self.wait_until_closed()

    def _new_run(self) -> RemoteRun:
        return RemoteRun(self.server, self._spec, load_settings(), unattended=False)

    def _save_files(self) -> list[Problem]:
        problems = self._run.take_files(self._spec.out) if self._spec.out else []
        for problem in problems:
            say(f"runner: {one_line(problem.message)}")
        return problems

    def _follow(self, events: Iterator[Event]) -> None:
        """Say how each of the browser's runs ends, as a local one does, and save the last files."""
        try:
            for event in events:
                if event["type"] == "run_end":
                    for text in filter(None, (event["problem"] and f"runner: {event['problem']}", event["summary"])):
                        say(text)
            with self._lock:
                self._save_files()
        except RunnerError as error:
            say(f"runner: {error}")
