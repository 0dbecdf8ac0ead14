"""The console of `runner mcp`. It is slow to import and opens a port, so it starts only when it is first needed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from browser_runner.errors import RunnerError
from browser_runner.terminal import say

if TYPE_CHECKING:
    from browser_runner.console.local import LocalConsole
    from browser_runner.run.run import Run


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
