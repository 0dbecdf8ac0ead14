"""`runner ps` and `runner stop`."""

import json
import time

import click

from browser_runner.errors import RunnerError
from browser_runner.settings import load_store_settings
from browser_runner.store import runs
from browser_runner.store.clock import rough_span
from browser_runner.store.database import Store
from browser_runner.terminal import print_table

_HEADS = ["RUN", "STARTED", "STATE", "JOB", "ACTOR", "SESSION", "TASK"]


@click.command()
@click.option("--all", "-a", "past_too", is_flag=True, help="The latest 50 runs, live or not.")
@click.option("--json", "as_json", is_flag=True, help="A JSON list.")
def ps(past_too: bool, as_json: bool) -> None:
    """List live runs."""
    with Store.open(load_store_settings()) as store:
        found = runs.recent(store) if past_too else runs.live(store)
    if as_json:
        print(json.dumps([run.as_json() for run in found], indent=2))
    elif found:
        print_table(_HEADS, [_row(run, store.now()) for run in found])
    else:
        print("No run is on record." if past_too else "No run is live.")


@click.command()
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Stop every live run.")
@click.option("--wait", type=click.FloatRange(0), default=10, metavar="SECONDS", help="How long to wait (10).")
def stop(run: str | None, everything: bool, wait: float) -> None:
    """Stop RUN (an id or its beginning), and return once it has ended."""
    if everything == (run is not None):
        raise click.UsageError("Give a run or --all. `runner ps` lists the live runs.")
    with Store.open(load_store_settings()) as store:
        run_id = None if run is None else runs.find(store, run).run_id
        asked = runs.request_stop(store, run_id)
        if not asked:
            print(f"Run {run_id} has ended already." if run_id else "No run is live.")
        late = _wait_for_end(store, set(asked), wait)
    if late:
        places = "".join(f"\n  {run.run_id}: process {run.pid} on {run.host}" for run in late)
        raise RunnerError(f"Asked to stop, but not ended yet. A run stops as soon as its process responds:{places}")


def _row(run: runs.RunInfo, now: float) -> list[str]:
    state = "live" if run.live else run.outcome or "lost"
    age = f"{rough_span(now - run.started_at)} ago"
    return [run.run_id, age, state, run.job or "-", run.actor, run.session or "-", run.task or ""]


def _wait_for_end(store: Store, waiting: set[str], seconds: float) -> list[runs.RunInfo]:
    """Report each run as it ends, and return those that have not."""
    deadline = time.monotonic() + seconds
    while True:
        late = [run for run in runs.unended(store) if run.run_id in waiting]
        for run_id in sorted(waiting - {run.run_id for run in late}):
            print(f"Stopped {run_id}.", flush=True)
            waiting.remove(run_id)
        if not late or time.monotonic() > deadline:
            return late
        time.sleep(0.03)
