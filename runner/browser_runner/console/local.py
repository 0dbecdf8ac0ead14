"""The console without a service: on a loopback port of the process that has the run, for as long as that lasts."""

import asyncio
import html
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import uvicorn
from fastapi import FastAPI

from browser_runner.console.api import add_console
from browser_runner.console.backend import MAX_SIGN_INS
from browser_runner.console.passes import Invitation, Passes
from browser_runner.errors import RunnerError
from browser_runner.run.cdp import Channel
from browser_runner.run.own_ports import announce
from browser_runner.run.run import Run
from browser_runner.run.sign_in import SignIn, SignInRequest, keep_in_vault, plan_sign_in
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.run.view.messages import MAX_MESSAGE
from browser_runner.sessions.browsers import has_screen
from browser_runner.store.database import Store
from browser_runner.web.guard import add_guard
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import Role, find_token

_TIME_TO_LOOK = 20.0


class LocalConsole:
    """Serves the console while it is entered. `spec` has the options that a sign-in from this console inherits."""

    def __init__(self, store: Store, spec: RunSpec, port: int = 0) -> None:
        self.store = store
        # A new key each time: whatever listens on this port next may find a pass in the browser.
        self.passes = Passes(os.urandom(32), find_token(store, Role.APPROVER))
        self.port = port
        self._spec = spec
        self._runs: dict[str, Run] = {}
        self._sign_ins: set[asyncio.Task[None]] = set()
        self._viewers = 0
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            sock = self._stack.enter_context(socket.create_server(("127.0.0.1", self.port)))
        except OSError as error:
            raise RunnerError(
                f"The live view cannot listen on port {self.port}: {os.strerror(error.errno or 0)}."
            ) from None
        self.port = sock.getsockname()[1]
        self._stack.enter_context(announce(self.store.settings.home, self.port))
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        add_console(app, self)
        add_guard(app, ())
        quiet = {"log_config": None, "log_level": "critical", "access_log": False, "server_header": False}
        options = uvicorn.Config(app, lifespan="off", ws_max_size=MAX_MESSAGE, timeout_graceful_shutdown=1, **quiet)  # type: ignore[arg-type]
        self._server = _Server(options)
        self._serving = asyncio.create_task(self._server.serve([sock]))
        return self

    async def __aexit__(self, *error: object) -> None:
        async with self._stack:
            for sign_in in self._sign_ins:
                sign_in.cancel()
            self._server.should_exit = True
            await asyncio.wait([self._serving, *self._sign_ins])

    def add(self, run: Run) -> None:
        self._runs = {run_id: other for run_id, other in self._runs.items() if not other.view.ended} | {run.id: run}

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/console/"

    @contextmanager
    def link(self, run_id: str, *, only_this_run: bool) -> Iterator[str]:
        """A link that unlocks the console once, within the block. Agents read logs: print only `only_this_run` ones."""
        ticket = self.passes.new_ticket(Invitation(run_id, only_this_run))
        try:
            # A browser does not send what follows the #. It is short enough for one line of a question.
            yield f"{self.url}#{ticket}"
        finally:
            self.passes.spend_ticket(ticket)

    @contextmanager
    def opened_link(self, run_id: str, *, only_this_run: bool) -> Iterator[str]:
        """A `link`, which is also opened if there is a screen and nobody is watching yet."""
        with (
            self.link(run_id, only_this_run=only_this_run) as link,
            _opened_in_browser(link) if has_screen() and not self._viewers else nullcontext(),
        ):
            yield link

    async def wait_for_viewer(self) -> None:
        """Wait a while for the live view to open, so that a short job is not over before it is seen."""
        deadline = asyncio.get_running_loop().time() + (_TIME_TO_LOOK if has_screen() else 0)
        while not self._viewers and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.05)

    def viewable(self) -> list[str]:
        return [run.id for run in self._runs.values() if not run.view.ended]

    async def attend(self, run_id: str, channel: Channel, by: str) -> None:
        self._viewers += 1
        try:
            await self._runs[run_id].view.attend(channel, by)
        finally:
            self._viewers -= 1

    async def start_sign_in(self, wanted: SignInRequest) -> str:
        if len(self._sign_ins) >= MAX_SIGN_INS:
            raise Refusal(429, f"{MAX_SIGN_INS} sign-ins are open. Finish or stop one.")
        plan = plan_sign_in(wanted, self._spec, self.store)
        plan = replace(plan, spec=replace(plan.spec, image=self._spec.image))
        started: asyncio.Future[Run] = asyncio.get_running_loop().create_future()

        async def attend() -> None:
            async with start_run(plan, self.store) as run:
                self.add(run)
                started.set_result(run)
                await SignIn(wanted, keep_in_vault(wanted, self.store)).attend(run)

        self._sign_ins.add(task := asyncio.create_task(attend()))
        task.add_done_callback(self._sign_ins.discard)
        either: list[asyncio.Future[Any]] = [started, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            task.result()
        return started.result().id


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the run."""
        yield


@contextmanager
def _opened_in_browser(link: str) -> Iterator[None]:
    """Open a link through a private file: other accounts can read a command line, and could use it first."""
    with tempfile.NamedTemporaryFile("w", prefix="runner-view-", suffix=".html") as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}">')
        file.flush()
        threading.Thread(target=_open_quietly, args=[Path(file.name).as_uri()], daemon=True).start()
        yield


def _open_quietly(url: str) -> None:
    """Open a URL from a separate process, since a browser would write into a job's or an MCP server's stdout."""
    nowhere = subprocess.DEVNULL
    command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
    subprocess.run(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True, check=False)
