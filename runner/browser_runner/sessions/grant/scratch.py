"""A private temporary folder that is removed however this process ends."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# `read` returns when the pipe closes, which even SIGKILL causes. The browser may then take a moment to stop writing.
_JANITOR = 'read _; for _ in 1 2 3 4 5; do rm -rf -- "$1"; sleep 1; done'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="runner-grant-")  # Mode 0700.
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "janitor", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            if not Path(folder).exists():
                janitor.kill()
