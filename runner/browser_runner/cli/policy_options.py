"""The options that say what a run may do, shared by every command that takes a policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_RULE = "'METHOD SITE/PATH'"
_OPTIONS = (
    click.option("--policy", "policy_file", type=Path, metavar="FILE", help="A policy file. Flags add to it."),
    click.option("--allow", multiple=True, metavar="SITE", help="Allow a site. Repeatable."),
    click.option("--assets", multiple=True, metavar="SITE", help="Allow GET and HEAD only, without credentials."),
    click.option("--private", multiple=True, metavar="SITE", help="Let a site resolve to a private address."),
    click.option("--read", multiple=True, metavar=_RULE, help="Let through a request that changes nothing."),
    click.option("--write", multiple=True, metavar=_RULE, help="Let through a change that can be undone."),
    click.option("--session", metavar="NAME", help="Use a stored login, and allow its sites."),
)


def policy_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds the parameters `policy_file`, `allow`, `assets`, `private`, `read`, `write` and `session`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
