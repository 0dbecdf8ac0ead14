"""`runner run --server`: the same run, carried out by a service. Nothing that this imports may be slow to load."""

import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from browser_runner.cli.run_options import parse_variable
from browser_runner.errors import InputError, RunnerError, Stopped
from browser_runner.run.own_files import key_files
from browser_runner.run.result import RESULT_FILE_FIELDS, failure_as_result
from browser_runner.sandbox.destinations import check_outputs, write_result
from browser_runner.sandbox.host_files import Obstacle, collect_inputs, saving, why_reserved, why_unsafe
from browser_runner.sandbox.job import Job
from browser_runner.sandbox.output import json_line, terminal_writer
from browser_runner.service.client import Client
from browser_runner.settings import Settings, variable
from browser_runner.signals import STOP_SIGNALS
from browser_runner.terminal import one_line, say
from browser_runner.web.tokens import Role, given_token

# Each of these options is sent, or acted on here. Any other would add to the service's policy.
_TAKEN = {"policy", "allow", "session", "task", "timeout", "approval_timeout", "approvals", "env"}
_LOCAL = {"inputs", "out", "audit", "result"}


def run_remotely(url: str, job: Job, options: Mapping[str, Any], settings: Settings) -> int:
    request = _request(job, options, settings)
    check_outputs(options["out"], options["audit"], options["result"])
    secret = key_files(settings) if options["inputs"] or options["out"] else []
    reserved = [*secret, settings.home, *filter(None, [options["audit"]])]
    inputs = collect_inputs(options["inputs"], secret)
    if bad := next((one for one in inputs if why_unsafe(one.name)), None):
        raise InputError(f"--in {one_line(str(bad.path))}: {why_unsafe(bad.name)}. Rename it.")
    if not (token := given_token(settings, Role.CLIENT)):
        raise InputError("--server needs RUNNER_TOKEN. On the service's machine, `runner token` prints it.")
    client = Client(url, token)
    with failure_as_result(options["result"]):
        end = _follow(client, request, [(one.path, one.name) for one in inputs], options["audit"])
    try:
        if options["out"] and end["files"]:
            _fetch_files(client, end["files"], options["out"], reserved)
    except RunnerError as error:
        end |= {"outcome": error.outcome, "exit_code": error.exit_code, "problem": str(error)}
    if options["result"]:
        write_result(options["result"], {name: end[name] for name in RESULT_FILE_FIELDS})
    if end["problem"]:
        say(f"runner: {end['problem']}")
    if end["summary"]:
        say(end["summary"])
    return int(end["exit_code"])


def _request(job: Job, options: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    if extra := next((name for name, value in options.items() if value and name not in _TAKEN | _LOCAL), None):
        raise InputError(
            f"--{extra.replace('_', '-')} does not go with --server: a client can only narrow the service's policy.\n"
            "Leave it out. The operator can give the service what it needs."
        )

    def chosen(name: str) -> Any:
        """A default of this machine's is no choice: the service has its own."""
        is_set = os.environ.get(variable(name), "").strip()
        return getattr(settings, name) if is_set and options[name] is None else options[name]

    if chosen("approvals") == "ask":
        raise InputError("--approvals ask: a client cannot approve. Use queue, and answer in the service's console.")
    policy: Path | None = options["policy"]
    what = {"command": job.args} if job.source is None else {"source": job.source, "name": job.name, "args": job.args}
    return {
        **what,
        **{name: chosen(name) for name in ("session", "timeout", "approval_timeout", "approvals")},
        "policy": policy and str(policy),
        "allow": options["allow"],
        "task": options["task"],
        "env": dict(map(parse_variable, options["env"])),
        "files": options["out"] is not None,
        "trace": job.trace,
        "unattended": not sys.stderr.isatty(),
    }


class _Output:
    def __init__(self, file: IO[bytes]) -> None:
        self._write = terminal_writer(file)
        self._in_a_line = False

    def write(self, text: str) -> None:
        self._write(text.encode(errors="surrogateescape"))
        self._in_a_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._in_a_line:
            self.write("\n")


def _follow(
    client: Client, request: dict[str, Any], inputs: list[tuple[Path, str]], audit: Path | None
) -> dict[str, Any]:
    """Show the run's events, and return the last. However this process ends, its closed connection stops the run."""
    outputs = {"stdout": _Output(sys.stdout.buffer), "stderr": _Output(sys.stderr.buffer)}
    run_id: str | None = None

    def interrupt(*_: object) -> None:
        """The first time, read on, for the end of the audit log and the summary."""
        nonlocal run_id
        if run_id is None:
            raise Stopped("the run was stopped.")
        run_id = None
        client.stop()

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    with ExitStack() as stack:
        log = None
        if audit:
            from browser_runner.audit.file import open_file

            log = stack.enter_context(open_file(audit))
        for event in client.run(request, inputs):
            if event["type"] == "started":
                run_id = event["run_id"]
            elif event["type"] in outputs:
                outputs[event["type"]].write(event["text"])
            elif event["type"] == "audit" and log:
                log.write(json.dumps(event["event"]))
            elif event["type"] == "waiting":
                say(f"runner: run {run_id} waits for a person, who can answer in the service's console.")
    run_id = None
    if event["value"] is not None:
        outputs["stdout"].end_line()
        outputs["stdout"].write(f"{json_line(event['value'])}\n")
    outputs["stderr"].end_line()
    return event


def _fetch_files(client: Client, names: list[str], out: Path, reserved: list[Path]) -> None:
    is_complete = True
    for name in names:
        try:
            if why := why_unsafe(name) or why_reserved(out, name, reserved):
                raise Obstacle(why)
            with (
                client.fetch(name) as (content, is_executable),
                saving(out, name, 0o777 if is_executable else 0o666) as file,
            ):
                file.writelines(content)
        except Obstacle as obstacle:
            is_complete = False
            say(one_line(f"runner: out/{name} was not copied, but the approver can fetch it: {obstacle}"))
    if is_complete:
        with suppress(RunnerError):  # The service deletes them itself in time.
            client.delete_files()
