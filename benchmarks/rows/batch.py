"""Many items of one job: `--each`, beside a container for each and beside one unprotected browser."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.harness import Row
from benchmarks.rows.cold_run import CUSTOMERS, JOB
from benchmarks.unprotected import DOCKER_RUN, run_unprotected
from tests.support.apps.django import DjangoAdmin
from tests.support.cli import Runner

ITEMS, AT_ONCE = 100, 4
EACH = """
def run(page, url):
    page.goto(url)
    return page.locator("#result_list .field-customer").all_inner_texts()
"""
ONE_BROWSER = f"""
import asyncio, json, sys
from playwright.async_api import async_playwright

async def main():
    state, turns = json.load(sys.stdin), asyncio.Semaphore({AT_ONCE})
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path="/usr/lib/chromium/chromium-headless-shell")

        async def one():
            async with turns, await browser.new_context(storage_state=state, ignore_https_errors=True) as context:
                page = await context.new_page()
                await page.goto(sys.argv[1])
                return await page.locator("#result_list .field-customer").all_inner_texts()

        print(json.dumps(await asyncio.gather(*(one() for _ in range({ITEMS})))))

asyncio.run(main())
"""


def rows(folder):
    with DjangoAdmin(tls=True) as shop, closing(Runner(folder)) as runner:
        image = runner("image", "build", timeout=3600).check().stdout.strip()
        runner("session", "import", "shop", shop.state, "--site", shop.name).check()
        url, job = shop.url("/admin/shop/order/"), runner.job(EACH)
        (folder / "items.jsonl").write_text(f"{json.dumps(url)}\n" * ITEMS)
        options = ["--session", "shop", "--ca-file", shop.ca_file, "--each", "items.jsonl", "--parallel", AT_ONCE]

        def each():
            lines = runner("run", options, job, timeout=600).check().stdout.splitlines()
            assert [CUSTOMERS[0] in line for line in lines] == [True] * ITEMS

        def one_browser():
            argv = [*DOCKER_RUN, image, "-c", ONE_BROWSER, url]
            assert json.loads(subprocess.check_output(argv, input=shop.state.read_bytes())) == [CUSTOMERS] * ITEMS

        def containers():
            with ThreadPoolExecutor(AT_ONCE) as threads:
                values = threads.map(lambda _: run_unprotected(image, JOB, shop.state, url), range(ITEMS))
                assert list(values) == [CUSTOMERS] * ITEMS

        contenders = {
            "`runner run --each`": each,
            "one unprotected browser, with a context for each": one_browser,
            "an unprotected container for each": containers,
        }
        yield Row(f"{ITEMS} pages of Django's admin, {AT_ONCE} at a time", contenders, rounds=1)
