"""`runner undo`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from browser_runner.cli.run_options import show_warnings
from browser_runner.errors import InputError
from browser_runner.settings import load_settings
from browser_runner.terminal import one_line, say


@click.command()
@click.argument("run")
@click.option("--dry-run", is_flag=True, help="Only show the plan.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before starting.")
@click.option("--skip", multiple=True, type=int, metavar="NUMBER", help="Leave this write as it is. Repeatable.")
@click.option("--session", multiple=True, metavar="NAME", help="Use this stored login. [default: the run's own]")
@click.option("--state", type=Path, metavar="FILE", help="The login, if the run's was not stored; - is stdin.")
@click.option("--grant", multiple=True, metavar="SITE", help="Borrow a site's login from your own browser.")
@click.option("--actor", metavar="NAME", help="Who acts. [default: the run's own]")
@click.option("--approvals", type=click.Choice(["ask", "queue", "deny"]), help="For what an undo job needs approved.")
@click.option("--ca-file", type=Path, metavar="FILE", help="Trust this CA. [default: the run's own]")
@click.option("--audit", type=Path, metavar="FILE", help="Also append the undo's audit events to a file.")
@click.option("--timeout", type=float, metavar="SECONDS", help="The time limit of each sandbox. [default: 600]")
def undo(run: str, dry_run: bool, yes: bool, skip: tuple[int, ...], **options: Any) -> None:
    """Reverse the writes of RUN (an id or its beginning), newest first, as its rules' `undo` keys say.

    It shows the plan and asks first. What has been reversed is never sent again.
    """
    from browser_runner.approvals.prompt import has_terminal
    from browser_runner.store.database import Store
    from browser_runner.undo.rounds import base_plan, into_rounds
    from browser_runner.undo.writes import PastRun, plan_lines

    # RUNNER_SESSION may name another account than the one that made the writes.
    with Store.open(replace(load_settings(), session=None)) as store:
        past = PastRun.find(store, run)
        pending = past.pending(skip)
        rounds = list(into_rounds(pending))
        print(f"Run {past.run_id} sent {len(past.writes) or 'no'} write{'' if len(past.writes) == 1 else 's'}.")
        for line in plan_lines(past, pending):
            print(line)
        for url in dict.fromkeys(url for each in rounds if each.batch for url in each.batch.pages):
            print(one_line(f"{url} is loaded first, for its anti-CSRF token."))
        if past.writes and not pending:
            print("There is nothing to send.")
        sys.stdout.flush()
        if dry_run or not pending:
            return

        if not (yes or (has_terminal() and options["state"] != Path("-") and sys.stdin.isatty())):
            raise InputError("Nothing was sent: there is no terminal to ask at. Add --yes to carry out this plan.")
        base = base_plan(past, options)
        show_warnings(base)
        account = one_line(base.account or "no login")
        if not (yes or click.confirm(f"Reverse {len(pending)} of them, with {account}?", err=True)):
            say("Nothing was sent.")
            sys.exit(1)

        import asyncio

        from browser_runner.undo.execute import execute_undo

        sys.exit(asyncio.run(execute_undo(past, base, rounds)))
