"""A run on the service, for `runner run` and the Python API alike."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from browser_runner.client.connection import CHUNK, EVENTS, EXECUTABLE, ServiceConnection, quote_name
from browser_runner.client.server import Server
from browser_runner.errors import InputError, RunnerError, SignInNeeded
from browser_runner.run.own_files import key_files
from browser_runner.run.result import EXIT_CODES, Result, failure_as_result
from browser_runner.run.spec import FLAGS, RunSpec
from browser_runner.sandbox.destinations import check_outputs
from browser_runner.sandbox.host_files import (
    Input,
    NotSaved,
    Saved,
    collect_inputs,
    collect_modules,
    not_copied,
    saving,
    why_reserved,
    why_unsafe,
)
from browser_runner.sandbox.output import json_line
from browser_runner.settings import Settings, variable
from browser_runner.terminal import one_line
from browser_runner_proxy.interfaces import Problem

# The options that a client sends, as fields of the same names. One that is in neither list is refused.
_NARROWING = ("policy", "allow", "session", "task", "timeout", "approval_timeout", "approvals", "no_cache")
_OF_A_JOB = ("env", "inputs", "out", "audit", "result", "timezone", "locale", "device")
# Their variables count as choices. The defaults of this machine do not: the service has its own.
_WITH_VARIABLE = ("session", "timeout", "approval_timeout", "approvals")

type Event = dict[str, Any]


def _narrowing(server: Server, spec: RunSpec, settings: Settings) -> dict[str, Any]:
    """The options of `spec` as fields of a request. Raises InputError for one that a client cannot give."""
    defaults = RunSpec()
    for name, flag in FLAGS.items():
        if name not in (*_NARROWING, *_OF_A_JOB) and getattr(spec, name) != getattr(defaults, name):
            raise refused_option(server, flag)
    fields = {name: getattr(spec, name) for name in _NARROWING} | {"policy": spec.policy and str(spec.policy)}
    for name in _WITH_VARIABLE:
        if not fields[name] and os.environ.get(variable(name), "").strip():
            fields[name] = settings.sessions if name == "session" else getattr(settings, name)
    if fields["approvals"] == "ask":
        raise InputError(f"--approvals ask: a client cannot approve. Use queue, and answer at {server.console}")
    return {name: value for name, value in fields.items() if value}


def refused_option(server: Server, flag: str) -> InputError:
    if flag == "--watch":
        return InputError(f"--watch does not go with a service. Its own console shows its runs, at {server.console}")
    return InputError(
        f"{flag} does not go with the service at {server.url}: a client can only narrow the service's policy.\n"
        "Leave it out. The operator can give the service what it needs."
    )


class RemoteRun:
    """One run. Its calls block. While one thread is in `follow`, others may call `stop`, `finish` and `cdp_url`."""

    def __init__(self, server: Server, spec: RunSpec, settings: Settings, *, unattended: bool) -> None:
        """Raises InputError for what cannot be sent."""
        self.id = self._key = ""
        self._server, self._spec = server, spec
        self._request = _narrowing(server, spec, settings)
        self._request |= {"env": spec.env, "unattended": unattended}
        self._request |= asdict(spec.emulation())
        if job := spec.job:
            program = {"source": job.source, "name": job.name, "args": job.args}
            self._request |= ({"command": job.args} if job.source is None else program) | {"trace": job.trace}
            if job.items is not None:
                self._request |= {"each": list(map(json.loads, job.items)), "parallel": job.parallel}
        check_outputs(spec.out, spec.audit, spec.result)
        secret = key_files(settings) if spec.inputs or spec.out or (job and job.folder) else []
        self._reserved = [*secret, settings.home, *filter(None, [spec.audit])]
        self._inputs = collect_inputs(spec.inputs, secret)
        self._inputs += collect_modules(job.folder, secret) if job and job.folder else []
        if bad := next((one for one in self._inputs if why_unsafe(one.name)), None):
            raise InputError(f"{one_line(str(bad.path))}: {why_unsafe(bad.name)}. Rename it.")
        self._following = ServiceConnection(server)
        self._left_behind: set[str] = set()

    def follow(self, on_event: Callable[[Event], object], out: Callable[[], Path] | None = None) -> Result:
        """Start the run, pass its events on, and save its files and its result.

        However this process ends, its closed connection stops the run. `out` gives a folder in place of the spec's.
        """
        with failure_as_result(self._spec.result):
            for event in self.events("/v1/runs", keeps_files=bool(out or self._spec.out)):
                on_event(event)
        result = _result_of(event)
        if folder := out() if out and result.file_names else self._spec.out:
            result = self._fetch_files(replace(result, out=folder))
        if self._spec.result:
            result.write(self._spec.result)
        return self._with_advice(result)

    def stop(self) -> None:
        """Does not wait: the run's events tell how it ended. One that has not started is withdrawn."""
        if not self.id:
            self._following.abort()
            return
        with closing(ServiceConnection(self._server)) as connection:
            connection.send("POST", self.path("/stop"))

    def finish(self, has_failed: bool) -> None:
        """End normally a run that has no job."""
        self._ask("POST", "/finish", "&failed=true" if has_failed else "")

    def cdp_url(self) -> str | None:
        """None if the run has ended."""
        url: str | None = self._ask("GET", "")["cdp_url"]
        return url

    def events(self, path: str, *, keeps_files: bool) -> Iterator[Event]:
        """Send the request to `path`, and yield its events, of which the first is `started`."""
        data = json.dumps(self._request | {"files": keeps_files}).encode()
        boundary = os.urandom(16).hex()
        kind = f"multipart/form-data; boundary={boundary}" if self._inputs else "application/json"
        body = _form(boundary, data, self._inputs) if self._inputs else data
        with closing(self._following), ExitStack() as stack:
            log = None
            if self._spec.audit:
                from browser_runner.audit.file import open_file

                log = stack.enter_context(open_file(self._spec.audit))
            try:
                reply = self._following.request("POST", path, body, {"Accept": EVENTS, "Content-Type": kind})
            except SignInNeeded as error:
                raise SignInNeeded(f"{error}\n{sign_in_advice(self._server)}") from None
            for event in self._following.events(reply):
                if event["type"] == "started" and not self.id:
                    self.id, self._key = event["run_id"], event["key"]
                elif event["type"] == "audit" and log:
                    log.write(json.dumps(event["event"]))
                yield event

    def take_files(self, out: Path) -> list[Problem]:
        """Move the files that a live browser has brought out so far into `out`. They replace none."""
        names = [name for name in self._ask("GET", "/files") if name not in self._left_behind]
        saved, problems = self._save(out, names, keep=names)
        self._left_behind |= {*names} - saved.keys()
        for name in saved:
            self._delete(f"/files/{name}")
        return problems

    def _ask(self, method: str, part: str, query: str = "") -> Any:
        with closing(ServiceConnection(self._server)) as connection:
            return connection.json(connection.request(method, self.path(part) + query))

    def path(self, part: str, kind: str = "runs") -> str:
        return f"{quote(f'/v1/{kind}/{self.id}{part}')}?key={quote(self._key)}"

    def _delete(self, part: str) -> None:
        # If this fails, the service deletes them itself in time.
        with suppress(RunnerError), closing(ServiceConnection(self._server)) as connection:
            connection.request("DELETE", self.path(part))

    def _fetch_files(self, result: Result) -> Result:
        saved, problems = self._save(result.out, result.file_names, keep=result.named_by_sites)
        if saved and len(saved) == len(result.file_names):
            self._delete("/files")
        return _with_problems(replace(result, file_names=tuple(saved.values())), problems)

    def _save(self, out: Path, names: Sequence[str], keep: Collection[str]) -> tuple[dict[str, str], list[Problem]]:
        """Save files, replacing none whose name is in `keep`. Returns where each went, and what there is to say."""
        saved, problems = {}, []
        for name in names:
            try:
                file = self._fetch(out, name, replace=name not in keep)
            except (NotSaved, RunnerError) as error:
                fix = "The service keeps it for a day, and the approver can fetch it."
                problems.append(replace(not_copied(name, str(error)), fix=fix))
            else:
                saved[name] = file.name
                problems += filter(None, [file.problem])
        return saved, problems

    def _fetch(self, out: Path, name: str, *, replace: bool) -> Saved:
        if why := why_unsafe(name) or why_reserved(out, name, self._reserved, replace=replace):
            raise NotSaved(why)
        with closing(ServiceConnection(self._server)) as connection:
            reply = connection.request("GET", self.path(f"/files/{name}"))
            executable = reply.getheader("content-type") == EXECUTABLE
            with saving(out, name, executable=executable, replace=replace) as saved:
                saved.file.writelines(connection.content(reply))
        return saved

    def _with_advice(self, result: Result) -> Result:
        """The service words its fixes for whoever can apply them, and a client cannot."""
        if result.outcome == SignInNeeded.outcome:
            return replace(result, problem=f"{result.problem}\n{sign_in_advice(self._server)}")
        if any(mark in (problem["fix"] or "") for problem in result.problems for mark in ("--", "[[", "runner ")):
            advice = f"  {'note':<8}the policy and the login are the service's: only its operator can change them"
            return replace(result, summary=f"{result.summary}\n{advice}")
        return result


def sign_in_advice(server: Server) -> str:
    return f"The operator signs in, at {server.console} or with {server.operator_runs('session login')}."


def _result_of(end: Event) -> Result:
    return Result(
        **{name: end[name] for name in ("run_id", "outcome", "exit_code", "job_exit", "problem", "problems")},
        value_json=None if end["value"] is None else json_line(end["value"]),
        file_names=end["files"],
        named_by_sites=end["named_by_sites"],
        summary=end["summary"] or "",
    )


def _with_problems(result: Result, problems: Sequence[Problem]) -> Result:
    """Add what became of the files on this machine to the service's account of the run."""
    lines = [result.summary]
    for problem in problems:
        lines.append(f"  {'note' if problem.outcome == 'ok' else 'lost':<8}{one_line(problem.message)}")
        lines += [f"{'':<10}{one_line(problem.fix)}"] if problem.fix else []
    listed = [asdict(problem) | {"count": 1} for problem in problems]
    result = replace(result, problems=[*listed, *result.problems], summary="\n".join(lines))
    if result.outcome not in EXIT_CODES or all(problem.outcome == "ok" for problem in problems):
        return result
    summary = result.summary.replace(f": {result.outcome} in ", ": incomplete in ", 1)
    return replace(result, outcome="incomplete", exit_code=EXIT_CODES["incomplete"], summary=summary)


def _form(boundary: str, request: bytes, inputs: Sequence[Input]) -> Iterator[bytes]:
    head = f"--{boundary}\r\nContent-Disposition: form-data; name="
    yield f'{head}"run"\r\n\r\n'.encode() + request
    for one in inputs:
        try:
            with one.path.open("rb") as file:
                kind = EXECUTABLE if one.path.stat().st_mode & 0o111 else "application/octet-stream"
                part = "module" if one.is_module else "in"
                yield f'\r\n{head}"{part}"; filename="{quote_name(one.name)}"\r\nContent-Type: {kind}\r\n\r\n'.encode()
                while data := file.read(CHUNK):
                    yield data
        except OSError as error:
            raise InputError(f"--in {one.path}: {error.strerror}.") from None
    yield f"\r\n--{boundary}--\r\n".encode()
