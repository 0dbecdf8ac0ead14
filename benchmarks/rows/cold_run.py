"""The whole command for one signed-in page, from a standing start."""

from contextlib import closing

from benchmarks.hand_made import run_hand_made
from benchmarks.harness import Row
from benchmarks.unprotected import run_unprotected
from tests.support.apps.django import DjangoAdmin
from tests.support.cli import Runner
from tests.support.containers import assert_no_container

JOB = """
import sys

def run(page):
    page.goto(sys.argv[1])
    return page.locator("#result_list .field-customer").all_inner_texts()
"""
CUSTOMERS = ["Corner Bakery", "Harbour Books", "Hill Farm"]


def rows(folder):
    with DjangoAdmin(tls=True) as shop, closing(Runner(folder)) as runner:
        image = runner("image", "build", timeout=3600).check().stdout.strip()
        url, job, ended = shop.url("/admin/shop/order/"), runner.job(JOB), []

        def unprotected():
            assert run_unprotected(image, JOB, shop.state, url) == CUSTOMERS

        def hand_made():
            assert run_hand_made(folder, shop.host, image, JOB, shop.state, url) == CUSTOMERS

        def sandboxed():
            ended.append(runner("run", shop.options, job, url).check())
            assert ended[-1].value == CUSTOMERS

        def settle():
            while ended:
                assert_no_container(ended.pop().run_id)

        title, ours = "one signed-in page of Django's admin, over TLS, cold", {"`runner run`": sandboxed}
        yield Row(title, {"unprotected `docker run`": unprotected, **ours}, rounds=11, settle=settle)
        yield Row("the same", {"mitmdump, then a hardened container": hand_made, **ours}, rounds=5, settle=settle)
