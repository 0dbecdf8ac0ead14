"""The console of an agent's browser. It is slow to import and opens a port, so it starts when it is first needed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from browser_runner.errors import RunnerError
from browser_runner.sessions.browsers import has_screen
from browser_runner.terminal import say

if TYPE_CHECKING:
    from browser_runner.console.local import LocalConsole
    from browser_runner.mcp.browser import AgentBrowser
    from browser_runner.run.run import Run

_TICK = 0.2


class McpConsole:
    def __init__(self, *, watch: bool) -> None:
        self._watch = watch
        self._console: LocalConsole | None = None
        self._starting = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None
        self._stack = AsyncExitStack()

    def note_start(self, run: "Run") -> None:
        if self._console:
            self._console.add(run)
        elif self._watch:
            if self._watching:
                self._watching.cancel()
            self._watching = asyncio.create_task(self._keep_offering(run))

    @asynccontextmanager
    async def offer_view(self, run: "Run") -> AsyncIterator[str]:
        """The link unlocks the console. MCP clients log our stderr, so only the bare address may go there."""
        async with self._starting:
            if self._console is None:
                local = await asyncio.to_thread(import_module, "browser_runner.console.local")
                console = await self._stack.enter_async_context(local.LocalConsole(run.store, run.plan.spec))
                self._console = console
                say(f"runner: the console is at {console.url} (`runner token --approver` prints its token).")
        assert self._console
        self._console.add(run)
        with self._console.opened_link(run.id, only_this_run=False) as link:
            yield link

    async def bring_questions(self, browser: "AgentBrowser") -> None:
        """Open the console, where there is a screen, whenever questions wait that no form will answer."""
        questions = browser.questions
        while True:
            if browser.run and questions.need_console() and has_screen():
                try:
                    async with self.offer_view(browser.run):
                        questions.in_console = True
                        while questions.open:
                            await asyncio.sleep(_TICK)
                except RunnerError as error:
                    say(f"runner: {error}")
                    return
                finally:
                    questions.in_console = False
            await asyncio.sleep(_TICK)

    async def aclose(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        await self._stack.aclose()

    async def _keep_offering(self, run: "Run") -> None:
        try:
            async with self.offer_view(run):
                await asyncio.Future()
        except RunnerError as error:
            say(f"runner: --watch: {error}")
