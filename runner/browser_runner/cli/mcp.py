"""`runner mcp`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli import mcp_flags
from browser_runner.cli.run_options import run_options, show_warnings, spec_from
from browser_runner.errors import InputError
from browser_runner.settings import load_settings

if TYPE_CHECKING:
    from browser_runner.mcp.options import Confirm

_HELP = {
    "timeout": "Close the browser after this long without a call. [default: 600]",
    "approvals": "Ask through the client where it can and queue too, only queue, or refuse. [default: ask]",
    "state": "A login for this server only.",
    "inputs": "A file or folder that the agent may upload.",
    "out": "The folder for downloads and saved results.",
}


class _McpCommand(click.Command):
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


@click.command(cls=_McpCommand)
@run_options
@click.option(
    "--confirm",
    type=click.Choice(["actions", "none"]),
    help="Ask a person before each action. [default: actions with a granted login, else none]",
)
@click.option("--watch", is_flag=True, help="Open the console, with a live view of the agent's browser.")
@mcp_flags.playwright_options
def mcp(
    confirm: "Confirm | None", watch: bool, viewport_size: str | None, blocked_origins: tuple[str, ...], **options: Any
) -> None:
    """Serve a sandboxed browser to an MCP client on stdio, with the tools of Playwright MCP.

    \b
    Example:
      runner mcp --allow git.example.com --storage-state state.json
    """
    from browser_runner.mcp.options import McpOptions
    from browser_runner.run.pending import prestart_sandbox
    from browser_runner.run.plan import Caller, make_plan
    from browser_runner.store.database import Store

    spec = spec_from(mcp_flags.as_run_options(options))
    if spec.state == Path("-"):
        raise InputError("--state -: stdin carries the client's messages. Name a file, or use --session NAME.")
    viewport = mcp_flags.parse_viewport(viewport_size) if viewport_size is not None else None
    settings = load_settings()
    with Store.open(settings) as store:
        plan = mcp_flags.block_origins(make_plan(spec, store, caller=Caller.MCP_CLIENT), blocked_origins)
        mcp_options = McpOptions.of(plan, confirm=confirm, viewport=viewport)
        show_warnings(plan)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with prestart_sandbox(settings, spec.image, None, harness=False) as pending:
            # The slow imports come here, while the container starts.
            import asyncio

            from browser_runner.cli.mcp_console import McpConsole
            from browser_runner.mcp.stdio import serve_stdio

            asyncio.run(serve_stdio(plan, store, mcp_options, pending, McpConsole(watch=watch)))
