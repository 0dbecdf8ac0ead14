"""`runner browse open`, and the background process that it starts: the engine of `runner mcp` behind a Unix socket."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from browser_runner.cli import browse_client
from browser_runner.cli.browse_client import call_and_print, close_browser
from browser_runner.cli.mcp import AgentCommand, agent_options, serve_agent
from browser_runner.cli.routing import routed
from browser_runner.client.server import find_server
from browser_runner.errors import InputError

if TYPE_CHECKING:
    import asyncio

    from browser_runner.client.browser import RemoteBrowser
    from browser_runner.mcp.browser import AgentBrowser

type _Answer = Callable[[str, dict[str, Any]], Coroutine[Any, Any, dict[str, Any]]]

# Seconds. The sandbox goes after --timeout without a call. The process, with its options and counts, stays this long.
_LONGEST_IDLE = 12 * 3600
_LONGEST_REQUEST = 16 << 20
_WORDS = "browse.words"
_START = "from browser_runner.cli import main; main()"


class _OpenCommand(AgentCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_WORDS] = list(args)
        return super().parse_args(ctx, args)


@click.command("open", cls=_OpenCommand)
@click.argument("url", required=False)
@agent_options
@click.pass_context
def open_browser(ctx: click.Context, /, url: str | None, **options: Any) -> None:
    """Start a browser, with the options of `runner mcp`. With none, one that is open is kept."""
    name = ctx.obj
    if any(ctx.get_parameter_source(option) is ParameterSource.COMMANDLINE for option in options):
        close_browser(name)
    if not browse_client.is_open(name):
        _start(name, ctx.meta[_WORDS])
    ctx.exit(call_and_print(name, *(("browser_navigate", {"url": url}) if url else ("browser_snapshot", {}))))


def _start(name: str, words: list[str]) -> None:
    """The options go by stdin: other users can read a command line, and this one lasts."""
    log_path = browse_client.folder() / f"{name}.log"
    with open(log_path, "w", opener=partial(os.open, mode=0o600)) as log:
        command = [sys.executable, "-P", "-c", _START, "browse", "--name", name, "serve"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(words).encode())
    while process.poll() is None and not browse_client.is_open(name):
        time.sleep(0.01)
    sys.stderr.write(log_path.read_text(errors="replace"))
    if process.returncode is not None:
        raise click.exceptions.Exit(process.returncode)


@click.command(hidden=True)
@click.pass_obj
def serve(name: str) -> None:
    """Be the browser that `open` starts."""
    from browser_runner.mcp.tools import SHELL_ONLY

    options = routed("browse open", open_browser, []).make_context("open", json.load(sys.stdin)).params
    del options["url"]
    options["caps"] = (*options["caps"], "vision")
    with browse_client.lock_file(name) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another command is opening or closing the browser {name}. Try again.") from None
        with browse_client.listen(name) as listener:
            if server := find_server():
                from browser_runner.cli.remote import remote_browser

                _take_remote_calls(listener, remote_browser(server, options, shell=True))
            else:
                serve_agent(partial(_take_local_calls, listener), SHELL_ONLY, **options)


async def _take_calls(listener: socket.socket, answer: _Answer) -> None:
    """Answer commands until one closes the browser, or none has come for long."""
    import asyncio

    from browser_runner_proxy.transport.streams import first_of

    closed = asyncio.Event()

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, ValueError):
            request = json.loads(await reader.readline())
            idle.reschedule(asyncio.get_running_loop().time() + _LONGEST_IDLE)
            # A command that is interrupted closes its socket, which cancels its call.
            if reply := await first_of(answer(request["tool"], request["arguments"]), _until_left(reader)):
                writer.write(json.dumps(reply).encode() + b"\n")
                await writer.drain()
            if request["tool"] == "browser_close":
                closed.set()
        writer.close()

    with suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_IDLE) as idle:
            server = await asyncio.start_unix_server(attend, sock=listener, limit=_LONGEST_REQUEST)
            try:
                await closed.wait()
            finally:
                server.close()


async def _until_left(reader: "asyncio.StreamReader") -> None:
    await reader.read()


async def _take_local_calls(listener: socket.socket, browser: "AgentBrowser") -> None:
    from browser_runner.mcp.shell import answer_command

    await _take_calls(listener, partial(answer_command, browser))


def _take_remote_calls(listener: socket.socket, browser: "RemoteBrowser") -> None:
    import asyncio

    from browser_runner.client.connection import ServiceConnection

    async def answer(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        with closing(ServiceConnection(browser.server)) as connection:
            try:
                return await asyncio.to_thread(browser.call, tool, arguments, connection)
            finally:
                connection.abort()

    with closing(browser):
        browser.open()
        asyncio.run(_take_calls(listener, answer))
