"""The two ways in: run a job inside the sandbox, or drive the sandbox's browser from here."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack

from browser_runner.api.asking import Approver
from browser_runner.api.life import Life, Listener
from browser_runner.api.options import Options, StrPath, make_spec, read_job
from browser_runner.api.result import Result, RunFailed
from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox.job import Job, JobResult

if TYPE_CHECKING:
    from browser_runner.run.run import Run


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
    **options: Unpack[Options],
) -> Result:
    """Run a job in a new sandbox, as `runner run` does. Cancelling the call stops the run.

    Raises InputError for a bad option, SignInNeeded for a session that is gone, and, unless `check` is False,
    RunFailed for a run that does not end well.
    """
    ready = read_job(job, args, trace)
    life = Life(make_spec(options, ready), approver, on_event, on_stdout, on_stderr)
    async with life.running(lambda run: run.sandbox.run_job(ready, life.stdout.write, life.stderr.write)):
        await asyncio.wait([life.task])
    return _checked(life.result(), check)


class OpenRun:
    """A run whose browser waits for a client. Whoever has `cdp_url` can drive that browser, within the policy."""

    def __init__(self, life: Life, cdp_url: str) -> None:
        self.run_id = life.run.id
        self.cdp_url = cdp_url
        self._life = life

    @property
    def events(self) -> list[dict[str, Any]]:
        """The audit events so far."""
        return list(self._life.events)

    @property
    def denied(self) -> list[dict[str, Any]]:
        """The audit events of what the gate has refused so far."""
        return [event for event in self.events if event["decision"] == "denied"]

    @property
    def result(self) -> Result:
        if not self._life.task.done():
            raise RunnerError("A run has no result until it has ended. Read `result` after the `with` block.")
        return self._life.result()


@asynccontextmanager
async def open_run_async(
    *,
    approver: Approver | None = None,
    check: bool = True,
    on_event: Listener[dict[str, Any]] | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[OpenRun]:
    """Start a sandbox with a signed-in browser and no job. Leaving the block ends it. Raises as `run_job_async`."""
    life = Life(make_spec(options, None), approver, on_event)
    url: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    left = asyncio.Event()

    async def serve(run: "Run") -> JobResult:
        from browser_runner.run.cdp import serve_cdp

        async with serve_cdp(run) as cdp_url:
            url.set_result(cdp_url)
            await left.wait()
        if failure:
            return JobResult(1)
        # A job that ends well waits for the downloads under way, which closing the gate would cut short.
        return await run.sandbox.run_job(Job.from_command(["true"]), life.stdout.write, life.stderr.write)

    failure: Exception | None = None
    async with life.running(serve):
        ends: list[asyncio.Future[Any]] = [url, life.task]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if url.done():
            try:
                yield OpenRun(life, url.result())
            except Exception as error:
                failure = error
            left.set()
            await asyncio.wait([life.task])
    result = life.result()
    if failure:
        # A client's own error seldom says that the gate refused something, or that the run timed out.
        failure.add_note(result.report)
        raise failure
    _checked(result, check or not url.done())


def _checked(result: Result, check: bool) -> Result:
    if result.problem and result.exit_code == InputError.exit_code:
        raise InputError(result.problem)
    if check and not result.ok:
        raise RunFailed(result)
    return result
