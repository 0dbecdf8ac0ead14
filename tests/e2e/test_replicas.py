"""Two replicas of the service on one PostgreSQL."""

import time
from contextlib import ExitStack

import pytest

from tests.support.containers import assert_no_container
from tests.support.postgres import Postgres
from tests.support.replicas import two_replicas
from tests.support.waiting import wait_until

SECRET = "real-cookie-value-0123456789"

# Writes if it is told to, then reads for as long as it is let. Each read says when it was made: it may arrive late.
JOB = """
    import sys, time, urllib.request as web

    def run(page):
        page.goto(sys.argv[1])
        if sys.argv[2:]:
            page.evaluate("fetch('/write', {method: 'POST', body: 'a=1'})")
        while True:
            page.evaluate("fetch('/poll?' + Date.now()).catch(() => {})")
            time.sleep(0.05)
"""


@pytest.fixture
def app(site):
    app = site()
    app.polled = []
    app.route("/poll", lambda request: app.polled.append(int(request.query_string) / 1000) or "ok")
    return app


@pytest.fixture
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def replicas(runner, tmp_path, postgres, app, state_file):
    with ExitStack() as stack:
        options = ["--allow", app, "--session", "work", "--approvals", "queue"]
        one, two = stack.enter_context(two_replicas(runner, tmp_path, postgres.url(), *options))
        login = state_file(app, cookies={"sid": SECRET}).read_bytes()
        one.approver.put("/v1/sessions/work", params={"site": app.name}, content=login).raise_for_status()
        yield one, two


def start_on_each(replicas, app, *args):
    """Returns when both runs have loaded their page, signed in."""
    runs = [replica.start(JOB, args=[app.url("/"), *args])["run_id"] for replica in replicas]
    wait_until(lambda: len(app.seen("/")) == 2, 120)
    assert [request.cookies for request in app.seen("/")] == [{"sid": SECRET}] * 2
    return runs


@pytest.mark.threat("replica-revocation")
def test_a_question_is_answered_on_the_other_replica_and_a_revocation_reaches_both(replicas, app):
    one, two = replicas
    runs = start_on_each(replicas, app, "write")
    wait_until(lambda: len(two.approver.get("/v1/approvals").json()) == 2)
    questions = {question["run_id"]: question["id"] for question in one.approver.get("/v1/approvals").json()}

    one.approver.post(f"/v1/approvals/{questions[runs[1]]}/deny").raise_for_status()
    wait_until(lambda: app.polled)
    assert app.seen("/write") == []
    two.approver.post(f"/v1/approvals/{questions[runs[0]]}/approve").raise_for_status()
    assert one.approver.post(f"/v1/approvals/{questions[runs[0]]}/approve").status_code == 409
    wait_until(lambda: app.seen("/write"))

    two.approver.delete("/v1/sessions/work").raise_for_status()
    revoked = time.time()
    # Each result and audit log is read from the replica that did not carry out the run.
    assert [two.result(runs[0])["exit_code"], one.result(runs[1])["exit_code"]] == [4, 4]
    assert max(app.polled) < revoked + 1
    assert len(app.seen("/write")) == 1
    assert "person_denied" in one.approver.get(f"/v1/runs/{runs[1]}/audit").text


@pytest.mark.threat("database-lost")
@pytest.mark.parametrize(("lose", "restore"), [("stop", "start"), ("freeze", "thaw")])
def test_without_the_database_runs_end_and_none_starts_until_it_is_back(replicas, app, postgres, lose, restore):
    runs = start_on_each(replicas, app)
    wait_until(lambda: app.polled)
    getattr(postgres, lose)()
    lost = time.time()
    try:
        for run_id in runs:
            assert_no_container(run_id)
        assert max(app.polled) < lost + 1
        assert replicas[0].anonymous.get("/healthz").status_code == 503
        refused = replicas[1].client.post("/v1/runs", json={"command": ["curl", app.url("/late")]})
        assert (refused.status_code >= 500, "database" in refused.text, app.seen("/late")) == (True, True, [])
    finally:
        getattr(postgres, restore)()
    for replica in replicas:
        wait_until(lambda replica=replica: replica.anonymous.get("/healthz").status_code == 200, 60, interval=0.2)
    assert replicas[1].run(command=["curl", app.url("/late")]).end["exit_code"] == 0
    assert len(app.seen("/late")) == 1
    assert replicas[1].result(runs[0])["outcome"] != "ok"
