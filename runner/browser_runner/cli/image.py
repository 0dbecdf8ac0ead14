"""`runner image`."""

import click

from browser_runner.sandbox.engine import open_engine
from browser_runner.settings import load_settings


@click.group()
def image() -> None:
    """Build the sandbox image."""


@image.command()
@click.option("--refresh", is_flag=True, help="Build it anew, to get Debian's latest Chromium and security fixes.")
def build(refresh: bool) -> None:
    """Build the image if it is missing, and print its name."""
    click.echo(open_engine(load_settings()).build_image(refresh=refresh))
