"""`runner policy explain` and `runner policy learn`."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import click

from browser_runner.cli.run_options import policy_options
from browser_runner.errors import SignInNeeded
from browser_runner.policy_tools.explain import describe_request
from browser_runner.policy_tools.explain import explain as explain_request
from browser_runner.policy_tools.load import PolicyDraft, read_policy
from browser_runner.settings import load_settings
from browser_runner.terminal import one_line, say
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.model import Policy


@click.group()
def policy() -> None:
    """Explain a decision, or draft a policy from a run."""


@policy.command()
@policy_options
@click.argument("method")
@click.argument("url")
@click.option("--data", metavar="BODY", help="The request's body, or a message to send on a WebSocket.")
@click.option("--data-file", type=click.File("rb"), help="Read the body from a file; - is stdin.")
@click.option("--content-type", metavar="TYPE", help="The body's type. By default, JSON or a form, as it looks.")
@click.option("--header", "-H", "headers", multiple=True, metavar="'NAME: VALUE'", help="Add a header. Repeatable.")
@click.option("--actor", metavar="NAME", help="Whose taught writes count. [default: as in a run]")
@click.option("--json", "as_json", is_flag=True, help="Print {decision, tier, reason, rule, why, hint}.")
def explain(
    method: str,
    url: str,
    data: str | None,
    data_file: BinaryIO | None,
    content_type: str | None,
    headers: tuple[str, ...],
    actor: str | None,
    as_json: bool,
    policy: Path | None,
    session: tuple[str, ...],
    **flags: tuple[str, ...],
) -> None:
    """Say what a run would do with a request: allowed, denied or ask. Nothing is sent.

    METHOD is an HTTP method, or WS for a WebSocket.
    """
    if data is not None and data_file:
        raise click.UsageError("Give --data or --data-file, not both.")
    body = data_file.read() if data_file else os.fsencode(data or "")
    request = describe_request(method, url, body, content_type, headers)
    answer = explain_request(*_policy_and_facts(read_policy(policy, **flags), session, actor), request)
    if as_json:
        print(json.dumps(answer))
        return
    print(one_line(f"{answer['decision']}: {answer['why']}"))
    for key in ("tier", "reason", "rule"):
        if answer[key]:
            print(one_line(f"  {key + ':':8}{answer[key]}"))
    if answer["hint"]:
        print("To let it through, add:", *(f"  {one_line(line)}" for line in answer["hint"].split("\n")), sep="\n")


def _policy_and_facts(draft: PolicyDraft, session: tuple[str, ...], actor: str | None) -> tuple[Policy, Facts]:
    """As a run with these options would begin, with a person to ask."""
    settings = load_settings()
    if not (session or settings.session or draft.policy.session):
        return draft.finish(), Facts(can_ask=True)

    from browser_runner.check.reach import starting_facts
    from browser_runner.run.plan import Caller, make_plan
    from browser_runner.run.spec import RunSpec
    from browser_runner.store.database import Store

    with Store.open(settings) as store:
        spec = RunSpec(session=session, actor=actor, approvals="queue")
        try:
            plan = make_plan(spec, store, caller=Caller.ATTENDED_PROGRAM, draft=draft)
        except SignInNeeded:
            if not draft.narrows_session:
                raise
            say("runner: the session is not stored here, so this answer leaves out its taught rules.")
            return draft.finish(has_login=True), Facts(can_ask=True)
        return plan.policy, replace(starting_facts(plan, store), can_ask=True)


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
