"""`runner browse`. Each command is one call to a browser that `open` left running, so this module imports little."""

import re
from pathlib import Path
from typing import Any

import click

from browser_runner.cli.browse_client import call_and_print, close_browser, open_names
from browser_runner.cli.browse_verbs import MISSING, OPTIONAL_VERBS, VERBS, Verb
from browser_runner.errors import InputError

_WORD = re.compile(r"(?P<flag>--[\w-]+=?)?(?P<optional>\[)?(?P<name>\w+)?(?::(?P<kind>[n!*]))?\]?(?P<many>\.\.\.)?")


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["open", *VERBS, *OPTIONAL_VERBS, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if verb := (VERBS | OPTIONAL_VERBS).get(cmd_name):
            return _command(cmd_name, verb)
        if cmd_name in ("open", "serve"):
            from browser_runner.cli import browse_open

            return browse_open.open_browser if cmd_name == "open" else browse_open.serve
        if reason := MISSING.get(cmd_name.partition("-")[0]):
            raise InputError(f"{cmd_name} is a verb of Playwright's CLI that is not taken here: {reason}")
        return self.commands.get(cmd_name)


@click.group(cls=_Verbs)
@click.option("-s", "--name", default="default", metavar="NAME", help="Which browser. [default: default]")
@click.pass_context
def browse(ctx: click.Context, name: str) -> None:
    """Drive a sandboxed browser from the shell, with the verbs of Playwright's CLI.

    \b
    Example:
      runner browse open https://git.example.com --session git
      runner browse click e12
      runner browse close
    """
    ctx.obj = name.removeprefix("=")  # Playwright's spelling is -s=NAME.
    if not re.fullmatch(r"\w[\w.-]{0,39}", ctx.obj, re.ASCII):
        raise InputError("-s: a browser's name has up to 40 letters, digits, dots, - and _.")


@browse.command()
@click.pass_obj
def close(name: str) -> None:
    """Destroy the browser."""
    print(f"Closed {name}." if close_browser(name) else f"No browser named {name} is open.")


@browse.command("close-all")
def close_all() -> None:
    """Destroy every browser."""
    for name in open_names():
        close_browser(name)
        print(f"Closed {name}.")


@browse.command("list")
def list_browsers() -> None:
    """List the open browsers."""
    print("\n".join(open_names()) or "No browser is open.")


@browse.command()
def skill() -> None:
    """Print a SKILL.md that teaches a coding agent these commands."""
    lines = [Path(__file__).with_name("browse_skill.md").read_text(encoding="utf-8") + "| verb | |\n|---|---|"]
    for name, verb in VERBS.items():
        if not name.startswith(("set-", "clear-")):
            usage = re.sub(r"=\w+|:[n!*]", "", verb.usage)
            lines.append(f"| `{f'{name} {usage}'.strip()}` | {verb.help} |")
    print(
        *lines, "", "`runner browse --help` has the rest. `eval` and its kin work only if the policy says so.", sep="\n"
    )


def _command(name: str, verb: Verb) -> click.Command:
    tool_names: dict[str, str] = {}
    parameters: list[click.Parameter] = []
    for word in verb.usage.split():
        parts = _WORD.fullmatch(word)
        assert parts
        flag, kind = (parts["flag"] or "").rstrip("="), parts["kind"]
        argument = parts["name"] or flag[2:]
        tool_names[argument.lower()] = argument
        form: dict[str, Any] = {"type": _number} if kind == "n" else {}
        if flag:
            parameters.append(click.Option([flag, argument.lower()], is_flag=kind == "!", multiple=kind == "*", **form))
        else:
            count = -1 if parts["many"] else 1
            parameters.append(click.Argument([argument], required=not parts["optional"], nargs=count, **form))

    @click.pass_context
    def run(ctx: click.Context, /, **given: Any) -> None:
        arguments = {tool_names[key]: value for key, value in given.items() if not _is_absent(value)}
        ctx.exit(call_and_print(ctx.obj, f"browser_{verb.tool}", {**verb.fixed, **arguments}))

    # Text to type, and a distance to scroll, may begin with a dash.
    settings = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
    return click.Command(name, settings, run, parameters, verb.help)


def _number(text: str) -> float:
    number = float(text)
    if not abs(number) < 1e9:
        raise ValueError(f"{text} is out of range")
    return int(number) if number.is_integer() else number


def _is_absent(value: object) -> bool:
    return value is None or value is False or value == ()
