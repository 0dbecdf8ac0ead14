"""Two browsers that stay open and time what they are told to do: one in a sandbox, one with nothing in its way."""

import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.unprotected import run_unprotected
from tests.support.cli import Runner
from tests.support.state import write_state

DIRECT, SANDBOXED = "Chromium direct", "through the gate"
# On the host's network, Chromium drops its requests whenever an interface comes or goes.
_DIRECT_TRIES = 3

# Each order gets a new context, and so an empty cache and no connection. The clock runs from the navigation to the
# end of `work`, or, with `on_loaded_page`, for `work` alone.
JOB = """
import json, sys, time, urllib.request

def carry_out(page, url, work, on_loaded_page):
    page.evaluate("0")
    started = time.perf_counter()
    page.goto(url)
    if on_loaded_page:
        started = time.perf_counter()
    value = page.evaluate(work)
    return (time.perf_counter() - started) * 1000, value

def run(page):
    state, report = page.context.storage_state(), None
    while order := json.load(urllib.request.urlopen(sys.argv[1], json.dumps(report).encode())):
        context = page.context.browser.new_context(storage_state=state)
        try:
            report = carry_out(context.new_page(), *order)
        except Exception as error:
            report = None, str(error)
        context.close()
"""


class Browser:
    """The job posts each report here, and is answered with its next order."""

    def __init__(self, name):
        self._name = name
        orders, reports = self._orders, self._reports = queue.Queue(), queue.Queue()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                if report := json.loads(self.rfile.read(int(self.headers["content-length"]))):
                    reports.put(report)
                order = json.dumps(orders.get()).encode()
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(order), order))

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.site = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.site}/next"
        threading.Thread(target=self._server.serve_forever).start()

    def time(self, url, work, expected, *, on_loaded_page=False):
        """Milliseconds to load `url` and evaluate the JavaScript `work`, which must give `expected`."""
        for _ in range(_DIRECT_TRIES if self._name == DIRECT else 1):
            self._orders.put([url, work, on_loaded_page])
            milliseconds, value = self._reports.get(timeout=300)
            if value == expected:
                return milliseconds
        raise AssertionError(f"{url}, {self._name}: {value}")

    def note_end(self, job):
        """Fail the next order with what `job`, a future, ended with."""
        for _ in range(_DIRECT_TRIES):
            self._reports.put([None, f"the job has ended: {job.exception() or job.result()}"])

    def dismiss(self):
        self._orders.put(None)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def browsers(folder, nginx, sites, cookies, options=()):
    """Gives both browsers by name, signed in to `sites`, and the runner's process. The login is a stored session."""
    state = write_state(folder / "state.json", {"cookies": cookies, "origins": []})
    with (
        closing(Runner(folder)) as runner,
        closing(Browser(DIRECT)) as direct,
        closing(Browser(SANDBOXED)) as sandboxed,
        ThreadPoolExecutor(2) as background,
    ):
        image = runner("image", "build", timeout=3600).check().stdout.strip()
        runner("session", "import", "bench", state, *(["--site", site] for site in sites)).check()
        orders = ["--allow", sandboxed.site, "--read", f"POST {sandboxed.site}/next"]
        options = ["--session", "bench", "--ca-file", nginx.ca_file, "--timeout", 3600, *orders, *options]
        process = runner.start_job(JOB, options, args=[sandboxed.url])
        unprotected = background.submit(run_unprotected, image, JOB, state, direct.url, flags=nginx.browser_flags)
        protected = background.submit(process.wait, 3600)
        unprotected.add_done_callback(direct.note_end)
        protected.add_done_callback(sandboxed.note_end)
        try:
            yield {DIRECT: direct, SANDBOXED: sandboxed}, process
        finally:
            direct.dismiss()
            sandboxed.dismiss()
        unprotected.result()
        result = protected.result()
        assert not result.check().denied, result.stderr


def each(pair, *order, **options):
    """The contenders of a row in which both browsers get the same order."""
    return {name: lambda browser=browser: browser.time(*order, **options) for name, browser in pair.items()}
