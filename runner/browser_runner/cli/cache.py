"""`runner cache`."""

import click

from browser_runner.settings import load_settings
from browser_runner.store.cache_files import remove_caches


@click.group()
def cache() -> None:
    """Manage the static files that are kept for each session."""


@cache.command()
def clear() -> None:
    """Delete every session's cached files on this machine. Logins stay."""
    click.echo(f"Cleared {remove_caches(load_settings().home) / 1e6:.1f} MB.")
