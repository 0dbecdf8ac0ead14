"""`runner policy explain` and `runner policy learn`."""

import json
import os
from pathlib import Path
from typing import BinaryIO

import click

from browser_runner.cli.run_options import policy_options
from browser_runner.policy_tools.explain import describe_request
from browser_runner.policy_tools.explain import explain as explain_request
from browser_runner.policy_tools.load import read_policy
from browser_runner.settings import load_settings
from browser_runner.terminal import one_line
from browser_runner_proxy.policy.sites import Site


@click.group()
def policy() -> None:
    """Explain a decision, or draft a policy from a run."""


@policy.command()
@policy_options
@click.argument("method")
@click.argument("url")
@click.option("--data", metavar="BODY", help="The request's body.")
@click.option("--data-file", type=click.File("rb"), help="Read the body from a file; - is stdin.")
@click.option("--content-type", metavar="TYPE", help="The body's type. By default, JSON or a form, as it looks.")
@click.option("--header", "-H", "headers", multiple=True, metavar="'NAME: VALUE'", help="Add a header. Repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print {decision, tier, reason, rule, why, hint}.")
def explain(
    method: str,
    url: str,
    data: str | None,
    data_file: BinaryIO | None,
    content_type: str | None,
    headers: tuple[str, ...],
    as_json: bool,
    policy: Path | None,
    session: str | None,
    **flags: tuple[str, ...],
) -> None:
    """Say what a run would do with a request: allowed, denied or ask. Nothing is sent.

    METHOD is an HTTP method, or WS for a WebSocket.
    """
    if data is not None and data_file:
        raise click.UsageError("Give --data or --data-file, not both.")
    body = data_file.read() if data_file else os.fsencode(data or "")
    request = describe_request(method, url, body, content_type, headers)
    draft = read_policy(policy, **flags)
    session = session or load_settings().session or draft.policy.session
    session_sites = _sites_of(session) if session and not draft.narrows_session else ()
    answer = explain_request(draft.finish(session_sites=session_sites, has_login=bool(session)), request)
    if as_json:
        print(json.dumps(answer))
        return
    print(one_line(f"{answer['decision']}: {answer['why']}"))
    for key in ("tier", "reason", "rule"):
        if answer[key]:
            print(one_line(f"  {key + ':':8}{answer[key]}"))
    if answer["hint"]:
        print("To let it through, add:", *(f"  {one_line(line)}" for line in answer["hint"].split("\n")), sep="\n")


def _sites_of(session: str) -> tuple[Site, ...]:
    from browser_runner.sessions.vault import Vault
    from browser_runner.store.database import Store

    with Store.open(load_settings()) as store:
        return Vault(store).sites(session)


@policy.command()
@click.argument("run")
def learn(run: str) -> None:
    """Print a draft policy that covers what RUN (an id or its beginning) did."""
    from browser_runner.audit.reading import read_events
    from browser_runner.policy_tools.learn import learn as draft_policy
    from browser_runner.store import runs
    from browser_runner.store.database import Store

    with Store.open(load_settings()) as store:
        info = runs.find(store, run)
        events = read_events(store, info.run_id)
        text = draft_policy(info.run_id, events, actor=info.actor, task=info.task, session=info.session)
    # TOML is UTF-8, whatever the terminal's encoding is.
    click.echo(text.encode(), nl=False)
