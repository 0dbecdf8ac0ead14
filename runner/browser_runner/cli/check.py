"""`runner check`."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from itertools import chain
from typing import Any

import click

from browser_runner.cli.run_options import run_options, spec_from
from browser_runner.settings import load_settings


@click.command()
@run_options
@click.option("--json", "as_json", is_flag=True, help="{ok, items: [{id, title, status, findings}]}")
@click.argument("job", nargs=-1)
def check(as_json: bool, job: tuple[str, ...], **options: Any) -> None:
    """Check the set-up of a run with these options, and prove a real sandbox's isolation on this engine.

    Each item is a pass, a fail, or yours to confirm. It exits 1 on a fail. It runs no JOB and dials none of your sites.
    """
    from browser_runner.check.isolation import sandbox_items
    from browser_runner.check.login import login_items
    from browser_runner.check.reach import reach_items
    from browser_runner.check.setup import setup_items
    from browser_runner.run.plan import Caller, make_plan
    from browser_runner.store.database import Store

    items = []
    with Store.open(load_settings()) as store:
        plan = make_plan(spec_from(options), store, caller=Caller.COMMAND)
        for item in chain(
            setup_items(click.get_current_context().obj),
            login_items(plan, store),
            reach_items(plan, store),
            sandbox_items(plan, store),
        ):
            items.append(item)
            if not as_json:
                print(*item.lines(), sep="\n", flush=True)
    counts = Counter(item.status for item in items)
    if as_json:
        print(json.dumps({"ok": not counts["fail"], "items": list(map(asdict, items))}, indent=2))
    else:
        print(f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['confirm']} yours to confirm.")
    sys.exit(1 if counts["fail"] else 0)
