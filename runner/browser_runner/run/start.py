"""The one way to start a run. This module is quick to import: the gate is imported while the container starts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from browser_runner.approvals.approver import Client
from browser_runner.run.pending import PendingSandbox, create_sandbox
from browser_runner.run.plan import Plan
from browser_runner.run.shielding import shielded
from browser_runner.store.database import Store
from browser_runner.store.retention import output_folder

if TYPE_CHECKING:
    from browser_runner.run.run import Run
    from browser_runner_proxy.secrets.login import Login


@asynccontextmanager
async def start_run(
    plan: Plan,
    store: Store,
    *,
    clients: Sequence[Client] = (),
    pending: PendingSandbox | None = None,
    keep_files: bool = False,
) -> AsyncIterator["Run"]:
    """Start a run, and remove its sandbox when the block ends. `run.result` is then set.

        async with start_run(plan, store) as run:
            await run.execute(on_stdout, on_stderr)
        return run.result

    Whatever ends the run early (a stop, the time limit, an error in the block) leaves the block without an exception,
    and is told by the result. Only cancellation is passed on, and an error that keeps the run from being registered.

    `clients` are shown the run's questions. `pending` is a sandbox that was started ahead of time. With `keep_files`,
    a run that has no `out` leaves its files in the state folder.
    """
    cleanup = ExitStack()

    def prepare() -> PendingSandbox:
        job = plan.spec.job
        sandbox = pending or create_sandbox(
            store.settings, plan.spec.image, job, harness=job is not None, emulation=plan.emulation
        )
        if sandbox.opened is None:
            cleanup.enter_context(sandbox)
        sandbox.boot()
        import_module("browser_runner.run.run")
        _ = store.keys  # A keyring can take seconds to answer.
        return sandbox

    try:
        # A pool's sandbox has been prepared already, and its run should not wait for a thread.
        sandbox = pending if pending and pending.opened else await shielded(asyncio.to_thread(prepare))
        from browser_runner.run.run import Run

        if keep_files:
            out = plan.spec.out or output_folder(store, sandbox.run_id) / "out"
            plan = replace(plan, spec=replace(plan.spec, out=out.absolute()))
        async with Run(plan, store, sandbox, clients, _sign_in_by_script).running() as run:
            yield run
    finally:
        await shielded(asyncio.to_thread(cleanup.close))


async def _sign_in_by_script(*arguments: Any) -> "Login":
    """A run whose login has ended starts another run, for its session's script."""
    from browser_runner.run.sign_in_script import sign_in_automatically

    return await sign_in_automatically(start_run, *arguments)
