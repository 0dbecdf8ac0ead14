"""`runner database copy`."""

from dataclasses import replace

import click

from browser_runner.errors import InputError
from browser_runner.settings import DATABASE_FILE, load_store_settings
from browser_runner.store.database import Store
from browser_runner.store.moving import copy_state


@click.group()
def database() -> None:
    """Copy the state into PostgreSQL."""


@database.command()
def copy() -> None:
    """Copy the SQLite state in RUNNER_HOME into the empty database at RUNNER_DATABASE_URL.

    Records stay sealed, so every machine that uses the database needs the same key.
    """
    settings = load_store_settings()
    if not settings.database_url:
        raise InputError("Name the target in RUNNER_DATABASE_URL, as postgresql://user:password@host/database.")
    if not (settings.home / DATABASE_FILE).is_file():
        raise InputError(f"There is no state in {settings.home} to copy. RUNNER_HOME names the folder.")
    with Store.open(replace(settings, database_url=None)) as source, Store.open(settings) as target:
        counts = copy_state(source, target)
    print(f"Copied to {target.location}: sessions {counts['sessions']}, runs {counts['runs']}, ", end="")
    print(f"audit events {counts['events']}.")
    print(f"{source.location} is left as it was. Stop using it: two copies of a login sign each other out.")
