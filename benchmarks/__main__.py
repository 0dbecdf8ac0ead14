"""Print the benchmarks as a Markdown table."""

import os
import pkgutil
import platform
import tempfile
from importlib import import_module
from pathlib import Path

import click
import pytest

from benchmarks import rows
from benchmarks.harness import measure, table_lines
from tests.support.containers import engine
from tests.support.environment import isolate

SUBJECTS = [module.name for module in pkgutil.iter_modules(rows.__path__)]


@click.command()
@click.argument("subjects", nargs=-1, type=click.Choice(SUBJECTS))
@click.option("--rounds", type=click.IntRange(1), help="Rounds for every row, in place of its own number.")
def main(subjects, rounds):
    """Measure SUBJECTS, or all of them."""
    software = f"Python {platform.python_version()}, Docker {engine().version()['Version']}"
    click.echo(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, {software}\n")
    click.echo("| work | contender | median (quartiles) | ratio (quartiles) | rounds |\n|---|---|---|---|---|")
    for subject in subjects or SUBJECTS:
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            isolate(patch, Path(folder))
            for row in import_module(f"{rows.__name__}.{subject}").rows(Path(folder)):
                click.echo("\n".join(table_lines(row, measure(row, rounds or row.rounds))))


if __name__ == "__main__":
    main()
