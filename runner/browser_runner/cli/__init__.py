"""The `runner` command. Each subcommand's module is imported only when it is used."""

import gc
import io
import sys
from collections.abc import Callable
from importlib import import_module

import click

from browser_runner.errors import Stopped, as_runner_error
from browser_runner.terminal import say

# name: (module, summary). The module defines a click command of that name.
COMMANDS = {
    "run": ("run", "Run a job in a throwaway sandbox."),
    "mcp": ("mcp", "Serve a sandboxed browser to an MCP client on stdio."),
    "browse": ("browse", "Drive a sandboxed browser from the shell, one command at a time."),
    "serve": ("serve", "Run the service: HTTP API, MCP, CDP, console and warm pool."),
    "service": ("service", "Install the service under an account of its own, or remove it."),
    "token": ("serve", "Print a token of the service."),
    "session": ("session", "Store, list and revoke logins."),
    "approvals": ("approvals", "List the questions that wait for a person."),
    "approve": ("approvals", "Answer a question with yes."),
    "deny": ("approvals", "Answer a question with no."),
    "ps": ("runs", "List live runs."),
    "stop": ("runs", "Stop a run, or all of them."),
    "undo": ("undo", "Reverse the writes of a run."),
    "status": ("status", "Show the engine, the image, the state folder and what is live."),
    "audit": ("audit", "Read and verify audit logs."),
    "policy": ("policy", "Explain a decision, or draft a policy from a run."),
    "check": ("check", "Check a run's set-up before trusting it."),
    "cache": ("cache", "Clear the sessions' caches of static files."),
    "image": ("image", "Build the sandbox image."),
    "key": ("key", "Print a new vault key."),
    "database": ("database", "Copy the state into PostgreSQL."),
}


class _LazyGroup(click.Group):
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from browser_runner.cli.params import SERVER_OPTION

        return [SERVER_OPTION, *super().get_params(ctx)]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command:
            from browser_runner.cli.routing import routed

            command = routed(name, command, rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="browser-runner")
def runner() -> None:
    """Let an agent use your logged-in websites without handing over the login."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # As on stderr: what the locale cannot show is spelt out.
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_after(lambda: runner.main(prog_name="runner", standalone_mode=False))


def exit_after(command: Callable[[], int | None]) -> None:
    """Call a click command, and exit with its code, or with that of its error and a plain message."""
    try:
        sys.exit(command())
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(Stopped.exit_code)
    except Exception as error:
        known = as_runner_error(error)
        say(f"runner: {known}")
        sys.exit(known.exit_code)
    finally:
        gc.freeze()  # Spares the interpreter a search for garbage as it exits.
