"""`runner run`."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from browser_runner.cli.run_options import run_options, show_warnings, spec_from
from browser_runner.cli.startup import starting_up
from browser_runner.client.server import find_server
from browser_runner.errors import InputError
from browser_runner.run.result import failure_as_result
from browser_runner.sandbox.job import Job, read_items
from browser_runner.settings import Settings, load_settings
from browser_runner_guest.protocol import layout


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click drops the `--` that tells a command from a job file.
        given = list(args)
        rest = super().parse_args(ctx, args)
        before_job = given[: len(given) - len(ctx.params.get("words", ()))]
        ctx.meta["is_command"] = before_job[-1:] == ["--"]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS] (JOB | -- COMMAND) [ARGS]..."]


@click.command(cls=_RunCommand, context_settings={"allow_interspersed_args": False})
@run_options
@click.option("--trace", is_flag=True, help="Put a Playwright trace in --out.")
@click.option("--each", type=Path, metavar="ITEMS.jsonl", help="Call run(page, item) for each line; - is stdin.")
@click.option("--parallel", type=int, metavar="N", help="With --each, this many items at a time. [default: 1]")
@click.option("--watch", is_flag=True, help="Open the console, with a live view of this run.")
@click.option("--server", metavar="URL", help="Run it through `runner serve`. --policy then names one of its policies.")
@click.argument("words", nargs=-1)
@click.pass_context
def run(
    ctx: click.Context,
    /,
    words: tuple[str, ...],
    trace: bool,
    each: Path | None,
    parallel: int | None,
    watch: bool,
    server: str | None,
    **options: Any,
) -> None:
    """Run a job in a throwaway sandbox.

    JOB is a Python, JavaScript or TypeScript file, or a folder with one named `job`. It defines `run(page)`, or is a
    plain Playwright script. Options go before it; what follows it is the job's.

    \b
    Example:
      runner run --allow git.example.com --state state.json job.py
    """
    job = _read_job(words, is_command=ctx.meta["is_command"], trace=trace)
    if each == options["state"] == Path("-"):
        raise InputError("--each and --state cannot both read stdin. Name a file for one.")
    if each:
        job = job.for_each(read_items(each), 1 if parallel is None else parallel)
    elif parallel is not None:
        raise InputError("--parallel says how many items of --each run at a time. Add --each ITEMS.jsonl.")
    if trace and options["out"] is None:
        raise InputError("--trace puts its file in --out, which is not given. Add --out DIR.")
    settings = load_settings()
    if service := find_server(server):
        from browser_runner.cli.remote import run_remotely
        from browser_runner.client.run import refused_option

        if watch:
            raise refused_option(service, "--watch")
        sys.exit(run_remotely(service, spec_from(options, job=job), settings))

    sys.exit(_run_here(job, options, settings, watch=watch))


def _run_here(job: Job, options: dict[str, Any], settings: Settings, *, watch: bool) -> int:
    with ExitStack() as cleanup, ExitStack() as start_up:
        start_up.enter_context(starting_up())
        start_up.enter_context(failure_as_result(options["result"]))
        import asyncio

        from browser_runner.run.pending import create_sandbox

        # The engine makes the empty container while the rest is imported and the input is checked.
        spec, began = spec_from(options, job=job), time.monotonic()
        pending = create_sandbox(settings, spec.image, job, harness=True, emulation=spec.emulation())
        cleanup.enter_context(pending)

        from browser_runner.cli.foreground import run_in_foreground
        from browser_runner.run.plan import Caller, make_plan
        from browser_runner.store.database import Store

        store = cleanup.enter_context(Store.open(settings))
        plan = make_plan(spec, store, caller=Caller.WATCHED_COMMAND if watch else Caller.COMMAND)
        show_warnings(plan)
        # A keyring or a piped login can keep the plan waiting for longer than the guest waits.
        usable = pending if time.monotonic() - began < layout.BOOT_WAIT / 2 else None
        return asyncio.run(run_in_foreground(plan, store, usable, watch=watch, on_started=start_up.close))


def _read_job(words: tuple[str, ...], *, is_command: bool, trace: bool) -> Job:
    if is_command:
        return Job.from_command(words, trace)
    if not words:
        raise InputError("No job was given. Name a job's file, or a command after `--`: runner run --allow SITE job.py")
    return Job.from_file(Path(words[0]), words[1:], trace)
