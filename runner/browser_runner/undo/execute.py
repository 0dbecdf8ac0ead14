"""Executing an undo. It stops at the first write that is not reversed, since older ones may depend on it."""

import sys
from collections.abc import Sequence

from browser_runner.approvals.prompt import TerminalPrompt
from browser_runner.approvals.queue import local_user
from browser_runner.errors import RunnerError
from browser_runner.run.plan import Plan
from browser_runner.run.result import Result
from browser_runner.run.start import start_run
from browser_runner.sandbox.async_writer import AsyncWriter
from browser_runner.signals import on_stop_signal
from browser_runner.store import leases
from browser_runner.store.ids import new_id
from browser_runner.terminal import one_line, say
from browser_runner.undo.batch import Tracker
from browser_runner.undo.rounds import Round
from browser_runner.undo.writes import PastRun, Write
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Event

_LEASE_POLL = 0.2


class NotReversed(RunnerError):
    exit_code = 1
    outcome = "failed"


async def execute_undo(past: PastRun, base: Plan, rounds: Sequence[Round]) -> int:
    """Returns the exit code."""
    async with leases.hold(past.store, f"undo {past.run_id}", new_id(), poll=_LEASE_POLL, on_wait=_say_waiting):
        if not past.is_up_to_date():
            raise NotReversed("another undo of this run came first, so nothing was sent. Run this one again.")
        for each in rounds:
            result = await _Undoing(past, each, base).run()
            if result.exit_code:
                say(f"runner: {result.problem or 'the undo job failed, or one of its writes was refused.'}")
                if result.summary:
                    say(result.summary)
                return result.exit_code if result.problem else NotReversed.exit_code
            say(f"Its log: runner audit show {result.run_id}")
    return 0


class _Undoing:
    """One round, in a sandbox of its own."""

    def __init__(self, past: PastRun, round_: Round, base: Plan) -> None:
        self._past = past
        self._round = round_
        self._plan = round_.plan(base)
        self._stderr = AsyncWriter(sys.stderr.buffer)
        self._prompt = TerminalPrompt(self._stderr.settle) if base.approvals == "ask" else None

    async def run(self) -> Result:
        batch, clients = self._round.batch, [self._prompt] if self._prompt else []
        async with start_run(self._plan, self._past.store, clients=clients) as self._run:
            on_stop_signal(self._run.stop)
            await self._run.open()
            self._run.watch_requests(Tracker(self._past, batch, self._ended).watch if batch else self._watch_job)
            job = await self._run.execute(self._show, self._show)
            if not batch and job.exit_code == 0 and self._run.report.outcome == "ok":
                self._past.mark(self._round.writes[0], "undone")
                self._ended(self._round.writes[0], None)
            elif batch and any(write.progress != "undone" for write in self._round.writes):
                raise NotReversed("the sandbox did not send all of the plan. `runner undo` shows what is left.")
        return self._run.result

    def _watch_job(self, flow: Flow) -> None:
        """A job that fails before its first write can be run again. One that fails later cannot."""
        if flow.stage is Stage.SENT and flow.is_write:
            self._past.mark(self._round.writes[0], "begun")

    def _ended(self, write: Write, problem: str | None) -> None:
        if problem:
            state, skip = ("was not", f" --skip {write.number}") if write.is_pending else ("may not have been", "")
            self._run.stop(
                NotReversed(
                    f"write {write.number} {state} reversed: {problem}. No older write was touched.\n"
                    f"To go on without it: runner undo {self._past.run_id}{skip}"
                )
            )
        else:
            print(one_line(f"Reversed {write.title}"), flush=True)
        details = {"of_run": self._past.run_id, "write": write.number, "reversed": not problem, "by": local_user()}
        self._run.log.write(Event("", "undo.outcome", "", details=details))

    async def _show(self, data: bytes) -> None:
        if self._prompt:
            await self._prompt.screen_free()
        await self._stderr.write(data)


def _say_waiting(holder: str) -> None:
    say("runner: another undo of this run is under way. Waiting for it to end.")
