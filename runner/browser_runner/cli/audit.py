"""`runner audit show` and `runner audit verify`."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import click

from browser_runner.audit.reading import find_log, log_ids, read_events, read_lines
from browser_runner.audit.table import overview_lines, table_lines
from browser_runner.audit.views import VIEWS, View, with_recorded
from browser_runner.errors import InputError
from browser_runner.settings import load_store_settings
from browser_runner.store.database import Store
from browser_runner.store.ids import looks_like_id
from browser_runner.store.retention import sweep
from browser_runner.terminal import one_line

if TYPE_CHECKING:
    from browser_runner.audit.verify import ChainStatus


@click.group()
def audit() -> None:
    """Read and verify audit logs."""


@audit.command()
@click.argument("run", required=False)
@click.option("--all", "all_logs", is_flag=True, help="Every stored log, with imports, exports and revocations.")
@click.option("--writes", is_flag=True, help="Only the writes, sent or refused.")
@click.option("--everything", is_flag=True, help="Also the allowed reads that are not pages, such as scripts.")
@click.option("--json", "as_json", is_flag=True, help="Every event, one JSON object a line, as in the file of --audit.")
def show(run: str | None, all_logs: bool, writes: bool, everything: bool, as_json: bool) -> None:
    """Show the events of RUN (an id or its beginning), or of the latest run."""
    if all_logs and run is not None:
        raise click.UsageError("Give a run or --all, not both.")
    if writes and (everything or as_json):
        raise click.UsageError("--writes leaves events out, and --everything and --json leave none out. Keep one.")
    view: View = "writes" if writes else "all" if everything else "notable"
    with Store.open(load_store_settings()) as store:
        sweep(store)
        for number, run_id in enumerate(log_ids(store) if all_logs else [find_log(store, run)]):
            if number and not as_json:
                print()
            lines = read_lines(store, run_id) if as_json else _for_people(store, run_id, view)
            sys.stdout.writelines(f"{line}\n" for line in lines)


def _for_people(store: Store, run_id: str, view: View) -> Iterator[str]:
    overview = overview_lines(with_recorded(store, run_id, read_events(store, run_id)))
    table = table_lines(with_recorded(store, run_id, filter(VIEWS[view], read_events(store, run_id))))
    # A terminal is left showing the end of a long table, and a file or a pager its start.
    return chain(table, [""], overview) if sys.stdout.isatty() else chain(overview, table)


@audit.command()
@click.argument("file", required=False)
def verify(file: str | None) -> None:
    """Say whether a log is intact, altered or unfinished. Exits 0 only for intact.

    FILE is a file of --audit, - for stdin, or the id of a stored run. Without it, all stored logs are checked.
    """
    from browser_runner.audit.verify import overall

    with Store.open(load_store_settings()) as store:
        findings = _findings(store, file)
    if not findings:
        raise InputError(f"There is no audit log in {store.location} yet. Name a file to check that.")
    state = overall(findings)
    logs = sum(finding.run_id is not None for finding in findings)
    print(f"{state}: {_count(logs, 'log')}, {_count(sum(finding.events for finding in findings), 'event')} verified")
    for finding in findings:
        if finding.state != "intact":
            run = f" run {finding.run_id[:40]}:" if finding.run_id else ""
            print(one_line(f"  {finding.state}:{run} {finding.why}"))
    sys.exit(0 if state == "intact" else 1)


def _findings(store: Store, file: str | None) -> list["ChainStatus"]:
    from browser_runner.audit.verify import verify_file, verify_stored

    if file is None:
        sweep(store)
        return list(verify_stored(store))
    if looks_like_id(file) and not os.path.lexists(file):
        return list(verify_stored(store, [find_log(store, file)]))
    try:
        with click.open_file(file, encoding="utf-8-sig", errors="replace") as lines:
            return verify_file(store.keys, lines)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
