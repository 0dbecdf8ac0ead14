"""Parallel runs on one OAuth login, against django-oauth-toolkit with rotation and reuse protection."""

import asyncio
import json
import os

import pytest
from playwright.sync_api import sync_playwright

from tests.support.desktop import Desktop

RUNS = 8
EXPIRIES = int(os.environ.get("OAUTH_TEST_EXPIRIES", "3"))

JOB = """
    import os, sys

    def run(page):
        app, start_line, expiries = sys.argv[1:]
        page.goto(app)
        page.wait_for_function("document.getElementById('status').textContent != 'loading'")
        answers, held = set(), {open(os.environ["SANDBOX_STATE"]).read()}
        for _ in range(int(expiries)):
            page.request.get(start_line, timeout=150_000)
            for _ in range(2):
                answers.add(page.evaluate("whoAmI()"))
                held.add(page.evaluate("localStorage.tokens"))
        return {"answers": sorted(answers), "held": list(held)}
"""


@pytest.mark.threat("refresh-replay")
def test_parallel_runs_stay_signed_in_and_hold_no_token(runner, oauth_app, site):
    options = ["--site", oauth_app.name, "--token-endpoint", oauth_app.token_endpoint]
    runner("session", "import", "spa", oauth_app.sign_in(), *options).check()
    start_line, everyone, expired = site(), asyncio.Barrier(RUNS), asyncio.Barrier(RUNS)

    @start_line.route("/")
    async def expire_when_everyone_waits(request):
        if await everyone.wait() == 0:
            oauth_app.expire_tokens()
        await expired.wait()
        return "go"

    earlier = len(oauth_app.refreshes)

    args = [oauth_app.url("/app/"), start_line.url("/"), str(EXPIRIES)]
    runs = [runner.start_job(JOB, "--session", "spa", "--allow", start_line, args=args) for _ in range(RUNS)]
    values = [run.wait(150 + 10 * EXPIRIES).check().value for run in runs]

    assert [value["answers"] for value in values] == [["signed in as demo"]] * RUNS
    assert oauth_app.refreshes[earlier:] == [200] * EXPIRIES
    assert not any(token in json.dumps(values) for token in oauth_app.tokens)


def test_plain_clones_of_the_same_login_are_signed_out(oauth_app, tmp_path):
    state = oauth_app.sign_in()
    with Desktop(tmp_path) as desktop, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=desktop.chromium)
        pages = [browser.new_context(storage_state=state).new_page() for _ in range(RUNS)]
        for page in pages:
            page.goto(oauth_app.url("/app/"))
            page.wait_for_function("document.getElementById('status').textContent != 'loading'")
        for _ in range(2):
            oauth_app.expire_tokens()
            answers = [page.evaluate("whoAmI()") for page in pages]
    assert answers == ["signed out"] * RUNS
