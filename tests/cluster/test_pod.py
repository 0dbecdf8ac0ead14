"""A Pod's walls and its life, seen from a job, from the cluster and from the node's disk."""

import json
import os
import secrets
import signal
import subprocess
import threading

import pytest

from browser_runner.sandbox.engine import open_engine
from browser_runner.sandbox.kubernetes import status
from browser_runner.settings import load_settings
from tests.runner.sandbox.test_isolation import ATTEMPTS, RENDERERS
from tests.support.cluster import kubectl, pods_of
from tests.support.sandbox import claimed, run
from tests.support.service import running_service
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

SURROUNDINGS = """
import json, os, pathlib, resource

mounts = [line.split() for line in open("/proc/self/mounts")]
print(json.dumps({
    "scratch": [kind for _, path, kind, *_ in mounts if path in ("/tmp", "/job")],
    "token": os.path.exists("/var/run/secrets/kubernetes.io"),
    "termination log": [os.access(path, os.W_OK) for _, path, *_ in mounts if "termination" in path],
    "routes": open("/proc/self/net/route").readlines()[1:],
    "capabilities": [line.split()[1] for line in open("/proc/1/status") if line.startswith(("CapPrm", "CapEff"))],
    "processes": resource.getrlimit(resource.RLIMIT_NPROC),
    "pipes": [
        str(path) for path in pathlib.Path("/proc").glob("[0-9]*")
        if b"guest.pod" in (path / "cmdline").read_bytes() and os.access(path / "fd", os.R_OK)
    ],
}))
"""

TALKATIVE = """
    import json, os, sys

    def run(page):
        page.goto(sys.argv[1])
        said = json.dumps([page.inner_text("body"), page.context.cookies()[0]["value"]])
        print(said, flush=True)
        print(said, file=sys.stderr, flush=True)
        for path in ("/job/out/a", "/tmp/a", "/dev/shm/a", "/dev/termination-log", "/root/termination-log",
                     "/proc/1/fd/1", "/proc/1/fd/2"):
            try:
                open(path, "w").write(said)
            except OSError:
                pass
        page.goto(sys.argv[2], timeout=120_000)
"""


@pytest.mark.threat("pod-network")
async def test_the_job_has_no_network_no_privileges_no_token_and_no_disk():
    async with claimed(harness=False, settings={"pids": 900}) as sandbox:
        found = (await run(sandbox, ATTEMPTS)).value
        around = (await run(sandbox, SURROUNDINGS)).value
        renderers = (await run(sandbox, RENDERERS)).value
        [pod] = pods_of(sandbox.run_id)
    assert found["works"] == ["write /tmp", "open own stdout", "limit itself", "user namespace", "tcp socket"]
    assert [name for name in found["interfaces"] if not name.endswith("0")] == ["lo"]
    assert "eth0" not in found["interfaces"]
    assert found["status"] == ["CapBnd:\t0000000000000000\n", "NoNewPrivs:\t1\n"]
    assert not [name for name in found["environment"] if name.startswith(("KUBERNETES_", "RUNNER_"))]
    assert around == {
        "scratch": ["tmpfs", "tmpfs"],
        "token": False,
        "termination log": [False],
        "routes": [],
        "capabilities": ["0" * 16] * 2,
        "processes": [900, 900],
        "pipes": [],
    }
    assert len(renderers) >= 2
    assert all(renderer == [True, True] for renderer in renderers)
    assert pod["metadata"]["name"] == f"browser-runner-{found['uid']}"
    assert pod["spec"]["activeDeadlineSeconds"] == 86400
    assert set(pod["spec"]["containers"][0]["resources"]["limits"]) == {"cpu", "memory"}


def test_runner_check_proves_the_walls(runner):
    items = runner("check", "--json").check().json["items"]
    assert "Kubernetes" in json.dumps(items)
    assert {item["status"] for item in items if item["id"] in ("network", "files", "chromium")} == {"pass"}


def _on_the_node(text):
    """Files that hold the text, where the node is this machine and NODE_FILES names its logs, volumes and etcd."""
    if not (folders := os.environ.get("NODE_FILES", "").split()):
        return []
    return subprocess.run(["grep", "-rlsF", "-D", "skip", "-e", text, *folders], capture_output=True).stdout.split()


@pytest.mark.threat("node-disk")
def test_no_page_content_stand_in_or_secret_reaches_the_nodes_logs(runner, site, state_file):
    app, content, secret, go_on = site(), secrets.token_hex(12), secrets.token_hex(16), threading.Event()
    app.route("/page", content)
    app.route("/wait", lambda request: str(go_on.wait(120)))
    options = ["--allow", app, "--state", state_file(app, cookies={"sid": secret})]
    process = runner.start_job(TALKATIVE, *options, args=[app.url("/page"), app.url("/wait")])
    try:
        process.wait_for(lambda: app.seen("/wait") and process.stdout, 120)
        seen, stand_in = json.loads(process.stdout)
        assert (seen, app.seen("/page")[0].cookies["sid"]) == (content, secret)
        # A run does not wait for the kubelet to report its container, and the kubelet gives no log until it has.
        wait_until(lambda: pods_of(process.run_id)[0]["status"]["phase"] == "Running", 60, interval=0.3)
        [pod] = pods_of(process.run_id)
        # The kubelet removes a Pod's log with the Pod, so look now as well as afterwards.
        assert kubectl("logs", pod["metadata"]["name"]).stdout == ""
        assert [_on_the_node(text) for text in (content, stand_in, secret)] == [[], [], []]
    finally:
        go_on.set()
    process.wait().check()
    wait_until(lambda: not pods_of(process.run_id, deleted_too=True), 60, interval=0.3)
    assert [_on_the_node(text) for text in (content, stand_in, secret)] == [[], [], []]

    # The twin: what a Pod's first process prints is found by the same search.
    pod["metadata"], pod["status"] = {"name": "talker"}, {}
    pod["spec"]["containers"][0]["command"] = ["python", "-c", f"print({content[::-1]!r}[::-1])"]
    kubectl("create", "--filename", "-", stdin=json.dumps(pod))
    wait_until(lambda: content in kubectl("logs", "talker", check=False).stdout, 60, interval=0.3)
    assert _on_the_node(content) or "NODE_FILES" not in os.environ
    kubectl("delete", "pod", "talker", "--wait=false")


@pytest.mark.threat("orphan-pod")
def test_a_killed_runners_pod_ends_by_itself_and_is_swept(runner):
    # Only the closed pipe can end this guest in time.
    runner.patch("from browser_runner_guest.protocol import layout; layout.HEARTBEAT_LIMIT = 600")
    process = runner.start("run", "--", "sh", "-c", "echo started; sleep 600")
    process.wait_for("started", 120)
    engine, run_id = open_engine(load_settings()), process.run_id
    engine.sweep()
    assert len(pods_of(run_id)) == 1
    process.signal(signal.SIGKILL)
    process.wait()
    wait_until(lambda: all(map(status.has_ended, pods_of(run_id))), 60, interval=0.3)
    wait_until(lambda: (engine.sweep(), not pods_of(run_id))[1], 60, interval=0.3)


def test_the_service_serves_a_run_from_a_pod_that_was_warm(runner, site):
    app = site()
    app.route("/", "<title>warm</title>")
    with running_service(runner, "--allow", app, "--pool", 1) as service:
        service.wait_warm()
        before = kubectl("get", "pods", "--show-labels").stdout
        events = service.run(f"def run(page): page.goto({app.url('/')!r}); return page.title()")
        assert events.value == "warm"
        assert events.end["run_id"] in before
    assert pods_of(events.end["run_id"]) == []


@pytest.mark.threat("orphan-pod")
async def test_the_cluster_ends_a_pod_at_its_deadline():
    async with claimed(harness=False, settings={"kubernetes_deadline": 3600}) as sandbox:
        [pod] = pods_of(sandbox.run_id)
        assert pod["spec"]["activeDeadlineSeconds"] == 3600
        # A deadline short enough to wait for could pass before a busy node has started the Pod.
        kubectl("patch", "pod", pod["metadata"]["name"], "--patch", '{"spec": {"activeDeadlineSeconds": 1}}')
        assert "ended early" in await sandbox.lost
