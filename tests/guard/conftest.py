"""In these tests the job is hostile. It aims only at servers and files that the test has made."""

from contextlib import closing

import pytest

from tests.support.cli import Runner
from tests.support.site import Site
from tests.support.waiting import wait_until

NEIGHBOUR = """
    import socket, sys, time

    def run(page):
        for path in ("out/neighbour.txt", "/tmp/neighbour.txt", "/dev/shm/neighbour.txt"):
            open(path, "w").write("private")
        listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
        while page.request.get(sys.argv[1]).text() != "end":
            time.sleep(0.3)
        return "unharmed"
"""


class Neighbour:
    """A run that keeps making requests. It has files named neighbour.txt, and listens on `port` in its sandbox."""

    port = 18765

    def __init__(self, runner, site):
        self._site = site
        self._run = runner.start_job(NEIGHBOUR, "--allow", site, "--timeout", 3600, args=[site.url("/"), self.port])

    def assert_working(self):
        seen = len(self._site.requests)
        wait_until(lambda: len(self._site.requests) > seen or not self._run.running, 120)
        assert self._run.running, self._run.wait()

    def finish(self):
        self._site.route("/", "end")
        assert self._run.wait().check().value == "unharmed"


@pytest.fixture(scope="package")
def _neighbour(tmp_path_factory):
    with closing(Runner(tmp_path_factory.mktemp("neighbour"))) as runner, closing(Site()) as site:
        neighbour = Neighbour(runner, site)
        neighbour.assert_working()
        yield neighbour
        neighbour.finish()


@pytest.fixture(autouse=True)
def neighbour(_neighbour):
    """Whatever a test's job does, a run beside it goes on."""
    yield _neighbour
    _neighbour.assert_working()
