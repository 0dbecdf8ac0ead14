"""`--each`: call a job's `run(page, item)` for each item, on a fresh page, and print a line of JSON for each in order.

The steps are written once, as coroutines. For a sync job nothing in them ever suspends: Playwright blocks instead.
"""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from browser_runner_guest.playwright_patches.concurrency import run_side_by_side
from browser_runner_guest.protocol import layout
from browser_runner_guest.results import print_traceback, to_json

_MOST_EVIDENCE = 10
_EVIDENCE_TIMEOUT = 3000


class ItemRunner:
    def __init__(self, context: Any, items: list[str]) -> None:
        """From here on, what the job prints goes to stderr."""
        self.failures = 0
        self._context = context
        self._items = enumerate(items)
        self._lines: dict[int, str] = {}
        self._printed = 0
        self._stdout = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)

    def run_sync(self, run: Callable[[Any, Any], Any], parallel: int) -> None:
        run_side_by_side(self._context, [lambda: _run_to_end(self._work(run))] * parallel)

    async def run_async(self, run: Callable[[Any, Any], Any], parallel: int) -> None:
        await asyncio.gather(*(self._work(run) for _ in range(parallel)))

    async def _work(self, run: Callable[[Any, Any], Any]) -> None:
        for index, item in self._items:
            self._lines[index] = await self._run_one(run, index + 1, json.loads(item))
            while self._printed in self._lines:
                print(self._lines.pop(self._printed), file=self._stdout)
                self._printed += 1

    async def _run_one(self, run: Callable[[Any, Any], Any], number: int, item: object) -> str:
        pages = [page := await _result(self._context.new_page())]
        page.on("popup", lambda popup: pages.append(popup))
        try:
            return to_json(await _result(run(page, item)))
        except (Exception, SystemExit) as error:
            print(f"Item {number} failed at {page.url}", file=sys.stderr)
            print_traceback(error)
            self.failures += 1
            if self.failures <= _MOST_EVIDENCE:
                await _save_evidence(page, Path(layout.OUTPUTS, f"failure-item-{number}"))
            return to_json({"error": f"{type(error).__name__}: {error}".partition("\n")[0], "url": page.url})
        finally:
            for opened in pages:
                await _result(opened.close())


async def _save_evidence(page: Any, stem: Path) -> None:
    with suppress(Exception):  # A page that is stuck or closed gives none.
        await _result(page.screenshot(path=stem.with_suffix(".png"), timeout=_EVIDENCE_TIMEOUT))
        stem.with_suffix(".yml").write_text(await _result(page.aria_snapshot(timeout=_EVIDENCE_TIMEOUT)))


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _run_to_end(steps: Coroutine[Any, Any, None]) -> None:
    with suppress(StopIteration):
        steps.send(None)
        raise TypeError("run() returned something to await. Write it as `async def run(page, item):`.")
