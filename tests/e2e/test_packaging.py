"""The package works when it is installed outside the checkout, with only the dependencies that it declares."""

import subprocess
import sys
import sysconfig
import tarfile
import venv
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.apps.base import installed
from tests.support.cli import Runner

ROOT = Path(__file__).parents[2]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*args, cache):
    # Nothing is fetched: the build backend is the one in the tests' own environment.
    options = ["--no-index", "--no-build-isolation", "--cache-dir", cache]
    env = {"PYTHONPATH": sysconfig.get_path("purelib"), "PATH": "/usr/local/bin:/usr/bin:/bin"}
    run(Path(sys.executable).with_name("uv"), *args, *options, env=env)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """A source archive, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", ROOT, "--python", sys.executable, "--out-dir", folder, cache=tmp_path_factory.mktemp("cache"))
    return folder


def wheel(dist, folder):
    return next(dist.glob("*.whl"))


def git_url(dist, folder):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    source = next(folder.iterdir())
    git = ["git", "-C", source, "-c", "user.name=demo", "-c", "user.email=demo@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        run(*git, *command)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.docker
def test_an_installed_package_runs_a_signed_in_job(source, dist, tmp_path, site, state_file):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    python, packages = environment / "bin/python", next(environment.glob("lib/*/site-packages"))
    uv("pip", "install", "--python", python, "--no-deps", source(dist, tmp_path / "source"), cache=tmp_path / "cache")
    (packages / "dependencies.pth").write_text(str(installed("runtime")))
    found = run(python, "-c", "import browser_runner; print(browser_runner.__file__)", cwd=tmp_path)
    assert Path(found).is_relative_to(packages)

    app = site()
    app.route("/", "<title>Installed</title>")
    state = state_file(app, {"session": "a-real-login-of-some-length"})
    with closing(Runner(tmp_path, environment / "bin/runner")) as runner:
        job = f"def run(page):\n    page.goto({app.url()!r})\n    return page.title()"
        result = runner.run_job(job, "--allow", app, "--state", state).check()

    assert result.value == "Installed"
    assert app.seen("/")[0].cookies == {"session": "a-real-login-of-some-length"}
