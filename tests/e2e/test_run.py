"""`runner run`: its output, its endings, and what it leaves behind."""

import json
import signal
import socket

import pytest

from tests.support.clock import STARTS_ON_SIGUSR1
from tests.support.containers import assert_no_container, containers_made_by, containers_of, engine
from tests.support.state import storage_state
from tests.support.waiting import wait_until

WAITS = """
    import time
    def run(page):
        print("working", flush=True)
        time.sleep(120)
"""


def test_a_job_gets_its_inputs_and_gives_its_results(run_job, site, tmp_path):
    s = site()
    s.route("/", "<h1>Grüße</h1>")
    (tmp_path / "url.txt").write_text(s.url("/"))
    job = """
        import os, sys
        def run(page):
            page.goto(open("in/url.txt").read())
            open("out/title.txt", "w").write(page.inner_text("h1"))
            print("no newline", end="")
            return {"args": sys.argv[1:], "mode": os.environ["MODE"], "home": os.environ.get("RUNNER_HOME")}
    """
    options = ["--allow", s, "--in", "url.txt", "--out", "out", "--env", "MODE=a=b", "--result", "result.json"]
    result = run_job(job, *options, args=["--allow", "--", "x"]).check()
    value = {"args": ["--allow", "--", "x"], "mode": "a=b", "home": None}
    assert result.stdout.splitlines() == ["no newline", json.dumps(value)]
    assert (tmp_path / "out/title.txt").read_text() == "Grüße"
    expected = {"run_id": result.run_id, "outcome": "ok", "job_exit": 0, "value": value, "problems": []}
    assert json.loads((tmp_path / "result.json").read_text()) == expected
    assert [event["action"] for event in result.events] == ["run.start", "file.in", "navigate", "file.out", "run.end"]
    assert f"run {result.run_id}: ok" in result.stderr
    assert_no_container(result.run_id)


def test_the_jobs_own_exit_code_comes_before_a_refused_write(runner, site):
    s = site()
    post = f"import urllib.request as u; u.urlopen('{s.url('/')}'); u.urlopen('{s.url('/save')}', b'a=1')"
    result = runner("run", "--allow", s, "--", "python3", "-c", post).check(1)
    assert "403" in result.stderr
    assert f"--write 'POST {s}/save'" in result.stderr
    assert [request.path for request in s.requests] == ["/"]


def test_a_refused_write_is_exit_3_but_a_beacon_or_a_deny_rule_is_not(run_job, site, tmp_path):
    s = site()
    job = f"""
        def run(page):
            page.goto("{s.url("/")}")
            with page.expect_response("**/stats"):
                page.evaluate("navigator.sendBeacon('/stats')")
            return page.evaluate("fetch('/save', {{method: 'POST'}}).then(response => response.status)")
    """
    (tmp_path / "deny.toml").write_text(f'allow = ["{s}"]\n[[rule]]\nmatch = "POST {s}/save"\ntier = "deny"\n')
    assert run_job(job, "--allow", s).check(3).value == 403
    assert run_job(job, "--policy", "deny.toml").check(0).value == 403
    assert s.seen(method="POST") == []
    assert run_job(job, "--allow", s, "--write", f"POST {s}/save").check(0).value == 200
    assert [request.path for request in s.seen(method="POST")] == ["/save"]


def test_a_run_that_times_out_still_gives_its_files(runner, tmp_path):
    command = ["sh", "-c", "printf 'half way' > out/progress.txt; echo written; sleep 120"]
    runner.patch(STARTS_ON_SIGUSR1)
    running = runner.start("run", "--timeout", "0.1", "--out", "out", "--", *command)
    running.wait_for("written")
    running.signal(signal.SIGUSR1)
    result = running.wait().check(124)
    assert "--timeout" in result.stderr
    assert (tmp_path / "out/progress.txt").read_text() == "half way"
    assert result.events[-1]["outcome"] == "timeout"
    assert_no_container(result.run_id)


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "runner stop"])
def test_stopping_cleans_up(runner, how):
    running = runner.start_job(WAITS, terminal=how == "ctrl-c")
    running.wait_for("working")
    if how == "ctrl-c":
        running.send("\x03")
    elif how == "sigterm":
        running.signal(signal.SIGTERM)
    else:
        assert [run["run_id"] for run in runner("ps", "--json").json] == [running.run_id]
        runner("stop", running.run_id, "--wait", 100).check()
    result = running.wait().check(130)
    assert "Traceback" not in result.stdout + result.stderr
    assert_no_container(result.run_id)
    assert "intact" in runner("audit", "verify").check().stdout


@pytest.mark.docker  # An ended Pod stays listed until it is swept, which tests/cluster covers.
def test_a_killed_runner_leaves_no_container_and_an_unfinished_log(runner):
    running = runner.start_job(WAITS)
    running.wait_for("working")
    assert containers_of(running.run_id)
    running.signal(signal.SIGKILL)
    wait_until(lambda: not containers_of(running.run_id))
    running.wait()
    assert runner("ps", "--json").json == []
    verdict = runner("audit", "verify")
    assert verdict.exit_code != 0
    assert "unfinished" in verdict.stdout + verdict.stderr


@pytest.mark.parametrize(
    ("options", "exit_code", "says"),
    [
        (["--allow", "com"], 2, "public suffix"),
        (["--env", "TOKEN"], 2, "KEY=VALUE"),
        (["--in", "missing.txt"], 2, "missing.txt"),
        (["--out", "taken"], 2, "Name a folder"),
        (["--result", "."], 2, "Name a file"),
        (["--timeout", "-1"], 2, "--timeout"),
        (["--resolve", "app.test:443:127.0.0.1"], 2, "app.test=127.0.0.1"),
        (["--ca-file", "taken"], 2, "no PEM certificate"),
        (["--state", "taken"], 2, "--allow"),
        (["--state", "taken", "--session", "work"], 2, "Keep one"),
        (["--secret", "UNSET_KEY=api.localhost"], 2, "not set"),
        (["--save-storage"], 2, "--session"),
        (["--trace"], 2, "--out"),
        (["--approvals", "ask"], 2, "terminal"),
        (["--grant", "app.localhost"], 2, "nobody can be asked"),
        (["--session", "work"], 4, "work"),
        ([], 125, "Docker"),
    ],
    ids=str,
)
@pytest.mark.docker
def test_bad_input_is_named_before_the_engine_is_needed(run_job, tmp_path, options, exit_code, says):
    (tmp_path / "taken").write_text("text")
    result = run_job("def run(page): pass", *options, env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert says in result.check(exit_code).stderr
    assert result.stderr.startswith("runner: ")
    assert len(result.stderr.splitlines()) <= (1 if exit_code == 125 else 2)


def test_a_run_that_cannot_start_leaves_no_earlier_result(run_job, tmp_path):
    (tmp_path / "result.json").write_text('{"outcome": "ok"}')
    run_job("def run(page): pass", "--session", "work", "--result", "result.json").check(4)
    expected = {"run_id": None, "outcome": "signed_out", "job_exit": None, "value": None, "problems": []}
    assert json.loads((tmp_path / "result.json").read_text()) == expected


@pytest.mark.docker
def test_bad_input_does_not_wait_for_an_engine_that_is_silent(run_job, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"DOCKER_HOST": f"tcp://127.0.0.1:{silent.getsockname()[1]}"}
        assert "no PEM" in run_job("def run(page): pass", "--ca-file", __file__, env=env, timeout=40).check(2).stderr


@pytest.mark.docker
@pytest.mark.parametrize(("ending", "exit_code"), [("}", 2), ("", 0)])
def test_input_that_comes_late_is_still_checked_before_anything_runs(runner, site, ending, exit_code):
    app = site()
    runner.patch("from browser_runner_guest.protocol import layout; layout.BOOT_WAIT = 0")
    process = runner.start_job(f"def run(page): page.goto({app.url()!r})", "--allow", app, "--state", "-")
    wait_until(lambda: containers_made_by(process.pid), 60, interval=0.1)
    process.send(json.dumps(storage_state(app, {"sid": "Zq8vK2mXw9Lr4Tn7"})) + ending)
    process.close_input()
    process.wait().check(exit_code)
    assert bool(app.connections) == (exit_code == 0)
    assert containers_made_by(process.pid) == []


@pytest.mark.docker
def test_a_container_that_is_killed_while_the_input_is_read_is_not_blamed_on_the_engine(runner, site):
    app = site()
    process = runner.start_job("def run(page): pass", "--allow", app, "--state", "-")
    wait_until(lambda: [one for one in containers_made_by(process.pid) if one["State"] == "running"], 60, interval=0.1)
    engine().api.kill(containers_made_by(process.pid)[0]["Id"])
    wait_until(lambda: not containers_made_by(process.pid), 60, interval=0.1)
    process.send(json.dumps(storage_state(app, {"sid": "Zq8vK2mXw9Lr4Tn7"})))
    process.close_input()
    assert "The sandbox ended early" in process.wait().check(125).stderr
