"""`runner serve`, and `runner token`."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from browser_runner.cli.run_options import run_options, spec_from
from browser_runner.client.server import LOCAL, Server, find_server
from browser_runner.errors import InputError
from browser_runner.settings import DATABASE_FILE, load_settings
from browser_runner.terminal import say
from browser_runner.web import tokens

# The options of `runner run` that an operator can give to every run. The others belong to one run, or one machine.
_SHARED = {
    *("allow", "assets", "private", "read", "write", "session", "secret", "save_storage", "actor"),
    *("timeout", "approval_timeout", "ca_file", "client_cert", "no_cache", "resolve", "image"),
    *("timezone", "locale", "device", "record"),
}


def _shared_options() -> list[click.Parameter]:
    return [option for option in reversed(run_options(click.Command(None)).params) if option.name in _SHARED]


def _number[Command: Callable[..., Any]](
    name: str, default: int, least: int, help: str, metavar: str = "N"
) -> Callable[[Command], Command]:
    return click.option(
        name, type=click.IntRange(least), default=default, show_default=True, metavar=metavar, help=help
    )


@click.command()
@click.option("--listen", default="127.0.0.1:8420", metavar="HOST:PORT", show_default=True, help="Where to listen.")
@click.option("--url", "urls", multiple=True, metavar="URL", help="A URL with a name that clients use. Repeatable.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=Path,
    metavar="PATH",
    help="Offer a policy, or a folder of them. Repeatable.",
)
@_number("--pool", 2, 0, "Keep this many sandboxes warm.")
@_number("--max-runs", 16, 1, "Run this many at once.")
@_number("--max-queue", 64, 0, "Let this many more wait, then answer 429.")
@_number("--max-disk", 10240, 1, "Hold this much of runs' input and output files.", "MIB")
@_number("--grace", 5, 0, "At shutdown, give live runs this long to end.", "SECONDS")
@click.option("--approvals", "mode", type=click.Choice(["queue", "deny"]), help="Queue questions, or refuse at once.")
@click.option("--tab-only", is_flag=True, help="Unlock the console for one tab at a time, and never for a device.")
@click.option("--preload", is_flag=True, help="Have waiting sandboxes load their policy's start page, with reads only.")
def serve(
    listen: str,
    urls: tuple[str, ...],
    policies: tuple[Path, ...],
    pool: int,
    max_runs: int,
    max_queue: int,
    max_disk: int,
    grace: int,
    mode: str | None,
    tab_only: bool,
    preload: bool,
    **options: Any,
) -> None:
    """Run the service: HTTP API, MCP, CDP, console and warm pool.

    The options that it shares with `runner run` apply to every run. A client can only narrow them.

    \b
    Example:
      runner serve --policy triage.toml
    """
    _refuse_other_server(listen, urls)
    from browser_runner.service import server
    from browser_runner.service.config import Config, Limits
    from browser_runner.store.database import Store

    if preload and not pool:
        raise InputError("--preload is for waiting sandboxes, and --pool 0 keeps none. Remove one of them.")
    settings = load_settings()
    spec = spec_from(
        {"policy": None, "env": (), **options},
        approvals=mode or ("queue" if settings.approvals == "ask" else settings.approvals),
        session=options["session"] or settings.sessions,
        actor=options["actor"] or settings.actor,
    )
    limits = Limits(pool, max_runs, max_queue, max_disk << 20, grace)
    with Store.open(settings) as store:
        server.serve(Config(settings, spec, policies, limits, tab_only, preload), store, listen, urls)


serve.params += _shared_options()


def _refuse_other_server(listen: str, urls: Sequence[str]) -> None:
    """A shell that is set up for a service's clients may start that very service, and no other."""
    service = find_server()
    if service is None or service.url in (url.removesuffix("/") for url in urls):
        return
    if service.is_installed or urlsplit(service.url).netloc.rpartition(":")[2] != listen.rpartition(":")[2]:
        raise InputError(
            f"This is a client of the service at {service.url}, and `runner serve` would start another.\n"
            f"If you mean that, add --server {LOCAL}."
        )


@click.command()
@click.option("--approver", is_flag=True, help="The token that approves and manages sessions. Keep it from agents.")
@click.option("--rotate", is_flag=True, help="First replace both tokens. A service takes them up when it restarts.")
def token(approver: bool, rotate: bool) -> None:
    """Print the service's client token.

    Run it with the service's RUNNER_HOME and key.
    """
    from browser_runner.store.database import Store

    role = tokens.Role.APPROVER if approver else tokens.Role.CLIENT
    if service := find_server():
        print(_token_of(service, role, rotate=rotate))
        return
    with Store.open(load_settings()) as store:
        if rotate:
            if tokens.given_token(store.settings, role):
                raise InputError(f"--rotate: {role.variable} gives this token. Change that, or unset it.")
            tokens.rotate(store)
            given = next((other for other in tokens.Role if tokens.given_token(store.settings, other)), None)
            kept = given and f"The {role} token was replaced, but not the {given} token, which {given.variable} gives."
            say(f"{kept or 'Both tokens were replaced.'} Restart the service: until then, it takes the old ones.")
        print(tokens.find_token(store, role))


def _token_of(service: Server, role: tokens.Role, *, rotate: bool) -> str:
    """The token that this account has for that service. One that the service does not take is not printed."""
    from browser_runner.client.connection import ServiceConnection
    from browser_runner.store.database import Store

    settings = load_settings()
    candidates = [tokens.given_token(settings, role), service.installed_token]
    if settings.database_url or (settings.home / DATABASE_FILE).exists():
        with suppress(InputError), Store.open(settings) as store:
            candidates.append(store.meta("key") and tokens.find_token(store, role))
    for candidate in filter(None, () if rotate else candidates):
        with suppress(InputError), closing(ServiceConnection(service, token=candidate)) as connection:
            if connection.role() is role:
                return candidate
    command = "token --rotate" if rotate else role.command.removeprefix("runner ")
    raise InputError(
        f"The service at {service.url} gives out no token, and lets no client replace one.\n"
        f"The operator can run {service.operator_runs(command)}."
    )
