"""Two `runner serve` that share a PostgreSQL database and a key, and nothing else."""

import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.service import running_service


@contextmanager
def two_replicas(runner, folder, database_url, *options):
    first, second = ({"RUNNER_HOME": folder / name, "RUNNER_DATABASE_URL": database_url} for name in ("one", "two"))
    with (
        running_service(runner, "--pool", 0, *options, env=first) as one,
        running_service(runner, "--pool", 0, *options, env=second) as two,
    ):
        yield one, two


def family(pid):
    """The process and its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = []
    for path in lists:
        with suppress(OSError):
            children += map(int, path.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def kill(service):
    """As when its machine fails: no worker gets to tidy up."""
    members = family(service.process.pid)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    service.process.wait()
