"""Eight runs on one OAuth login with rotating tokens, spread over two replicas, one of which is killed."""

import asyncio
import json
from collections import Counter
from dataclasses import replace

import pytest

from browser_runner.sandbox.engine import open_engine
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from browser_runner.store.leases import Lease
from tests.support.cluster import pods_of
from tests.support.postgres import shared_server
from tests.support.replicas import kill, two_replicas
from tests.support.waiting import wait_until

RUNS = 8

JOB = """
    import sys, time, uuid

    def run(page):
        app, referee = sys.argv[1:]
        page.set_default_timeout(200_000)
        page.goto(referee + "start")
        page.goto(app)
        page.wait_for_function("document.getElementById('status').textContent != 'loading'")
        answers, held, me = set(), set(), uuid.uuid4().int % 10**9
        while page.request.get(f"{referee}go-on?run={me}").text() == "yes":
            answers.add(page.evaluate("whoAmI()"))
            held.add(page.evaluate("localStorage.tokens"))
            time.sleep(0.5)
        return {"answers": sorted(answers), "held": list(held)}
"""


@pytest.mark.threat("refresh-replay")
@pytest.mark.timeout(400)
def test_the_survivors_stay_signed_in(runner, tmp_path, oauth_app, site):
    referee, everyone, url = site(), asyncio.Barrier(RUNS), shared_server().new_database()
    referee.route("/go-on", "yes")

    @referee.route("/start")
    async def wait_for_everyone(request):
        await everyone.wait()
        return "go"

    options = ["--site", oauth_app.name, "--token-endpoint", oauth_app.token_endpoint]
    runner("session", "import", "spa", oauth_app.sign_in(), *options, env={"RUNNER_DATABASE_URL": url}).check()
    earlier, args = len(oauth_app.refreshes), [oauth_app.url("/app/"), referee.url("/")]

    def wait_for_a_call_by_each(runs):
        before = len(referee.seen("/go-on"))

        def have_called():
            rounds = Counter(request.query["run"] for request in referee.seen("/go-on")[before:])
            return sum(count >= 2 for count in rounds.values()) >= runs

        wait_until(have_called, 200, interval=0.1)

    def expire(times, runs):
        for _ in range(times):
            oauth_app.expire_tokens()
            wait_for_a_call_by_each(runs)

    with (
        two_replicas(runner, tmp_path, url, "--session", "spa", "--allow", referee) as (doomed, survivor),
        Store.open(replace(load_settings(), database_url=url)) as store,
    ):
        lost, kept = ([one.start(JOB, args=args)["run_id"] for _ in range(RUNS // 2)] for one in (doomed, survivor))
        wait_until(lambda: len(referee.seen("/start")) == RUNS, 200, interval=0.1)
        wait_for_a_call_by_each(RUNS)
        expire(2, RUNS)
        # Holding the refresh lock for a moment is what puts the kill between two refreshes.
        between = Lease(store, "refresh spa", "the test")
        wait_until(lambda: between.take() is None)
        kill(doomed)
        between.release()
        expire(3, len(kept))
        referee.route("/go-on", "no")
        values = [survivor.result(run_id)["value"] for run_id in kept]
        assert {survivor.result(run_id)["outcome"] for run_id in lost} == {"error"}

    refreshes = oauth_app.refreshes[earlier:]
    assert [value["answers"] for value in values] == [["signed in as demo"]] * len(kept)
    assert refreshes == [200] * 5
    assert not any(token in json.dumps(values) for token in oauth_app.tokens)
    engine = open_engine(load_settings())
    wait_until(lambda: (engine.sweep(), not any(map(pods_of, lost)))[1], 60, interval=1)
