"""A run at the command line: its output, its questions, Ctrl-C and the closing summary."""

import asyncio
import signal
import sys
from typing import IO

from browser_runner.approvals.prompt import TerminalPrompt
from browser_runner.approvals.queue import Waiting
from browser_runner.run import Run, job_work
from browser_runner.runs.blank import Blank
from browser_runner.runs.plan import Plan
from browser_runner.sandbox.output import terminal_sink
from browser_runner.spec import RunResult
from browser_runner.store.database import Store
from browser_runner.terminal import say


class _Output:
    """One of the job's outputs. While a question is on the screen, the job cannot write to it."""

    def __init__(self, file: IO[bytes], prompt: TerminalPrompt | None) -> None:
        self._sink = terminal_sink(file)
        self._prompt = prompt
        self._in_a_line = False

    async def write(self, data: bytes) -> None:
        if self._prompt:
            await self._prompt.screen_free()
        self._in_a_line = not data.endswith(b"\n")
        await self._sink(data)

    async def end_line(self) -> None:
        if self._in_a_line:
            await self.write(b"\n")


def run_in_foreground(plan: Plan, store: Store, blank: Blank, *, watch: bool = False) -> int:
    result = asyncio.run(_run(plan, store, blank, watch))
    if result.problem:
        say(f"runner: {result.problem}")
    if result.summary:
        say(result.summary)
    return result.exit_code


async def _run(plan: Plan, store: Store, blank: Blank, watch: bool) -> RunResult:
    prompt = TerminalPrompt() if plan.approvals == "ask" else None
    run = Run(plan, store, blank, [prompt or _announce])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, run.stop)
    stdout, stderr = _Output(sys.stdout.buffer, prompt), _Output(sys.stderr.buffer, prompt)
    work = job_work(stdout.write, stderr.write)
    if watch:
        from browser_runner.cli.watching import carry_out_watched

        result = await carry_out_watched(run, work)
    else:
        result = await run.carry_out(work)
    if result.value not in (None, "null"):
        await stdout.end_line()
        await stdout.write(f"{result.value}\n".encode())
    await stderr.end_line()
    return result


async def _announce(question: Waiting) -> None:
    say(f"runner: run {question.run_id} waits for a person. See its question with `runner approvals`.")
