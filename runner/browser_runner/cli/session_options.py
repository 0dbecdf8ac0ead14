"""The options that the `runner session` commands share, each checked as it is read."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from browser_runner.errors import InputError
from browser_runner.sessions.terms import parse_signed_out, parse_token_endpoint
from browser_runner.settings import parse_duration

if TYPE_CHECKING:
    from browser_runner_proxy.policy.sites import Site

type Command = Callable[..., None]


def _parsed(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_: click.Context, parameter: click.Parameter, value: Any) -> object:
        try:
            if isinstance(value, tuple):
                return tuple(map(parse, value))
            return None if value is None else parse(value)
        except ValueError as error:
            raise InputError(f"{parameter.opts[0]}: {error}") from None

    return callback


def _site(text: str) -> "Site":
    from browser_runner_proxy.policy.sites import Site

    return Site.parse(text)


def site_option(
    help: str, *, required: bool = False, names: tuple[str, str] = ("--site", "sites")
) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, required=required, metavar="SITE", callback=_parsed(_site), help=help)


def terms_options(*, ttl: str) -> Callable[[Command], Command]:
    """One option for each field of `Terms`, but for `unattended`, which only a grant has."""
    options = [
        click.option(
            "--ttl",
            default=ttl,
            metavar="DURATION",
            callback=_parsed(parse_duration),
            help=f"Delete the session after this long, such as 8h or 30d ({ttl}).",
        ),
        click.option("--shared", is_flag=True, help="Let any actor use it, not only the first."),
        click.option("--exclusive", is_flag=True, help="Make its runs take turns."),
        click.option("--account", metavar="LABEL", help="Whose login it is; shown with each question."),
        click.option("--readable", multiple=True, metavar="COOKIE", help="Give jobs this cookie's real value."),
        click.option(
            "--signed-out",
            metavar="URL-PATTERN",
            callback=_parsed(parse_signed_out),
            help="The sign-in page: a run that is sent there is signed out.",
        ),
        click.option(
            "--token-endpoint",
            metavar="URL",
            callback=_parsed(parse_token_endpoint),
            help="Where an OAuth login refreshes its tokens.",
        ),
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
