"""Starting, queueing, losing sandboxes, crashing and shutting down. Each test has a service of its own."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.cli import RUNNER
from tests.support.containers import assert_no_container, engine
from tests.support.service import about, running_service
from tests.support.state import storage_state
from tests.support.waiting import wait_until


def containers(service):
    """Those whose owner is a worker: a child of the service's fork server."""

    def parent(pid):
        try:
            return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
        except OSError:
            return 0

    found = engine().api.containers(all=True, filters={"label": "browser-runner.run"})
    owners = {one["Id"]: one["Labels"].get("browser-runner.owner", "0").split()[-1] for one in found}
    return {
        one["Labels"]["browser-runner.run"]: one["Id"]
        for one in found
        if parent(parent(owners[one["Id"]])) == service.process.pid
    }


@pytest.mark.container
@pytest.mark.threat("noisy-run")
@pytest.mark.docker
def test_a_queue_then_429_a_dead_blank_and_a_clean_shutdown(runner):
    options = ["--pool", 1, "--max-runs", 1, "--max-queue", 1, "--allow", "127.0.0.1:*"]
    with running_service(runner, *options) as service, ThreadPoolExecutor() as threads:
        service.wait_warm()
        [(dead, container)] = containers(service).items()
        engine().api.kill(container)
        first = service.start()
        assert first["run_id"] != dead

        # The policy allows every port of this machine, and still the service's own is out of reach.
        job = "import sys\ndef run(page):\n    return page.goto(sys.argv[1]).status"
        queued = threads.submit(service.run, job, args=[f"{service.url}/healthz"])
        wait_until(lambda: service.metric("runner_runs_queued") == 1)
        refused = service.client.post("/v1/runs", json={})
        assert (refused.status_code, refused.json()["exit_code"]) == (429, 125)
        assert refused.headers["retry-after"]
        assert service.client.post(about(first, "/stop")).json()["exit_code"] == 130
        assert queued.result().value == 403

        last = threads.submit(service.run, command=["sleep", "99"])
        wait_until(lambda: service.metric("runner_start_seconds_count") == 3, 90)
        known = wait_until(lambda: containers(service))
        service.process.signal(signal.SIGTERM)
        assert "shutting down" in last.result().end["problem"]
        log = service.process.wait().check().stderr
    for run_id in (*known, first["run_id"], last.result().end["run_id"]):
        assert_no_container(run_id, timeout=0)
    assert service.token not in log
    assert "Traceback" not in log


@pytest.mark.container
@pytest.mark.threat("service-access", "service-crash")
def test_replicas_share_the_store_and_a_crash_leaves_nothing(runner, site, runner_home):
    app = site()
    options = ["--pool", 0, "--session", "app"]
    with running_service(runner, *options) as one, running_service(runner, *options) as other:
        missing = one.client.post("/v1/runs", json={})
        assert (missing.status_code, missing.json()["exit_code"]) == (409, 4)
        login = json.dumps(storage_state(app, {"sid": "real-session-value-0123456789"}))
        other.approver.put("/v1/sessions/app", params={"site": app.name}, content=login).raise_for_status()

        assert other.client.post(about(one.start(), "/stop")).json()["exit_code"] == 130

        started = one.client.post("/v1/runs", data={"run": "{}"}, files={"in": ("a.txt", b"a")})
        orphan = started.json()["run_id"]
        wait_until(lambda: not list(runner_home.glob("run-inputs/*/*")))
        one.process.signal(signal.SIGKILL)
        one.process.wait()
        assert other.result(orphan)["outcome"] == "stopped"
        assert_no_container(orphan)
    (folder := runner_home / "run-inputs" / "left").mkdir()
    (folder / "0").write_text("as of a request that still waited for its turn")

    # With no token given, the service and `runner token` derive the same ones, and no file or log holds them.
    process = runner.start("serve", "--listen", "127.0.0.1:0", "--pool", 0)
    url = process.wait_for(r"serving at (\S+)")[1]
    tokens = [runner("token", *option).check().stdout.strip() for option in ([], ["--approver"])]
    asked = [httpx.get(f"{url}/v1/runs", headers={"authorization": f"Bearer {token}"}, timeout=30) for token in tokens]
    assert [response.status_code for response in asked] == [403, 200]
    wait_until(lambda: not folder.exists())
    process.signal(signal.SIGINT)
    result = process.wait().check()
    kept = b"".join(path.read_bytes() for path in runner_home.rglob("*") if path.is_file())
    assert not any(token in str(result) or token.encode() in kept for token in tokens)
    assert runner("token", "--rotate").check().stdout.strip() not in tokens


def test_rotating_says_which_token_it_could_not_replace(runner):
    rotated = runner("token", "--rotate", env={"RUNNER_APPROVER_TOKEN": "the-operators-own-token"}).check()
    assert "not the approver token" in rotated.stderr


@pytest.mark.container
@pytest.mark.docker
def test_sandboxes_that_cannot_start_show_in_health_and_in_the_answer(runner):
    with running_service(runner, "--pool", 1, "--image", "browser-runner-absent:0") as service:
        wait_until(lambda: service.anonymous.get("/healthz").status_code == 503)
        response = service.client.post("/v1/runs", json={})
        assert (response.status_code, response.json()["exit_code"]) == (500, 125)
        assert "browser-runner-absent:0" in response.text


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--listen", "8420"], {}, "give HOST:PORT"),
        ([], {}, "Address already in use"),
        (["--policy", "absent.toml"], {}, "absent.toml: cannot be read"),
        ([], {"RUNNER_TOKEN": "same", "RUNNER_APPROVER_TOKEN": "same"}, "could approve its own requests"),
    ],
)
def test_a_bad_start_is_explained(runner, options, env, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = [] if "--listen" in options else ["--listen", f"127.0.0.1:{taken.getsockname()[1]}"]
        result = runner("serve", *listen, *options, env=env)
    assert message in result.check(2).stderr


@pytest.mark.container
def test_losing_its_log_does_not_keep_it_from_shutting_down():
    with subprocess.Popen(
        [RUNNER, "serve", "--listen", "127.0.0.1:0", "--pool", "0"], stderr=subprocess.PIPE
    ) as process:
        url = next(line for line in process.stderr if b"serving at" in line).split()[3].decode()
        httpx.get(f"{url}/healthz", timeout=60).raise_for_status()
        process.stderr.close()
        process.terminate()
        assert process.wait(60) == 0
