"""The connection to the engine drops, as when its tunnel breaks."""

import os
import select
import socket
import socketserver
import tempfile
import threading
from contextlib import suppress

import pytest

from tests.support.containers import assert_no_container, containers_made_by
from tests.support.ledger import assert_plain
from tests.support.waiting import wait_until

pytestmark = pytest.mark.docker

ENGINE = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")


class Relay(socketserver.ThreadingUnixStreamServer):
    """Passes everything to the engine until it is cut, by the test or by a request that holds `cut_at`."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(path, None)
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self.cut = threading.Event()
        self.cut_at = None

    def finish_request(self, client, _):
        with socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(ENGINE)
            while not self.cut.is_set():
                for source in select.select([client, engine], [], [], 0.02)[0]:
                    data = source.recv(1 << 16)
                    if self.cut_at and source is client and self.cut_at in data:
                        self.cut.set()
                    if not data or self.cut.is_set():
                        return
                    (engine if source is client else client).sendall(data)


@pytest.fixture
def relay():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, Relay(f"{folder}/engine.sock") as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        yield relay
        relay.shutdown()


@pytest.mark.threat("orphan-container")
def test_before_the_start_and_during_a_write(ledger, relay):
    relay.cut_at = b"/start HTTP"
    early = ledger.start(1, env=relay.env)
    assert_plain(stderr := early.wait().check(125).stderr)
    assert "Docker" in stderr

    relay.cut_at = None
    relay.cut.clear()

    def cut_once_swept(number):
        if number == 2:
            wait_until(lambda: not containers_made_by(early.pid), 60, interval=0.1)  # It was made, and never started.
            relay.cut.set()

    ledger.before_write = cut_once_swept
    result = ledger.start(10, env=relay.env).wait().check(125)
    assert_plain(result.stderr)
    assert len(ledger.writes) == 3
    # With the engine out of the runner's reach, the guest ends by itself.
    assert_no_container(result.run_id)
    ledger.assert_sound(result.events)
