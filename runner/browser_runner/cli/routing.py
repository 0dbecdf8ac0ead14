"""Where a command runs: here, through a service, or under the account of the installed one.

Every command passes through `_dispatch`, so none can ignore --server: one that nothing here knows is refused.
"""

import os
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

import click

from browser_runner.cli.params import SERVER_OPTION, read_params, set_server
from browser_runner.client.commands import Params
from browser_runner.client.server import VARIABLE, Server, find_server
from browser_runner.installation import layout

# These call `find_server` themselves, or talk to a process of `browse open`, which does.
_OWN_CLIENTS = ("run", "serve", "token", "browse")


def routed(name: str, command: click.Command, args: list[str]) -> click.Command:
    """A copy of the command that takes --server and is dispatched. `args` are the words after its name."""
    command = copy(command)
    # A command that takes unknown options as text, such as `browse type`, has --server before its name.
    if not (command.context_settings.get("ignore_unknown_options") or any(p.name == "server" for p in command.params)):
        command.params = [*command.params, SERVER_OPTION]
    params, rest = read_params(command, args)
    if isinstance(command, click.Group) and rest and (found := command.get_command(click.Context(command), rest[0])):
        subcommand = routed(f"{name} {rest[0]}", found, rest[1:])
        command.get_command = lambda ctx, cmd_name: subcommand  # type: ignore[method-assign]
    elif command.callback:
        command.callback = partial(_dispatch, name, command.callback, params)
    return command


def _dispatch(name: str, callback: Callable[..., Any], params: Params, /, **values: Any) -> Any:
    ctx = click.get_current_context()
    set_server(ctx, None, values.get("server"))
    params.pop("server", None)
    if layout.is_the_service():
        from browser_runner.installation.accounts import adopt_environment

        adopt_environment()
    elif layout.is_the_operator() and not os.environ.get(VARIABLE, "").strip() and not name.startswith("service "):
        from browser_runner.cli.as_operator import run_as_operator

        run_as_operator(name, ctx.command, params)
    if (
        (server := find_server()) is None
        or name.split()[0] in _OWN_CLIENTS
        or _is_the_same_anywhere(name, values, server)
    ):
        return callback(**values)
    from browser_runner.cli.remote import run_through

    return run_through(server, name, params, values)


def _is_the_same_anywhere(name: str, values: Mapping[str, Any], server: Server) -> bool:
    """Whether the command uses no state and no engine, or manages this very service."""
    if name == "key":
        return not values["forget"]
    return name == "image name" or (name.startswith("service ") and server.is_installed)
