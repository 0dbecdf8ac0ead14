"""Fixtures for the store, and other processes that use it. Import the fixtures into a conftest.py."""

import subprocess
import sys
import textwrap

import pytest

from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from tests.support.postgres import shared_server

_PRELUDE = """
import asyncio, os, sys, time
from browser_runner.settings import load_settings
from browser_runner.store import runs
from browser_runner.store.database import Store
"""


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch):
    """Points the environment at an empty database of each kind in turn."""
    if request.param == "postgres":
        monkeypatch.setenv("RUNNER_DATABASE_URL", shared_server().new_database())
    return request.param


@pytest.fixture
def store(database):
    with Store.open(load_settings()) as store:
        yield store


@pytest.fixture
def sqlite_store():
    with Store.open(load_settings()) as store:
        yield store


@pytest.fixture
def python():
    """Start another process on this source, with text pipes. It is killed when the test ends."""
    started = []

    def start(source):
        argv = [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(source)]
        started.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def on_disk(home):
    """Every byte under a folder. Read by another process: closing a file here would drop SQLite's locks on it."""
    files = [path for path in home.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], check=True, capture_output=True).stdout
