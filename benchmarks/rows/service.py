"""Runs through `runner serve`: one at a time from a warm pool, and many at once."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from os import environ

from benchmarks.harness import Row
from benchmarks.rows.cold_run import CUSTOMERS, JOB
from benchmarks.unprotected import run_unprotected
from tests.support.apps.django import DjangoAdmin
from tests.support.certificates import authority
from tests.support.cli import RUNNER, Runner
from tests.support.service import running_service

JOBS, AT_ONCE = 20, 4


def rows(folder):
    with DjangoAdmin(tls=True) as shop, closing(Runner(folder)) as runner:
        image = runner("image", "build", timeout=3600).check().stdout.strip()
        runner("session", "import", "shop", shop.state, "--site", shop.name).check()
        authority().cert_pem.write_to_path(folder / "ca.pem")
        options = ["--session", "shop", "--ca-file", folder / "ca.pem", "--pool", AT_ONCE]
        orders, job = shop.url("/admin/shop/order/"), runner.job(JOB)
        pages = {
            "Django's admin": orders,
            "plain HTML, with no scripts or styles": shop.url("/plain/"),
            "plain HTML with Cross-Origin-Opener-Policy": shop.url("/plain/?isolated"),
        }

        def unprotected(url=orders):
            assert run_unprotected(image, JOB, shop.state, url) == CUSTOMERS

        def through_api(url=orders):
            assert service.run(JOB, args=[url]).value == CUSTOMERS

        def through_command(url):
            ran = subprocess.run([RUNNER, "run", job, url], env=environ | service.env, capture_output=True, check=True)
            assert CUSTOMERS[0].encode() in ran.stdout

        def many(one):
            def contender():
                started = time.perf_counter()
                with ThreadPoolExecutor(AT_ONCE) as threads:
                    list(threads.map(lambda _: one(), range(JOBS)))
                return JOBS * 60 / (time.perf_counter() - started)

            return contender

        def settle():
            service.wait_warm(AT_ONCE)
            time.sleep(0.3)

        with running_service(runner, *options) as service:
            settle()
            for title, url in pages.items():
                yield Row(
                    f"one signed-in page of {title}, over TLS, from a warm pool",
                    {
                        "unprotected `docker run`, cold": partial(unprotected, url),
                        "the HTTP API": partial(through_api, url),
                        "`runner run --server`": partial(through_command, url),
                    },
                    rounds=7,
                    settle=settle,
                )
            yield Row(
                f"{JOBS} jobs on Django's admin, {AT_ONCE} at a time",
                {"unprotected `docker run`": many(unprotected), "the HTTP API": many(through_api)},
                rounds=2,
                unit="jobs a minute",
                settle=settle,
            )
