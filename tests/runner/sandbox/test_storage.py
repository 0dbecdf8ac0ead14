"""Storage into the signed-in browser, and back."""

import pytest

from tests.support.sandbox import Web, claimed, run

pytestmark = [pytest.mark.anyio, pytest.mark.container]


def database(name, value):
    store = {"name": "kv", "autoIncrement": False, "indexes": [], "records": [{"key": "k", "value": value}]}
    return {"name": name, "version": 1, "stores": [store]}


def items(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


PUT = """([name, size]) => new Promise(done => {
    const open = indexedDB.open(name);
    open.onupgradeneeded = () => open.result.createObjectStore("kv");
    open.onsuccess = () => {
        const transaction = open.result.transaction("kv", "readwrite");
        transaction.objectStore("kv").put("x".repeat(size), "k");
        transaction.oncomplete = done;
    };
})"""

LAUNCHES_AND_FAILS = """
import os
from playwright.sync_api import sync_playwright
with sync_playwright() as p:
    page = p.chromium.launch().new_page(storage_state=os.environ["SANDBOX_STATE"])
    page.goto("http://app.test/own")
    print(page.evaluate("sessionStorage.token"))
    raise ValueError
"""


async def test_session_storage_is_filled_once_a_tab_and_an_oversized_database_costs_no_other_store():
    given = {"localStorage": items(a="1"), "sessionStorage": items(token="t"), "indexedDB": [database("cache", "old")]}
    web = Web({"http://app.test/": "<script>seen = sessionStorage.token</script>"})
    job = f"""
def run(page):
    def seen(page):
        page.goto("http://app.test/")
        return page.evaluate("seen")
    found = [len(page.context.pages), seen(page)]
    page.evaluate("sessionStorage.clear()")
    found += [seen(page), seen(page.context.new_page()), seen(page.context.browser.new_page())]
    page.evaluate("localStorage.b = 2")
    page.evaluate({PUT!r}, ["cache", 33 << 20])
    page.evaluate({PUT!r}, ["small", 3])
    return found
"""
    problems = []
    async with claimed(web, state={"origins": [{"origin": "http://app.test", **given}]}) as sandbox:
        assert web.urls == []
        assert (await run(sandbox, job)).value == [1, "t", None, "t", None]
        [saved] = (await sandbox.storage_state(problems.append))["origins"]
        script = await run(sandbox, LAUNCHES_AND_FAILS)
        await sandbox.storage_state((later := []).append)
    assert "SANDBOX_STATE was not saved" in later[-1].message
    assert script.stdout == "t\n"
    assert "The page was at http://app.test/own\n" in script.stderr
    saved["localStorage"].sort(key=str)
    databases = [database("cache", "old"), database("small", "xxx")]
    assert saved == {"origin": "http://app.test", **given, "localStorage": items(a="1", b="2"), "indexedDB": databases}
    [problem] = problems
    assert problem.outcome == "incomplete"
    assert problem.message.startswith("indexedDB cache of http://app.test was not saved: it is longer than 32 MiB")
