"""The cookies of --state, as a page's scripts and the person who started the run see them."""

import json

import pytest

from tests.support.state import cookie

TOKEN, LISTED, SID = "Aq8vK2mXw9Lr4Tn7Bc5Hd3Jf", "Bq8vK2mXw9Lr4Tn7Bc5Hd3Jf", "correct-horse-battery"

JOB = """
    import sys

    def run(page):
        page.goto(sys.argv[1])
        held = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
        for name, value in held.items():
            page.evaluate("([to, value]) => fetch(to, {headers: {Authorization: `Bearer ${value}`}})", [name, value])
        page.goto(f"{sys.argv[1]}/in/{held['sid']}/{sys.argv[2]}")
        return held
"""


@pytest.mark.threat("token-in-log")
def test_what_is_readable_what_is_logged_and_what_the_person_is_told(run_job, site, state_file):
    app = site()
    scripts = [cookie(app.host, name, value, httpOnly=False) for name, value in (("token", TOKEN), ("jwt", LISTED))]
    state = state_file(app, [*scripts, cookie(app.host, "sid", SID), cookie(app.host, "odd", "1", path="/" * 2000)])
    result = run_job(JOB, "--allow", app, "--state", state, "--readable", "jwt", args=[app.origin, SID]).check()

    assert app.seen("/jwt")[0].headers["authorization"] == f"Bearer {LISTED}"
    assert app.seen("/token")[0].headers["authorization"] == f"Bearer {TOKEN}" != f"Bearer {result.value['token']}"
    assert app.seen("/sid")[0].headers["authorization"] == f"Bearer {result.value['sid']}" != f"Bearer {SID}"
    assert "the stand-in for cookie sid" in result.stderr and "--readable" not in result.stderr
    assert "refused the login's cookie odd" in result.stderr
    assert "/in/{token}/{token}" in [event["resource"] for event in result.requests]
    assert SID not in json.dumps(result.events)


@pytest.mark.threat("cross-run-leak")
def test_a_run_cannot_make_a_stored_sessions_cookie_readable(runner, run_job, site, state_file):
    app = site()
    runner("session", "import", "work", state_file(app, {"sid": SID}), "--site", app).check()
    assert "--readable goes with" in run_job(JOB, "--session", "work", "--readable", "sid").check(2).stderr
    assert app.connections == 0
