"""`runner mcp`, and the start of an agent's browser, which `runner browse` shares."""

import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli import mcp_flags
from browser_runner.cli.run_options import run_options, show_warnings, spec_from
from browser_runner.errors import InputError, SignInNeeded
from browser_runner.settings import load_settings

if TYPE_CHECKING:
    from browser_runner.cli.mcp_console import McpConsole
    from browser_runner.mcp.browser import AgentBrowser
    from browser_runner.mcp.options import Confirm
    from browser_runner.mcp.tools import Tool
    from browser_runner.store.database import Store

type Front = Callable[["AgentBrowser"], Coroutine[Any, Any, None]]

_HELP = {
    "timeout": "Close the browser after this long without a call. [default: 600]",
    "approvals": "Ask through the client where it can and queue too, only queue, or refuse. [default: ask]",
    "state": "A login for this browser only.",
    "inputs": "A file or folder that the agent may upload.",
    "out": "The folder for downloads and saved results.",
}


class AgentCommand(click.Command):
    """A command that starts an agent's browser."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        for option in self.params:
            if isinstance(option, click.Option):
                option.help = _HELP.get(option.name or "", option.help)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            mcp_flags.explain_refusal(error.option_name)
            raise


def agent_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that `serve_agent` takes."""
    own = (
        click.option(
            "--confirm",
            type=click.Choice(["actions", "none"]),
            help="Ask a person before each action. [default: actions with a granted login, else none]",
        ),
        click.option("--web", is_flag=True, help="Add a signed-out reader of the open web."),
        click.option("--watch", is_flag=True, help="Open the console, with a live view of the agent's browser."),
        click.option(
            "--save-job", type=Path, metavar="FILE", help="Write the agent's steps as a job for `runner run`."
        ),
    )
    command = mcp_flags.playwright_options(command)
    for option in reversed(own):
        command = option(command)
    return run_options(command)


@click.command(cls=AgentCommand)
@agent_options
def mcp(**options: Any) -> None:
    """Serve a sandboxed browser to an MCP client on stdio, with the tools of Playwright MCP.

    \b
    Example:
      runner mcp --allow git.example.com --storage-state state.json
    """

    def serve(browser: "AgentBrowser") -> Coroutine[Any, Any, None]:
        from browser_runner.mcp.server import serve_stdio

        return serve_stdio(browser)

    serve_agent(serve, (), **options)


def serve_agent(
    front: Front,
    extra_tools: Sequence["Tool"],
    *,
    confirm: "Confirm | None",
    web: bool,
    watch: bool,
    save_job: Path | None,
    caps: Sequence[str],
    viewport_size: str | None,
    blocked_origins: Sequence[str],
    **options: Any,
) -> None:
    """Start a browser, and let `front` pass it an agent's calls until that returns or a signal comes."""
    from browser_runner.mcp.options import McpOptions
    from browser_runner.mcp.tools import READ_WEB, VISION
    from browser_runner.run.pending import prestart_sandbox
    from browser_runner.run.plan import Caller, Plan, make_plan
    from browser_runner.store.database import Store

    spec = spec_from(mcp_flags.as_run_options(options))
    if spec.state == Path("-"):
        raise InputError("--state -: stdin carries the client's messages. Name a file, or use --session NAME.")
    viewport = mcp_flags.parse_viewport(viewport_size) if viewport_size is not None else None
    if viewport and spec.device:
        raise InputError("--viewport-size and --device each set the page's size. Keep one of them.")
    vision = VISION if mcp_flags.wants_vision(caps) else ()
    settings = load_settings()
    with Store.open(settings) as store, ExitStack() as stack:

        @cache
        def get_plan() -> Plan:
            plan = mcp_flags.block_origins(make_plan(spec, store, caller=Caller.MCP_CLIENT), blocked_origins)
            show_warnings(plan)
            return plan

        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            offered = McpOptions.of(plan := get_plan(), confirm=confirm)
            pending = stack.enter_context(
                prestart_sandbox(settings, spec.image, None, harness=False, emulation=plan.emulation)
            )
        except SignInNeeded:
            # A client shows nothing of a server that exits, so each call tells the agent until a person signs in.
            offered, pending = McpOptions.before_sign_in(spec, settings, confirm=confirm), None
        # The slow imports come here, while the container starts.
        import asyncio

        from browser_runner.cli.mcp_console import McpConsole
        from browser_runner.mcp.browser import AgentBrowser
        from browser_runner.mcp.job_file import JobFile

        added = (*vision, *[READ_WEB] * (web and READ_WEB not in offered.tools))
        console = McpConsole(watch=watch)
        browser = AgentBrowser(
            get_plan,
            store,
            pending,
            replace(offered, tools=(*offered.tools, *extra_tools, *added), viewport=viewport),
            job_file=JobFile(save_job) if save_job else None,
            offer_view=console.offer_view,
            on_start=console.note_start,
        )
        asyncio.run(_serve(front, browser, console, store))


async def _serve(front: Front, browser: "AgentBrowser", console: "McpConsole", store: "Store") -> None:
    import asyncio

    from browser_runner.signals import on_stop_signal

    leaving = asyncio.Event()
    on_stop_signal(leaving.set)
    async with aclosing(console), browser:
        serving = asyncio.create_task(front(browser))
        serving.add_done_callback(lambda _: leaving.set())
        bringing = asyncio.create_task(console.bring_questions(browser))
        await leaving.wait()
        bringing.cancel()
    if not serving.done():
        # The SDK reads stdin in a thread that cannot be interrupted. The run has ended, and all is stored.
        store.close()
        os._exit(0)
    serving.result()
