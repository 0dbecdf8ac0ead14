"""The options of a run as flags, for the commands that take all or some of them."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

from browser_runner.errors import InputError
from browser_runner.run.spec import FLAGS, OPTIONS, RunSpec
from browser_runner.terminal import one_line, say

if TYPE_CHECKING:
    from browser_runner.run.plan import Plan


def with_options[Command: Callable[..., Any]](command: Command, names: Iterable[str]) -> Command:
    """Add a flag, and so a keyword parameter, for each of these fields of RunSpec."""
    defaults = RunSpec()
    for name in reversed(list(names)):
        option, default = OPTIONS[name], getattr(defaults, name)
        kind = click.Choice(option.type) if isinstance(option.type, tuple) else option.type
        form: dict[str, Any] = (
            {"is_flag": True} if default is False else {"type": kind, "multiple": default is not None}
        )
        command = click.option(FLAGS[name], name, metavar=option.metavar, help=option.help, **form)(command)
    return command


def run_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add every option of a run. `spec_from` takes them."""
    return with_options(command, OPTIONS)


def policy_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that say what a run may do."""
    return with_options(command, ("policy", "allow", "assets", "private", "read", "write", "session"))


def spec_from(options: Mapping[str, Any], **more: Any) -> RunSpec:
    return RunSpec(**{**options, "env": dict(map(parse_variable, options["env"])), **more})


def show_warnings(plan: "Plan") -> None:
    for warning in plan.login.warnings:
        say(f"runner: {one_line(warning)}")


def parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError('--env takes KEY=VALUE. To pass on a variable of yours, write --env KEY="$KEY".')
    return name, value
