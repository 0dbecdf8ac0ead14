"""What the `runner session` commands share: their options, each checked as it is read, and the vault."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from browser_runner.cli.run_options import with_options
from browser_runner.errors import reading
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.options import parse_signed_out, parse_start_url, parse_token_endpoint
from browser_runner.settings import load_settings, load_store_settings, parse_duration
from browser_runner.store.database import Store

if TYPE_CHECKING:
    from browser_runner_proxy.policy.sites import Site

type Command = Callable[..., None]

REACH = ("ca_file", "client_cert", "resolve")

port_option = click.option("--port", type=click.IntRange(0, 65535), default=0, help="The live view's local port.")


@contextmanager
def open_sessions(*, for_a_run: bool = True) -> Iterator[tuple[Store, Sessions]]:
    """Without `for_a_run`, a mistake in a setting that only runs need does not stand in the way."""
    from browser_runner.approvals.queue import local_user

    with Store.open(load_settings() if for_a_run else load_store_settings()) as store:
        yield store, Sessions(store, local_user())


def reach_options(command: Command) -> Command:
    """The options by which a sandbox reaches the sites."""
    return with_options(command, REACH)


def site_option(
    help: str, *, required: bool = False, names: tuple[str, str] = ("--site", "sites")
) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, required=required, metavar="SITE", callback=_parsed(_site), help=help)


def session_options(*, ttl: str | None) -> Callable[[Command], Command]:
    """An option for each field of `SessionOptions`, but for `unattended`. `set` has no default `ttl`."""
    after = f"Delete the session after this long, such as 8h or 30d ({ttl or 'counted from now'})."
    options = [
        click.option("--ttl", default=ttl, metavar="DURATION", callback=_parsed(parse_duration), help=after),
        click.option("--shared/--no-shared", default=None, help="Let any actor use it, not only the first."),
        click.option("--exclusive/--no-exclusive", default=None, help="Make its runs take turns."),
        click.option("--account", metavar="LABEL", help="Whose login it is; shown with each question."),
        click.option("--shield", multiple=True, metavar="NAME", help="Give jobs a stand-in for this cookie or key."),
        click.option("--readable", multiple=True, metavar="NAME", help="Give jobs this cookie's or key's real value."),
        click.option(
            "--signed-out",
            multiple=True,
            metavar="URL-PATTERN",
            callback=_parsed(parse_signed_out),
            help="A sign-in page: a run that is sent there is signed out. Repeatable.",
        ),
        click.option(
            "--start-url", metavar="URL", callback=_parsed(parse_start_url), help="Where `check` and `teach` begin."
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


def _parsed(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_: click.Context, parameter: click.Parameter, value: Any) -> object:
        with reading(parameter.opts[0]):
            if isinstance(value, tuple):
                return tuple(map(parse, value))
            return None if value is None else parse(value)

    return callback


def _site(text: str) -> "Site":
    from browser_runner_proxy.policy.sites import Site

    return Site.parse(text)
