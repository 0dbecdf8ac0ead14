"""The Python API's two calls: run a job inside the sandbox, or drive the sandbox's browser from here."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Unpack

from browser_runner.api.asking import Approver
from browser_runner.api.handle import Listener, LocalHandle, RemoteHandle, RunHandle
from browser_runner.api.options import Options, StrPath, make_spec, read_job
from browser_runner.client.server import find_server
from browser_runner.errors import InputError, RunnerError
from browser_runner.run.result import Result, RunFailed, refusals_in
from browser_runner.run.shielding import shielded
from browser_runner.run.spec import RunSpec
from browser_runner.sandbox.job import Job


async def run_job_async(
    job: StrPath | Job,
    args: Sequence[str] = (),
    *,
    approver: Approver | None = None,
    check: bool = True,
    trace: bool = False,
    on_event: Listener[dict[str, Any]] | None = None,
    on_stdout: Listener[bytes] | None = None,
    on_stderr: Listener[bytes] | None = None,
    server: str | None = None,
    **options: Unpack[Options],
) -> Result:
    """Run a job in a new sandbox, as `runner run` does. Cancelling the call stops the run.

    With `server`, RUNNER_SERVER or an installed service, the run is that service's, and `policy` names one of its own.
    Raises InputError for a bad option, SignInNeeded for a session that is gone, and, unless `check` is False,
    RunFailed for a run that does not end well.
    """
    handle = _handle(server, make_spec(options, read_job(job, args, trace)), approver, on_event, on_stdout, on_stderr)
    await handle.run_job()
    assert handle.result
    return _checked(handle.result, check)


class OpenRun:
    """A run whose browser waits for a client. Whoever has `cdp_url` can drive that browser, within the policy."""

    def __init__(self, handle: RunHandle, cdp_url: str) -> None:
        self.run_id = handle.run_id
        self.cdp_url = cdp_url
        self._handle = handle

    @property
    def events(self) -> list[dict[str, Any]]:
        """The audit events so far."""
        return list(self._handle.events)

    @property
    def denied(self) -> list[dict[str, Any]]:
        """The audit events of what the gate has refused so far."""
        return refusals_in(self.events)

    @property
    def result(self) -> Result:
        if self._handle.result is None:
            raise RunnerError("A run has no result until it has ended. Read `result` after the `with` block.")
        return self._handle.result


@asynccontextmanager
async def open_run_async(
    *,
    approver: Approver | None = None,
    check: bool = True,
    on_event: Listener[dict[str, Any]] | None = None,
    server: str | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[OpenRun]:
    """Start a sandbox with a signed-in browser and no job. Leaving the block ends it. Raises as `run_job_async`."""
    handle = _handle(server, make_spec(options, None), approver, on_event)
    url: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    has_failed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    failure: Exception | None = None
    # A task of its own, since a run that ends early interrupts its block, and the caller's must go on.
    serving = asyncio.create_task(handle.serve_browser(url, has_failed))
    try:
        either: list[asyncio.Future[Any]] = [url, serving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if url.done():
            try:
                yield OpenRun(handle, url.result())
            except Exception as error:
                failure = error
            has_failed.set_result(failure is not None)
        await asyncio.wait([serving])
    finally:
        serving.cancel()
        await shielded(asyncio.wait([serving]))
    serving.result()
    result = handle.result
    assert result
    if failure:
        # A client's own error seldom says that the gate refused something, or that the run timed out.
        failure.add_note(result.report)
        raise failure
    _checked(result, check or not url.done())


def _handle(
    server: str | None, spec: RunSpec, approver: Approver | None, *listeners: Listener[Any] | None
) -> RunHandle:
    if not isinstance(server, str | None):
        raise InputError("server: give the service's URL, such as http://127.0.0.1:8420.")
    if service := find_server(server):
        return RemoteHandle(service, spec, approver, *listeners)
    return LocalHandle(spec, approver, *listeners)


def _checked(result: Result, check: bool) -> Result:
    if result.problem and result.exit_code == InputError.exit_code:
        raise InputError(result.problem)
    if check and not result.ok:
        raise RunFailed(result)
    return result
