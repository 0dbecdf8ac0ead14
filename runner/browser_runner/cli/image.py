"""`runner image`."""

from pathlib import Path

import click

from browser_runner.settings import load_settings


@click.group()
def image() -> None:
    """Build the sandbox image."""


@image.command()
@click.option("--refresh", is_flag=True, help="Build it anew, to get Debian's latest Chromium and security fixes.")
@click.option("--pip", multiple=True, metavar="REQUIREMENT", help="Add a Python package, for --image. Repeatable.")
@click.option("--apt", multiple=True, metavar="PACKAGE", help="Add a Debian package, for --image. Repeatable.")
def build(refresh: bool, pip: tuple[str, ...], apt: tuple[str, ...]) -> None:
    """Build the image with Docker if it is missing, and print its name."""
    from browser_runner.sandbox.docker.engine import DockerEngine
    from browser_runner.sandbox.packages import Packages

    packages = Packages(pip, apt) if pip or apt else None
    click.echo(DockerEngine(load_settings()).build_image(refresh=refresh, packages=packages))


@image.command()
def name() -> None:
    """Print the image's name, without building it or reaching Docker."""
    from browser_runner.sandbox.recipe import image_name

    click.echo(image_name())


@image.command()
@click.argument("folder", type=Path)
def seccomp(folder: Path) -> None:
    """Put the sandbox's seccomp profile on a Kubernetes node, and print its path.

    FOLDER is the kubelet's, usually /var/lib/kubelet/seccomp.
    """
    from browser_runner.sandbox.kubernetes.seccomp import install_profile

    click.echo(install_profile(folder))
