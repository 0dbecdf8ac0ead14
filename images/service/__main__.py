"""Build the service's image from this checkout, and print its name."""

import tempfile
import tomllib
from pathlib import Path

import click
from hatchling.builders.wheel import WheelBuilder

from browser_runner.errors import RunnerError
from browser_runner.sandbox.docker.build import build
from browser_runner.sandbox.docker.client import connect, explained

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent


def context() -> dict[str, bytes]:
    """Only the wheel goes in, so no key or state that lies in the checkout can reach the image."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    with tempfile.TemporaryDirectory() as folder:
        [wheel] = map(Path, WheelBuilder(str(CHECKOUT)).build(directory=folder, versions=["standard"]))
        return {
            "Dockerfile": (HERE / "Dockerfile").read_bytes(),
            "requirements.txt": "\n".join([*project["dependencies"], *extras]).encode(),
            "constraints.txt": (CHECKOUT / ".ci/constraints.txt").read_bytes(),
            f"wheel/{wheel.name}": wheel.read_bytes(),
        }


@click.command()
@click.option("--tag", default="browser-runner-service", help="The image's name. [browser-runner-service]")
@click.option("--refresh", is_flag=True, help="Build it anew, to get Debian's latest security fixes.")
def main(tag: str, refresh: bool) -> None:
    """Build the service's image from this checkout, and print its name."""
    try:
        with explained():
            build(connect(), tag, context(), {}, refresh=refresh)
    except RunnerError as error:
        raise click.ClickException(str(error)) from None
    click.echo(tag)


if __name__ == "__main__":
    main()
