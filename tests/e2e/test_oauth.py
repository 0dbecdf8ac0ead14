"""Parallel runs on one OAuth login, against django-oauth-toolkit with rotation, reuse protection and 2 s tokens."""

import asyncio
import json
import os
import time

import pytest
from playwright.sync_api import sync_playwright

from tests.support.desktop import Desktop

RUNS = 8
TOKEN_LIFE = 2
SECONDS = float(os.environ.get("OAUTH_TEST_SECONDS", "9"))

JOB = """
    import json, os, sys, time

    def run(page):
        app, start_line, seconds = sys.argv[1:]
        page.goto(start_line, timeout=150_000)
        page.goto(app)
        page.wait_for_function("document.getElementById('status').textContent != 'loading'")
        answers, held = set(), {open(os.environ["SANDBOX_STATE"]).read()}
        # Each third outlasts a token and ends with a call, so it needs a refresh however slow the calls are.
        for _ in range(3):
            end, is_last = time.monotonic() + float(seconds) / 3, False
            while not is_last:
                time.sleep(0.5)
                is_last = time.monotonic() >= end
                answers.add(page.evaluate("whoAmI()"))
                held.add(page.evaluate("localStorage.tokens"))
        return {"answers": sorted(answers), "held": list(held)}
"""


@pytest.mark.threat("refresh-replay")
def test_parallel_runs_stay_signed_in_and_hold_no_token(runner, oauth_app, site):
    options = ["--site", oauth_app.name, "--token-endpoint", oauth_app.token_endpoint]
    runner("session", "import", "spa", oauth_app.sign_in(), *options).check()
    start_line, everyone, started = site(), asyncio.Barrier(RUNS), []

    @start_line.route("/")
    async def wait_for_everyone(request):
        await everyone.wait()
        started.append(time.monotonic())
        return "go"

    earlier = len(oauth_app.refreshes)

    args = [oauth_app.url("/app/"), start_line.url("/"), str(SECONDS)]
    runs = [runner.start_job(JOB, "--session", "spa", "--allow", start_line, args=args) for _ in range(RUNS)]
    values = [run.wait(150 + SECONDS).check().value for run in runs]

    expiries = (time.monotonic() - started[0]) / TOKEN_LIFE
    refreshes = oauth_app.refreshes[earlier:]
    print(f"{len(refreshes)} refreshes in {expiries:.1f} token lives")
    assert [value["answers"] for value in values] == [["signed in as demo"]] * RUNS
    assert set(refreshes) == {200}
    # The broker renews a token no sooner than half way through its life.
    assert 3 <= len(refreshes) <= 2 * expiries + 1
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
            time.sleep(TOKEN_LIFE)
            answers = [page.evaluate("whoAmI()") for page in pages]
    assert answers == ["signed out"] * RUNS
