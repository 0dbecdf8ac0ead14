"""The files of one sandbox: brings out downloads and saved results after each step, and reads them as text."""

import asyncio
import itertools
from typing import TYPE_CHECKING

from browser_runner.mcp.arguments import find_input
from browser_runner.mcp.playwright_client import BrowserError, ExtractedText, PlaywrightMcp
from browser_runner.mcp.questions import Questions
from browser_runner.mcp.reply import Outcome
from browser_runner.mcp.snapshots import bounded
from browser_runner.run.transfers import copy_out

if TYPE_CHECKING:
    from browser_runner.run.run import Run

_TICK = 0.02


class Files:
    def __init__(self, run: "Run", playwright: PlaywrightMcp, questions: Questions) -> None:
        self._run, self._playwright, self._questions = run, playwright, questions
        self._kept: dict[str, str] = {}  # Each name that the client was told, and the file's name in the sandbox.
        self._numbers = itertools.count()
        self._copying: asyncio.Task[Outcome] | None = None

    def close(self) -> None:
        if self._copying:
            self._copying.cancel()

    async def bring_out(self, *, on_request: bool) -> Outcome:
        """Copy out what is new. A copy that waits for a person goes on, and a later call tells how it ended."""
        if self._copying is None:
            self._copying = asyncio.create_task(self._copy())
        while not (await asyncio.wait([self._copying], timeout=_TICK))[0]:
            if self._questions.open and not self._questions.are_worth_waiting_for(on_request=on_request):
                return Outcome(("A file is not saved yet.",))
        copying, self._copying = self._copying, None
        return copying.result()

    async def read(self, name: str, encoding: str) -> ExtractedText:
        """Raises BrowserError. The name is only compared with those that are known, so it can be no path."""
        if kept := self._kept.get(name.rpartition("/")[2]):
            return await self._playwright.read_file(kept, given=False, encoding=encoding)
        if file := find_input(name, self._run.plan.inputs):
            return await self._playwright.read_file(file.name, given=True, encoding=encoding)
        known = [*self._kept, *(file.name for file in self._run.plan.inputs)]
        raise BrowserError(f"This browser has no such file. It has: {', '.join(known) or 'none'}")

    async def _copy(self) -> Outcome:
        """It copies even if out/ is empty, since that is also how a broken download is found."""
        run, out = self._run, self._run.plan.spec.out
        names = await self._playwright.files()
        outputs = await copy_out(run.sandbox, run.plan, run.store, run.person, run.log, run.report, final=False)
        saved = {file.sent_as or file.name: file.name for file in outputs.copied}
        kept = {name: str(next(self._numbers)) for name in dict.fromkeys([*names, *saved])}
        if not kept:
            return Outcome()
        await self._playwright.ask("retire", names=kept)
        self._kept |= {saved.get(name, name): number for name, number in kept.items()}
        if out is None:
            note = f"{len(names)} file(s) were NOT kept, for want of --output-dir, but browser_read_file reads them."
            return Outcome((note,)).then(bounded("\n".join(["### Files", *names])))
        if not saved:
            return Outcome()
        listed = bounded("\n".join(["### Saved files", *saved.values()]))
        return listed.noting(f"{len(saved)} file(s) were saved in {out.absolute()}.")
