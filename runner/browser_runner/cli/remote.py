"""The command line as a client of the service. Nothing that this imports may be slow to load."""

import base64
import json
import os
import shutil
import signal
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict
from typing import IO, TYPE_CHECKING, Any

import click

from browser_runner.cli.params import named_file
from browser_runner.client.commands import MAX_INPUT, SERVED, Params
from browser_runner.client.connection import ServiceConnection, client_key
from browser_runner.client.run import Event, RemoteRun, refused_option, sign_in_advice
from browser_runner.client.server import LOCAL, Server
from browser_runner.errors import InputError, RunnerError, Stopped
from browser_runner.installation import layout
from browser_runner.run.spec import OPTIONS, RunSpec
from browser_runner.sandbox.output import progress_bar, terminal_writer
from browser_runner.settings import Settings, load_settings
from browser_runner.signals import STOP_SIGNALS
from browser_runner.terminal import say
from browser_runner.web.tokens import Role

if TYPE_CHECKING:
    from browser_runner.client.browser import RemoteBrowser


class _Output:
    def __init__(self, file: IO[bytes]) -> None:
        self._write = terminal_writer(file)
        self._file = file
        self.in_a_line = False
        self._status = ""

    def write(self, text: str) -> None:
        self._write(text.encode(errors="surrogateescape"))
        self.in_a_line = not text.endswith("\n")

    def show_status(self, text: str) -> None:
        """On a terminal, show a line such as a progress bar in place of the last one. Clear it before any output."""
        if text != self._status and self._file.isatty() and not (text and self.in_a_line):
            self._status = text
            with suppress(OSError):
                os.write(self._file.fileno(), f"\r\x1b[K{text}".encode())

    def end_line(self) -> None:
        if self.in_a_line:
            self.write("\n")


def _outputs() -> dict[str, _Output]:
    return {"stdout": _Output(sys.stdout.buffer), "stderr": _Output(sys.stderr.buffer)}


def run_remotely(server: Server, spec: RunSpec, settings: Settings) -> int:
    """`runner run` through the service. Returns the exit code."""
    run = RemoteRun(server, spec, settings, unattended=not sys.stderr.isatty())
    outputs = _outputs()
    is_live = False
    items, done = spec.job.items if spec.job else None, 0

    def interrupt(*_: object) -> None:
        """The first time, read on, for the end of the audit log and the summary."""
        nonlocal is_live
        if not is_live:
            raise Stopped("the run was stopped.")
        is_live = False
        run.stop()

    def show(event: Event) -> None:
        nonlocal is_live, done
        if event["type"] in ("audit", "ping"):
            return
        outputs["stderr"].show_status("")
        if event["type"] in ("started", "end"):
            is_live = event["type"] == "started"
        elif event["type"] in outputs:
            outputs[event["type"]].write(event["text"])
        elif event["type"] == "waiting":
            say(f"runner: run {run.id} waits for a person, who can answer at {server.console}")
        if items and event["type"] == "stdout":
            done += event["text"].count("\n")
            if not outputs["stdout"].in_a_line:
                outputs["stderr"].show_status(progress_bar(done, len(items)))

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    result = run.follow(show)
    if result.value_json:
        outputs["stdout"].end_line()
        outputs["stdout"].write(f"{result.value_json}\n")
    outputs["stderr"].end_line()
    if result.problem:
        say(f"runner: {result.problem}")
    if result.summary:
        say(result.summary)
    return result.exit_code


def run_through(server: Server, name: str, params: Params, values: Mapping[str, Any]) -> int:
    """Run any other command through the service, or refuse it. Returns the exit code."""
    if name == "mcp":
        return _bridge_mcp(server, values)
    if name == "check":
        return _check(server, params)
    if name in SERVED:
        return _forward(server, name, params)
    raise InputError(f"`runner {name}` cannot be run through the service at {server.url}.\n{_advice(server, name)}")


def _advice(server: Server, name: str) -> str:
    advice = f"The operator can run {server.operator_runs(name)}."
    if name in ("session login", "session grant"):
        advice = sign_in_advice(server)
    elif name in ("approvals", "approve", "deny"):
        advice = f"A person answers at {server.console} or with {server.operator_runs(name)}."
    # Where the service is installed, this account is meant to have no engine and no logins of its own.
    return advice if server.is_installed else f"{advice} For this account's own state, add --server {LOCAL}."


def remote_browser(server: Server, values: Mapping[str, Any], *, shell: bool) -> "RemoteBrowser":
    """The service's browser for the options of `runner mcp` or `runner browse open`. Raises InputError."""
    from browser_runner.cli import mcp_flags
    from browser_runner.cli.run_options import spec_from
    from browser_runner.client.browser import RemoteBrowser

    given = mcp_flags.as_run_options(values)
    size = given.pop("viewport_size")
    options = {
        "shell": shell,
        "vision": mcp_flags.wants_vision(given.pop("caps")),
        "viewport": None if size is None else mcp_flags.parse_viewport(size),
        "confirm": given["confirm"] == "actions" and given.pop("confirm"),
    }
    if other := next((name for name, value in given.items() if value and name not in OPTIONS), None):
        raise refused_option(server, f"--{other.replace('_', '-')}")
    return RemoteBrowser(server, spec_from({name: given[name] for name in OPTIONS if name in given}), options)


def _bridge_mcp(server: Server, values: Mapping[str, Any]) -> int:
    from browser_runner.client.mcp import StdioBridge

    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))
    StdioBridge(remote_browser(server, values, shell=False)).serve()
    return 0


def _forward(server: Server, name: str, params: Params, **more: object) -> int:
    """Have the service run a command, and show its output."""
    served = SERVED[name]
    request: dict[str, Any] = {"command": name, "params": params, "by": layout.own_name(), **more}
    request["columns"] = shutil.get_terminal_size((1000, 0)).columns
    if served.takes_policy and (session := load_settings().sessions):
        request["params"] = {"session": list(session)} | params
    with closing(ServiceConnection(server, (Role.APPROVER, Role.CLIENT))) as connection:
        # The service decides that too, but a client's login file should not travel to be refused.
        if (role := connection.role()) is Role.CLIENT:
            _check_client_may(server, name)
        if path := named_file(name, params):
            request |= {"params": request["params"] | {served.file: "-"}, "input": _read_input(path)}
        exit_code = _show(connection, request)
    if role is Role.CLIENT and served.note and not (exit_code or params.get("as_json")):
        say(f"runner: {served.note} The operator can run {server.operator_runs(name)}.")
    return exit_code


def _check(server: Server, params: Params) -> int:
    """Only this process can tell how exposed its account is. That is said even if the service can check nothing."""
    from browser_runner.check.setup import describe_client, setup_items

    account, exit_code = asdict(describe_client(server)), RunnerError.exit_code
    try:
        exit_code = _forward(server, "check", params, account=account)
        return exit_code
    finally:
        if exit_code > 1:
            say("\n".join(line for item in setup_items(account) for line in item.lines()))


def _check_client_may(server: Server, name: str) -> None:
    if SERVED[name].role is Role.APPROVER:
        needs = "is for a person" if server.is_installed else f"needs {Role.APPROVER.variable}"
        raise InputError(
            f"`runner {name}` {needs}: this is a client of the service at {server.url}.\n{_advice(server, name)}"
        )
    if not SERVED[name].takes_policy and client_key() is None:
        raise InputError(
            f"The service knows a client's runs by a key in {load_settings().home}, which cannot be written.\n"
            "Set RUNNER_HOME to a folder that can, for this command and for the runs."
        )


def _show(connection: ServiceConnection, request: Mapping[str, Any]) -> int:
    outputs = _outputs()
    body = json.dumps(request).encode()
    for event in connection.events(
        connection.request("POST", "/v1/commands", body, {"Content-Type": "application/json"})
    ):
        if event["type"] in outputs:
            outputs[event["type"]].write(event["text"])
    return int(event["exit_code"])


def _read_input(path: str) -> str:
    try:
        with click.open_file(path, "rb") as file:
            data = file.read(MAX_INPUT + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_INPUT:
        raise InputError(f"{path}: the service takes a file of {MAX_INPUT >> 20} MiB. Use it on the service's machine.")
    return base64.b64encode(data).decode()
