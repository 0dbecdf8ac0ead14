"""PostgreSQL behind pgbouncer in transaction mode, where each transaction may get another of its connections."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from browser_runner.audit.log import open_log
from browser_runner.audit.verify import verify_stored
from browser_runner.settings import load_settings
from browser_runner.store import records, runs
from browser_runner.store.database import Store
from browser_runner_proxy.interfaces import Event
from tests.support.apps.base import free_port
from tests.support.postgres import shared_server
from tests.support.waiting import wait_until

CONFIG = """
[databases]
* = host=127.0.0.1 port={server} user=runner
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


def answers(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True


@pytest.fixture
def pooled_url():
    server, port = shared_server(), free_port()
    url = server.new_database().replace(f":{server.port}/", f":{port}/")
    with tempfile.NamedTemporaryFile("w") as config:
        print(CONFIG.format(server=server.port, port=port), file=config, flush=True)
        Path(config.name).chmod(0o644)
        with subprocess.Popen(["/usr/sbin/pgbouncer", "-q", config.name], user=os.getuid() or "nobody") as pooler:
            try:
                wait_until(lambda: answers(url))
                yield url
            finally:
                pooler.kill()


def test_eight_runners_share_two_connections_and_leave_nothing_on_them(pooled_url):
    settings = replace(load_settings(), database_url=pooled_url)

    def work(run_id):
        with Store.open(settings) as store, runs.register(store, run_id, "agent", None):
            with open_log(store, run_id, "agent", None) as log:
                for number in range(20):
                    log.write(Event("app.test", "read", f"/{number}"))
                    records.add(store, run_id, "undo", number)
                log.end("ok", exit_code=0)
            return [value for _, value in records.read(store, run_id, "undo")]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, [f"a{number}" for number in range(8)])) == [list(range(20))] * 8
    with Store.open(settings) as store:
        assert [finding.state for finding in verify_stored(store)] == ["intact"] * 8
        assert [store.execute("SHOW statement_timeout") for _ in range(2)] == [[("0",)]] * 2
