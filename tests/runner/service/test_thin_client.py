"""`runner run --server`."""

import json
import os
import re
import signal
import socket

import pytest

from browser_runner.settings import own_key_file
from tests.support.containers import assert_no_container

JOB = r"""
import os, pathlib, sys

def run(page):
    page.goto(sys.argv[1])
    sys.stdout.buffer.write(b"raw \xff\x1b[31m " + "é".encode() * 300_000)
    print("said", os.environ["GIVEN"], end="", file=sys.stderr)
    for path in pathlib.Path("in/data").iterdir():
        pathlib.Path("out/sub").mkdir(exist_ok=True)
        pathlib.Path("out/sub", path.name).write_text(f"{path.read_text()} {os.access(path, os.X_OK)}")
    return {"status": page.evaluate("fetch('/unruled', {method: 'POST'}).then(r => r.status)"), "text": "é\x9b\u2028"}
"""


@pytest.mark.container
@pytest.mark.threat("other-clients-run")
def test_it_gives_what_a_local_run_gives(service, world, runner, tmp_path):
    (tmp_path / "data").mkdir()
    names = ['ré "1" %22;.txt', "tool"]
    for name, mode in zip(names, (0o644, 0o755), strict=True):
        (tmp_path / "data" / name).write_text("content")
        (tmp_path / "data" / name).chmod(mode)
    job = runner.job(JOB)

    def run(place, *options, env):
        options += ("--in", "data", "--out", place, "--result", f"{place}.json", "--audit", f"{place}.jsonl")
        result = runner("run", *options, "--env", "GIVEN=hello", job, world.app.url("/"), env=env).check(3)
        stderr = re.sub(r"import time:.*\n|run \w{12}: refused in [\d.]+ s", "", result.stderr)
        files = [(tmp_path / place / "sub" / name).read_text() for name in names]
        written = json.loads((tmp_path / f"{place}.json").read_text()) | {"run_id": None}
        return result, (result.stdout, stderr, files, written, sorted(event["action"] for event in result.events))

    local, expected = run("local", "--allow", world.app, env=service.home)
    no_engine = {name: None for name in os.environ if name.startswith(("RUNNER_ENGINE", "RUNNER_KUBERNETES_"))}
    remote, found = run("remote", "--policy", "plain", env=service.env | no_engine | {"PYTHONPROFILEIMPORTTIME": 1})
    advice = "  note    the policy and the login are the service's: only its operator can change them\n"
    assert found == (expected[0], expected[1] + advice, *expected[2:])
    assert found[2] == ["content False", "content True"]
    assert not world.app.seen("/unruled")
    runner("audit", "verify", "remote.jsonl", env=service.home).check()
    imported = set(re.findall(r"import time:.*\| +(\w+)", remote.stderr))
    assert "click" in imported
    assert not imported & {"pydantic", "asyncio", "docker", "httpx", "cryptography", "sqlite3"}
    assert service.approver.get(f"/v1/runs/{remote.run_id}/files/sub/tool").status_code == 404

    # The id that the command printed or logged is no way in for another client.
    for run_id in (local.run_id, remote.run_id):
        assert service.client.get(f"/v1/runs/{run_id}/audit").status_code == 404
        assert service.approver.get(f"/v1/runs/{run_id}/audit").status_code == 200


@pytest.mark.container
def test_ctrl_c_stops_the_run(service, runner):
    process = runner.start("run", "--policy", "plain", "--", "sh", "-c", "echo began; sleep 99", env=service.env)
    process.wait_for("began")
    process.signal(signal.SIGINT)
    result = process.wait().check(130)
    assert result.events[-1]["outcome"] == "stopped"
    assert_no_container(result.run_id)


@pytest.mark.container
@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--write", "POST a.test/x"], {}, "--write does not go with the service"),
        (["--state", "state.json"], {}, "can only narrow"),
        (["--allow", "other.test"], {}, "can only narrow"),
        (["--approvals", "ask"], {}, "cannot approve"),
        (["--timeout", "0"], {}, "--timeout: "),
        (["--server", "localhost:8420"], {}, "--server: give the service's URL"),
        ([], {"RUNNER_TOKEN": None}, "runner token"),
        ([], {"RUNNER_TOKEN": "wrong"}, "token is missing or wrong"),
    ],
)
def test_refusals_exit_with_2(service, runner, options, env, message):
    result = runner("run", "--policy", "plain", *options, "--", "true", env=service.env | env).check(2)
    assert message in result.stderr
    assert not result.events


def test_no_service_there_exits_with_125(runner, site):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for url in (f"http://127.0.0.1:{unused.getsockname()[1]}", site("127.0.0.1").origin):
            result = runner("run", "--server", url, "--", "true", env={"RUNNER_TOKEN": "token"}).check(125)
            assert f"The service at {url} failed" in result.stderr


def test_the_vaults_key_is_not_uploaded(runner, site):
    own_key_file().parent.mkdir(parents=True, exist_ok=True)
    own_key_file().write_text("a key")
    server = site()
    options = ["--server", server.url("/"), "--in", own_key_file().parent]
    result = runner("run", *options, "--", "true", env={"RUNNER_TOKEN": "token"}).check(2)
    assert "holds a real login or key" in result.stderr
    assert not server.requests


@pytest.mark.container
def test_a_folder_runs_for_each_item_with_a_progress_bar(service, runner, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/maths.py").write_text("def double(number): return 2 * number")
    (tmp_path / "tool/job.py").write_text("import maths\ndef run(page, item): return maths.double(item)")
    (tmp_path / "items.jsonl").write_text("20\n21\n")
    options = ["--policy", "plain", "--each", "items.jsonl"]
    shown = runner.start("run", *options, "tool", env=service.env, terminal=True).wait().check().stdout
    assert re.search(r"(?s)40\r.*1/2.*42\r.*2/2\r\x1b\[K", shown)
