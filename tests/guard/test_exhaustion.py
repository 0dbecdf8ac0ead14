"""Whatever a job uses up, it meets a limit, and its run ends with a clear word."""

import time

import pytest

from tests.support.containers import assert_no_container
from tests.support.site import Response

HOARDS = """
import errno, json, os, resource, signal, subprocess

def refusal(attempt):
    try:
        attempt()
    except OSError as error:
        return errno.errorcode[error.errno]

children = []
found = {"processes": refusal(lambda: children.extend(subprocess.Popen(["sleep", "60"]) for _ in range(400)))}
for child in children:
    child.kill()
    child.wait()
for folder in ("/job/out", "/tmp", "/dev/shm"):
    found[folder] = refusal(lambda: os.posix_fallocate(os.open(f"{folder}/big", os.O_CREAT | os.O_RDWR), 0, 700 << 20))
try:
    resource.setrlimit(resource.RLIMIT_NOFILE, (20_000, 20_000))
except ValueError:
    found["descriptors"] = "refused"
for number in signal.valid_signals():
    os.kill(1, number)
print(json.dumps(found), flush=True)
b"x" * (1 << 30)
"""

CROWDS = """
import concurrent.futures, json, os, socket, sys, urllib.error, urllib.parse, urllib.request

def status(body=None):
    try:
        return urllib.request.urlopen(sys.argv[1], body).status
    except urllib.error.HTTPError as error:
        return error.code

proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
idle = [socket.create_connection((proxy.hostname, proxy.port)) for _ in range(600)]
for connection in idle:
    connection.sendall(b"GET http://")
for connection in idle:
    connection.close()
threads = concurrent.futures.ThreadPoolExecutor(30)
writes = concurrent.futures.as_completed([threads.submit(status, b"n=%d" % n) for n in range(30)])
refused = {next(writes).result() for _ in range(25)}  # The other five wait for a person.
print(json.dumps([*refused, status()]), flush=True)
os._exit(0)
"""

LINGERS = """
import os, sys, time

def run(page):
    if os.fork() == 0:
        os.setsid()
        time.sleep(600)
    page.goto(sys.argv[1])
    with page.expect_download():
        page.click("a")
    sys.exit(0)
"""

LINGERS_AS_A_SCRIPT = """
import subprocess, sys
from playwright.sync_api import sync_playwright

subprocess.Popen(["sleep", "600"], start_new_session=True)
with sync_playwright() as playwright:
    page = playwright.chromium.launch().new_page()
    page.goto(sys.argv[1])
    with page.expect_download():
        page.click("a")
"""


@pytest.mark.threat("exhaustion")
@pytest.mark.docker  # A rootless cluster cannot enforce limits.
def test_processes_disk_and_memory(run_job):
    result = run_job(HOARDS, env={"RUNNER_MEMORY": "600m", "RUNNER_PIDS": 300}).check(137)
    full = dict.fromkeys(("/job/out", "/tmp", "/dev/shm"), "ENOSPC")
    assert result.json == {"processes": "EAGAIN", **full, "descriptors": "refused"}
    assert_no_container(result.run_id)


@pytest.mark.threat("exhaustion")
def test_streams_and_questions(run_job, site):
    app = site()
    result = run_job(CROWDS, "--allow", app, "--approvals", "queue", args=[app.url("/pay")]).check(3)
    assert (result.json, [request.method for request in app.requests]) == ([403, 200], ["GET"])
    assert (result.denied.count((app.name, "too_many_questions")), len(result.denied)) == (25, 30)


@pytest.mark.threat("exhaustion")
@pytest.mark.parametrize("limit", ["MAX_EVENTS = 20", "MAX_BYTES = 10_000"])
def test_a_full_audit_log_ends_the_run_and_nothing_goes_unlogged(runner, site, limit):
    app = site()
    runner.patch(f"from browser_runner.audit import log; log.{limit}")
    result = runner("run", "--allow", app, "--", "curl", "-s", "--parallel", app.url("/[1-500]")).check(125)
    assert "has reached its limit" in result.stderr
    assert {request.path for request in app.requests} <= {event["resource"] for event in result.requests}
    assert 0 < len(result.requests) < 30
    assert result.events[-1]["action"] == "run.end"


def test_a_value_too_large_to_parse_fails_the_job(run_job):
    assert "more than 1,000,000 values" in run_job("def run(page): return [{}] * 600_000").check(1).stderr


@pytest.mark.threat("run-held-open")
def test_a_background_process_and_a_stuck_download_do_not_hold_the_run(runner, site):
    def stuck():
        yield b"x" * 5000
        while app.open_connections:
            time.sleep(0.2)

    app = site()
    app.route("/", "<a href=/file>file</a>")
    app.route("/file", lambda request: Response(stuck(), headers={"content-disposition": "attachment; filename=a.csv"}))
    options = ["--allow", app, "--out", "out", "--timeout", "120"]
    for running in [runner.start_job(job, *options, args=[app.url("/")]) for job in (LINGERS, LINGERS_AS_A_SCRIPT)]:
        result = running.wait(150).check(5)
        assert "a.csv" in result.stderr and "had not finished" in result.stderr, result
