"""A real PostgreSQL server of the tests' own, on loopback."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg

from tests.support.apps.base import free_port
from tests.support.waiting import wait_until

PASSWORD = "not-for-any-message"


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "PostgreSQL's initdb is not installed. `make test` sets it up."
    return Path(found[-1]).resolve().parent


class Postgres:
    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._account = {}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        self.port = free_port()
        initdb = [_programs() / "initdb", "-D", ".", "-U", "runner", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(initdb, cwd=self._folder, check=True, capture_output=True, **self._account)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._process = subprocess.Popen(
            [_programs() / "postgres", "-D", self._folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"],
            cwd=self._folder,
            stderr=subprocess.DEVNULL,
            **self._account,
        )
        wait_until(self._answers)

    def stop(self):
        self.thaw()
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def url(self, database="postgres"):
        return f"postgresql://runner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{os.urandom(6).hex()}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def freeze(self):
        """Connections stay open and nothing answers, as when a network drops packets."""
        backends = self._execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'")
        self._frozen = [self._process.pid, *(pid for (pid,) in backends)]
        self._signal_frozen(signal.SIGSTOP)

    def thaw(self):
        self._signal_frozen(signal.SIGCONT)
        self._frozen = []

    _frozen = ()

    def _signal_frozen(self, number):
        for pid in self._frozen:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _execute(self, sql):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL ended as it started"
        with suppress(psycopg.OperationalError):
            return self._execute("SELECT 1")


@cache
def shared_server():
    """One server for the whole test process. Leave it as you found it."""
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    return server
