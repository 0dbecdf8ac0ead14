"""The state that 0.1.0 wrote, in SQLite and in PostgreSQL. Every later release must open it: never remake it.

All of its values are made up. Its sessions belong to one fixed port, and last until the end of 2036.
"""

import fcntl
import json
import shutil
from pathlib import Path

import psycopg
import pytest

from tests.support.postgres import shared_server
from tests.support.service import running_service

STATE = Path(__file__).with_name("released_0_1_0")
EXPECTED = json.loads((STATE / "expected.json").read_text())
RUNS = EXPECTED["runs"]
JOB = """
    import sys
    def run(page):
        page.goto(sys.argv[1])
        page.evaluate("fetch('/api', {headers: {Authorization: 'Bearer ' + localStorage.access_token}}).then(() => 0)")
"""


@pytest.fixture(params=["sqlite", "postgres"], autouse=True)
def released(request, runner_home, monkeypatch):
    runner_home.mkdir(mode=0o700)
    monkeypatch.setenv("RUNNER_KEY", (STATE / "key").read_text().strip())
    monkeypatch.setenv("RUNNER_ACTOR", "fixture")
    if request.param == "sqlite":
        Path(shutil.copy(STATE / "state.db", runner_home)).chmod(0o600)
    else:
        monkeypatch.setenv("RUNNER_DATABASE_URL", url := shared_server().new_database())
        with psycopg.connect(url) as connection:
            connection.execute((STATE / "postgres.sql").read_text())


def known_parts(rows, expected):
    """A later release may add fields."""
    return [{name: row.get(name) for name in wanted} for row, wanted in zip(rows, expected, strict=True)]


@pytest.mark.threat("lost-login")
def test_it_reads_back_whole(runner):
    assert "intact: 24 logs, 49 events" in runner("audit", "verify").check().stdout
    assert "intact: 6 logs, 30 events" in runner("audit", "verify", STATE / "audit.jsonl").check().stdout
    events = list(map(json.loads, runner("audit", "show", "--all", "--json").check().stdout.splitlines()))
    assert len(events) == EXPECTED["events"]
    for command, name in ((["session", "list"], "sessions"), (["ps", "--all"], "ps")):
        assert known_parts(runner(command, "--json").check().json, EXPECTED[name]) == EXPECTED[name]
    assert {name: runner("session", "export", name).check().json for name in EXPECTED["exports"]} == EXPECTED["exports"]
    assert "/notes/41" in runner("undo", RUNS["approvals"], "--dry-run").check().stdout
    assert "DELETE" not in runner("undo", RUNS["undone"], "--dry-run").check().stdout
    assert runner("token").check().stdout.strip() == EXPECTED["client_token"]


@pytest.fixture
def port(tmp_path_factory):
    """Test workers take turns at it. Ask for it before `site`, so that it is held until the site has closed."""
    with (tmp_path_factory.getbasetemp().parent / "released-port.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield 24871


def test_its_logins_and_records_still_work(runner, port, site):
    app = site("app.localhost", port=port)
    for session in ("txt", "oauth"):
        runner.run_job(JOB, "--session", session, args=[app.url("/")]).check()
    first, second = app.seen("/api")
    assert first.cookies["sid"] == "fixture-rotated-0123456789abcdef"
    assert second.headers["authorization"] == "Bearer fixture-access2-0123456789abcdef"
    runner("undo", RUNS["approvals"], "--yes").check()
    assert app.seen("/notes/41", "DELETE")[0].cookies["sid"] == "fixture-state-0123456789abcdef"
    with running_service(runner, "--pool", "0", "--session", "state") as service:
        stored = service.approver.get(f"/v1/runs/{RUNS['service']}").json()
    assert (stored["value"], stored["problems"]) == ({"made": "up", "n": 7}, [])
