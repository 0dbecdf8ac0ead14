"""Whole jobs on real apps, over TLS and HTTP/2, across a simulated link. The session's cache is warm."""

import json
import time
from contextlib import ExitStack, closing

from benchmarks.harness import Row
from benchmarks.origins import IN_FRONT_OF_APP, Nginx, delayed
from benchmarks.rows.pages import ISSUE_IS_SHOWN, LAUNCHER_IS_UP, SHOWS, skip_build_check
from benchmarks.unprotected import run_unprotected
from tests.support.apps.base import free_port
from tests.support.apps.gitea import Gitea
from tests.support.apps.heavy import SCRIPTS, Superset
from tests.support.apps.jupyterlab import JupyterLab
from tests.support.cli import Runner
from tests.support.service import running_service

DELAY_MS, MBITS = 40, 50
JOB = """
import sys

def run(page):
    page.goto(sys.argv[1])
    return page.evaluate(sys.argv[2])
"""
# Title, path, and what must come true.
PAGES = {
    Gitea: ("an issue in Gitea", "/demo/notes/issues/1", ISSUE_IS_SHOWN),
    JupyterLab: ("JupyterLab, until its launcher shows", "/lab", LAUNCHER_IS_UP),
    Superset: ("Superset's list of dashboards", "/dashboard/list/", SHOWS % "a[href*='/superset/dashboard/']"),
}


def rows(folder):
    with closing(Runner(folder)) as runner:
        image = runner("image", "build", timeout=3600).check().stdout.strip()
        for kind in PAGES:
            if kind is not Superset or SCRIPTS.exists():
                with kind() as app:
                    yield from _rows_of(app, PAGES[kind], folder, runner, image)


def _rows_of(app, page, folder, runner, image):
    (title, path, is_loaded), port = page, free_port()
    if isinstance(app, JupyterLab):
        skip_build_check(app)
    with ExitStack() as stack:
        servers = {port: (True, IN_FRONT_OF_APP.format(app=app))}
        nginx = stack.enter_context(closing(Nginx(folder, [app.host], servers)))
        site = f"{app.host}:{stack.enter_context(delayed(port, DELAY_MS / 1000, MBITS * 1e6))}"
        args, job = [f"https://{site}{path}", is_loaded], runner.job(JOB)
        runner("session", "import", app.host, app.state, "--site", f"https://{site}", "--start-url", args[0]).check()
        options = ["--session", app.host, "--ca-file", nginx.ca_file]
        options += ["--write", f"PUT {site}/lab/api/**", "--read", f"WS {site}/**"]
        service = stack.enter_context(running_service(runner, *options, "--pool", 1))
        preloading = stack.enter_context(running_service(runner, *options, "--pool", 1, "--preload"))

        def unprotected():
            assert run_unprotected(image, JOB, app.state, *args, flags=nginx.browser_flags) is True

        def cold(*more):
            assert json.loads(runner("run", options, more, job, args).check().stdout) is True

        def warm(service=service):
            assert service.run(JOB, args=args).value is True

        def settle():
            service.wait_warm()
            preloading.wait_warm()
            time.sleep(0.3)

        cold()  # Fills the cache.
        settle()
        contenders = {
            "unprotected `docker run`, cold": unprotected,
            "`runner run --no-cache`": lambda: cold("--no-cache"),
            "`runner run`": cold,
            "the HTTP API, from a warm pool": warm,
            "the same, with `--preload`": lambda: warm(preloading),
        }
        yield Row(f"{title}, {DELAY_MS} ms and {MBITS} Mbit/s away", contenders, rounds=5, settle=settle)
