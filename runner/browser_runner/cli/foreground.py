"""A run at the command line: its output, its questions, Ctrl-C and the closing summary."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from browser_runner.approvals.display import waiting_notice
from browser_runner.approvals.prompt import TerminalPrompt
from browser_runner.approvals.queue import Question
from browser_runner.errors import RunnerError, Stopped
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Plan
from browser_runner.run.result import Result
from browser_runner.run.start import start_run
from browser_runner.sandbox.async_writer import AsyncWriter
from browser_runner.sandbox.output import progress_bar
from browser_runner.signals import on_stop_signal
from browser_runner.store.database import Store
from browser_runner.terminal import one_line

# How long the last words of a run that ended early wait for a reader that has stalled.
_PATIENCE = 2.0


class _Screen:
    """Everything that a run writes goes through here, so that a stalled reader never blocks the event loop."""

    def __init__(self, *, asks: bool) -> None:
        self.stdout, self.stderr = AsyncWriter(sys.stdout.buffer), AsyncWriter(sys.stderr.buffer)
        self.prompt = TerminalPrompt(self.stdout.settle, self.stderr.settle) if asks else None
        self._items_done = 0

    async def write(self, writer: AsyncWriter, data: bytes) -> None:
        if self.prompt:
            await self.prompt.screen_free()
        await writer.write(data)

    async def write_results(self, total: int, data: bytes) -> None:
        """The stdout of --each, which has a line for each item."""
        await self.stderr.show_status("")
        await self.write(self.stdout, data)
        self._items_done += data.count(b"\n")
        if not self.stdout.in_a_line:
            await self.stderr.show_status(progress_bar(self._items_done, total))

    async def line(self, writer: AsyncWriter, text: str) -> None:
        await self.write(writer, b"\n" * writer.in_a_line + f"{text}\n".encode())

    async def say(self, text: str) -> None:
        with suppress(RunnerError):  # There is nowhere left to report it.
            await self.line(self.stderr, "\n".join(map(one_line, text.split("\n"))))

    async def announce(self, question: Question) -> None:
        await self.say(waiting_notice(question))

    async def conclude(self, result: Result) -> None:
        if result.value_json not in (None, "null"):
            await self.line(self.stdout, f"{result.value_json}")
        if result.problem:
            await self.say(f"runner: {result.problem}")
        if result.summary:
            await self.say(result.summary)


async def run_in_foreground(
    plan: Plan, store: Store, pending: PendingSandbox | None, *, watch: bool, on_started: Callable[[], None]
) -> int:
    """Run the plan's job, and return the exit code. `on_started` is called once the slow imports are done."""
    screen = _Screen(asks=plan.approvals == "ask")
    clients = [screen.prompt or screen.announce]
    async with AsyncExitStack() as outlasting, start_run(plan, store, clients=clients, pending=pending) as run:
        on_started()
        on_stop_signal(run.stop)
        if watch:
            from browser_runner.cli.watching import show_in_console

            await show_in_console(run, outlasting)
        items = plan.spec.job.items if plan.spec.job else None
        on_stdout = partial(screen.write_results, len(items)) if items else partial(screen.write, screen.stdout)
        await run.execute(on_stdout, partial(screen.write, screen.stderr))
    result = run.result
    concluding = asyncio.create_task(screen.conclude(result))
    on_stop_signal(concluding.cancel)
    await asyncio.wait([concluding], timeout=_PATIENCE if result.problem else None)
    if concluding.cancelled():
        return result.exit_code or Stopped.exit_code
    if concluding.done():
        concluding.result()
    return result.exit_code
