"""The process in which the service runs a command for a client or an approver.

Its stdin is one line of JSON from service/routes/commands.py, followed by the command's own input.
"""

import io
import json
import sys
from collections.abc import Mapping
from typing import Any

import click

from browser_runner.cli import exit_after, runner
from browser_runner.cli.params import as_words
from browser_runner.client.commands import SERVED, Params, names_stored_log
from browser_runner.errors import InputError
from browser_runner.store import scope

_NOT_TEXT = (click.types.BoolParamType, click.types.IntParamType, click.types.FloatParamType, click.Choice)


class _Masked(io.TextIOWrapper):
    """A standard stream on which each of `places` is replaced."""

    def __init__(self, descriptor: int, places: Mapping[str, str]) -> None:
        raw = open(descriptor, "wb", closefd=False)  # noqa: SIM115 - it lasts as long as the process
        super().__init__(raw, encoding="utf-8", errors="backslashreplace", line_buffering=True)
        self._places = sorted(places.items(), key=lambda pair: -len(pair[0]))

    def write(self, text: str, /) -> int:
        shown = text
        for place, stand_in in self._places:
            shown = shown.replace(place, stand_in)
        super().write(shown)
        return len(text)


def check_params(name: str, command: click.Command, params: Params) -> None:
    """Raise InputError for a parameter that could name a file or a program of the server. Nothing is opened first."""
    served, known = SERVED[name], {param.name: param for param in command.params}
    for key, value in params.items():
        if (param := known.get(key)) is None:
            raise InputError(f"The service's `runner {name}` has no option {key!r}. It may be another version.")
        is_one = not param.multiple and param.nargs == 1
        is_flag = isinstance(param, click.Option) and param.is_flag
        # A value of another form than its parameter takes would become the value of the next one.
        if not isinstance(value, bool if is_flag else str if is_one else list):
            raise InputError(f"`runner {name}`: {key} has a value of the wrong form.")
        if key == served.file:
            is_taken = value == "-" or names_stored_log(name, str(value))
        else:
            is_taken = key in served.text or isinstance(param.type, _NOT_TEXT)
        if not is_taken:
            spelt = param.opts[0] if isinstance(param, click.Option) else param.human_readable_name
            raise InputError(
                f"`runner {name}` does not take {spelt} through a service, which has its own policies and files.\n"
                "Leave it out. The operator can give it on the service's machine."
            )
    arguments = [param.name in params for param in command.params if isinstance(param, click.Argument)]
    if arguments != sorted(arguments, reverse=True):
        raise InputError(f"`runner {name}`: an argument is missing.")


def _find_command(name: str) -> click.Command:
    command: click.Command | None = runner
    for word in name.split():
        assert isinstance(command, click.Group)
        command = command.get_command(click.Context(command), word)
    assert command
    return command


def _run(instructions: Mapping[str, Any]) -> Any:
    name = instructions["command"]
    command = _find_command(name)
    check_params(name, command, instructions["params"])
    words = as_words(command, instructions["policy_params"] | instructions["params"])
    return command.main(words, prog_name=f"runner {name}", standalone_mode=False, obj=instructions["account"])


def main() -> None:
    instructions = json.loads(io.FileIO(0, closefd=False).readline())
    if instructions["client"]:
        scope.restrict_to(instructions["client"])
    sys.stdout = _Masked(1, instructions["places"] if SERVED[instructions["command"]].prints_paths else {})
    sys.stderr = _Masked(2, instructions["places"])
    exit_after(lambda: _run(instructions))


if __name__ == "__main__":
    main()
