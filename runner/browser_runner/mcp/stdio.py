"""Serving one client on stdin and stdout, until it leaves or a signal comes."""

import asyncio
import os
from contextlib import aclosing
from typing import Any

from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from browser_runner.mcp.browser import Browser
from browser_runner.mcp.options import McpOptions
from browser_runner.mcp.server import make_server
from browser_runner.mcp.takeover import Console, takeover_tools
from browser_runner.run.pending import PendingSandbox
from browser_runner.run.plan import Plan
from browser_runner.signals import on_stop_signal
from browser_runner.store.database import Store


async def serve_stdio(plan: Plan, store: Store, options: McpOptions, first: PendingSandbox, console: Console) -> None:
    leaving = asyncio.Event()
    on_stop_signal(leaving.set)
    host_tools = takeover_tools(plan, console.offer_view)
    browser = Browser(plan, store, first, options, host_tools=host_tools, on_start=console.note_start)
    async with aclosing(console), browser:
        serving = asyncio.create_task(_serve(make_server(browser)))
        serving.add_done_callback(lambda _: leaving.set())
        await leaving.wait()
    if not serving.done():
        # The SDK reads stdin in a thread that cannot be interrupted. The run has ended, and all is stored.
        store.close()
        os._exit(0)
    serving.result()


async def _serve(server: Server[Any]) -> None:
    try:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    except* BrokenPipeError:
        pass  # The client left without reading its last reply.
