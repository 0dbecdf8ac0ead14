"""A command's parameters as text, on their way to another process, and the --server that every command takes."""

import os
from copy import copy

import click

from browser_runner.client.commands import SERVED, Params, names_stored_log
from browser_runner.client.server import LOCAL, VARIABLE, find_server
from browser_runner.errors import InputError


def set_server(ctx: click.Context, option: click.Parameter | None, url: str | None) -> None:
    """Take --server. It goes into the environment, so that it also holds for the processes that a command starts."""
    if url is not None:
        find_server(url)
        if ctx.meta.setdefault("server", url) != url:
            raise InputError("--server is given more than once, and takes one value. Keep one.")
        os.environ[VARIABLE] = url


SERVER_OPTION = click.Option(
    ["--server"],
    metavar="URL",
    expose_value=False,
    callback=set_server,
    help=f"Work through this `runner serve`, or with `{LOCAL}` through none.",
)


def read_params(command: click.Command, args: list[str]) -> tuple[Params, list[str]]:
    """The parameters that are given, and the words that are left. click would silently keep the last of a repeat."""
    command = copy(command)  # It would keep the help option of this bare context, which lacks -h.
    ctx = click.Context(command, resilient_parsing=True, **command.context_settings)
    values, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option in given:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag) and given.count(option) > 1:
            raise InputError(f"{max(option.opts, key=len)} is given more than once, and takes one value. Keep one.")
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
    return {name: value for name, value in values.items() if isinstance(value, str | list | bool) and value != []}, rest


def as_words(command: click.Command, params: Params) -> list[str]:
    """The command line that has these parameters."""
    options, arguments = list[str](), list[str]()
    for param in command.params:
        if (value := params.get(param.name or "")) is None:
            continue
        if isinstance(value, bool):
            options += param.opts[:1] if value else param.secondary_opts[:1]
            continue
        for text in [value] if isinstance(value, str) else value:
            if isinstance(param, click.Option):
                options += [param.opts[0], text]
            else:
                arguments.append(text)
    return [*options, "--", *arguments]


def named_file(name: str, params: Params) -> str | None:
    """The file of this machine that a command is to read, if it is one of SERVED that reads any."""
    path = params.get(SERVED[name].file or "") if name in SERVED else None
    return path if isinstance(path, str) and (os.path.lexists(path) or not names_stored_log(name, path)) else None
