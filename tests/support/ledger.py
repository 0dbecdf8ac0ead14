"""A site that notices a write sent twice and a login that was lost, and a job that keeps it busy."""

import itertools
import json
import re
import threading
from collections import Counter

from tests.support.site import Response

SECRET = "real-session-value-number-{}"

# Each write has a path of its own. The value is how many the site took.
WRITER = """
    import sys

    def run(page):
        site, name, count = sys.argv[1:]
        page.goto(site)
        post = "path => fetch(path, {method: 'POST'}).then(reply => reply.ok)"
        return sum(page.evaluate(post, f"/entry/{name}/{number}") for number in range(int(count)))
"""


class Ledger:
    """Each write renews the session cookie. A value stops working once a later one has been used."""

    def __init__(self, site, runner, state_file):
        self.site = site
        self.options = ["--session", "work", "--write", f"POST {site}/entry/**"]
        self.before_write = lambda number: None
        self._runner = runner
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._valid = [SECRET.format(0)]
        self._names = itertools.count()
        state = state_file(site, cookies={"sid": self._valid[0]})
        runner("session", "import", "work", state, "--site", site).check()

    def arguments(self, count):
        """For WRITER."""
        name = f"job{next(self._names)}"
        for number in range(count):
            self.site.route(f"/entry/{name}/{number}", self._write, method="POST")
        return [self.site.url("/"), name, str(count)]

    def start(self, count, *options, **keywords):
        return self._runner.start_job(WRITER, *self.options, *options, args=self.arguments(count), **keywords)

    @property
    def writes(self):
        return [request.path for request in self.site.seen(method="POST")]

    def assert_sound(self, events):
        """Nothing was sent twice or unlogged, and the vault holds a login that works."""
        assert [path for path, count in Counter(self.writes).items() if count > 1] == []
        allowed = {event["resource"] for event in events if event.get("tier") and event["decision"] == "allowed"}
        assert set(self.writes) <= allowed
        [cookie] = json.loads(self._runner("session", "export", "work").check().stdout)["cookies"]
        assert cookie["value"] in self._valid

    def _write(self, request):
        self.before_write(int(request.path.rpartition("/")[2]))
        with self._lock:
            if (used := request.cookies.get("sid")) not in self._valid:
                return Response("signed out", 403)
            self._valid = [*self._valid[self._valid.index(used) :], SECRET.format(next(self._numbers))]
            return Response("ok", headers={"set-cookie": f"sid={self._valid[-1]}; HttpOnly; Path=/"})


def assert_plain(stderr):
    """The job may have printed a traceback of its own, as its browser went. The runner must not."""
    assert "runner: " in stderr
    assert not re.search(r'Traceback(?!.*\n  File "/job/)', stderr), stderr
    assert "internal error" not in stderr, stderr
