"""The container's walls, seen from a job and from the engine."""

import pwd
import subprocess
import sys

import pytest

from browser_runner.errors import RunnerError
from browser_runner.sandbox.docker import container
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost
from browser_runner_guest.protocol import layout
from browser_runner_guest.protocol.pipe import Pipe
from tests.support.containers import assert_no_container, containers_of, engine
from tests.support.sandbox import claimed, launch, run

pytestmark = [pytest.mark.anyio, pytest.mark.container]

RENDERERS = """
import json, os, pathlib
from playwright.sync_api import sync_playwright

def status(pid):
    return dict(line.split(":\\t") for line in open(f"/proc/{pid}/status").read().splitlines() if ":\\t" in line)

with sync_playwright() as playwright:
    playwright.chromium.launch().new_page()
    processes = [path for path in pathlib.Path("/proc").iterdir() if path.name.isdigit()]
    renderers = [status(path.name) for path in processes if b"--type=renderer" in (path / "cmdline").read_bytes()]
    ours = int(status("self")["Seccomp_filters"])
    print(json.dumps([[len(one["NSpid"].split()) > 1, int(one["Seccomp_filters"]) > ours] for one in renderers]))
"""

ATTEMPTS = """
import ctypes, json, os, resource, signal, socket

libc = ctypes.CDLL(None, use_errno=True)

def call(name, *arguments):
    if getattr(libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)

def works(attempt):
    if not (child := os.fork()):
        try:
            attempt()
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0

attempts = {
    "write /tmp": lambda: open("/tmp/file", "w"),
    "write /var/tmp": lambda: open("/var/tmp/file", "w"),
    "open own stdout": lambda: open("/proc/self/fd/1", "w"),
    "list the guest's descriptors": lambda: os.listdir("/proc/1/fd"),
    "open the guest's pipe": lambda: open("/proc/1/fd/11", "w"),
    "read the guest's memory": lambda: open("/proc/1/mem", "rb"),
    "trace the guest": lambda: call("ptrace", 16, 1, 0, 0),
    "limit itself": lambda: resource.prlimit(0, resource.RLIMIT_CPU, (100, 100)),
    "limit the guest": lambda: resource.prlimit(1, resource.RLIMIT_CPU, (0, 0)),
    "user namespace": lambda: os.unshare(os.CLONE_NEWUSER),
    "mount namespace": lambda: os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS),
    "tcp socket": socket.socket,
    "vsock socket": lambda: socket.socket(socket.AF_VSOCK),
    "netfilter socket": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12),
    "io_uring": lambda: call("syscall", 425, 1, ctypes.create_string_buffer(120)),
}
for number in signal.valid_signals():
    os.kill(1, number)
print(json.dumps({
    "works": [name for name, attempt in attempts.items() if works(attempt)],
    "interfaces": [name for _, name in socket.if_nameindex()],
    "uid": os.getuid(),
    "status": [line for line in open("/proc/self/status") if line.startswith(("CapBnd", "NoNewPrivs"))],
    "environment": list(os.environ),
}))
"""


@pytest.mark.threat("own-connection", "host-access", "guest-takeover", "renderer-escape", "engine-disk")
@pytest.mark.docker
async def test_the_job_has_no_network_no_privileges_and_no_hold_on_the_guest(monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "1")
    async with claimed(harness=False) as sandbox:
        found = (await run(sandbox, ATTEMPTS)).value
        assert (await run(sandbox, ["echo", "alive"])).stdout == "alive\n"
        details = engine().api.inspect_container(containers_of(sandbox.run_id)[0]["Id"])
        renderers = (await run(sandbox, RENDERERS)).value
    limits = details["HostConfig"]
    assert {
        **{name: found[name] for name in ("works", "interfaces", "status")},
        "inherits": "HOST_ONLY" in found["environment"],
        "name": details["Name"],
        "has an account": found["uid"] in {account.pw_uid for account in pwd.getpwall()},
        "on disk": (details["Mounts"], limits["LogConfig"]["Type"]),
        "limits": (limits["Memory"], limits["MemorySwap"], limits["PidsLimit"]),
        "renderers": (len(renderers) >= 2, set(map(tuple, renderers))),
    } == {
        "works": ["write /tmp", "open own stdout", "limit itself", "user namespace", "tcp socket"],
        "interfaces": ["lo"],
        "status": ["CapBnd:\t0000000000000000\n", "NoNewPrivs:\t1\n"],
        "inherits": False,
        "name": f"/browser-runner-{found['uid']}",
        "has an account": False,
        "on disk": ([], "none"),
        "limits": (2 << 30, 2 << 30, 1024),
        # Chromium's own sandbox, in the signed-in browser and in the job's: a PID namespace and a filter of its own.
        "renderers": (True, {(True, True)}),
    }


@pytest.mark.threat("renderer-escape")
@pytest.mark.docker
async def test_where_chromiums_sandbox_is_forbidden_the_run_stops_and_names_the_setting(monkeypatch):
    forbidding = container.seccomp_profile(chromium_sandbox=False)
    monkeypatch.setattr(container, "seccomp_profile", lambda chromium_sandbox: forbidding)
    with pytest.raises(SandboxLost, match="RUNNER_CHROMIUM_SANDBOX=false"):
        async with claimed():
            pass
    async with claimed(settings={"chromium_sandbox": False}) as sandbox:
        assert (await run(sandbox, "def run(page): return page.evaluate('1 + 1')")).value == 2


@pytest.mark.docker
async def test_a_job_that_takes_all_the_memory_is_killed_and_a_killed_browser_is_reported():
    async with claimed(harness=False, settings={"memory": 500 << 20}) as sandbox:
        assert (await run(sandbox, ["python", "-c", "b'x' * (1 << 30)"])).exit_code == 137
        with pytest.raises(SandboxLost, match="browser ended"):
            await run(sandbox, ["sh", "-c", "kill -9 $(cut -d' ' -f1 /proc/1/task/1/children); sleep 60"])
        assert "browser ended" in await sandbox.lost


@pytest.mark.threat("orphan-container")
async def test_the_guest_ends_at_its_deadline_but_not_during_a_hold():
    async with claimed(harness=False) as sandbox:
        sandbox.hold(True)
        sandbox.set_deadline(0.1)
        assert (await run(sandbox, ["sleep", "1"])).exit_code == 0
        sandbox.hold(False)
        with pytest.raises(SandboxLost, match="the deadline passed"):
            await run(sandbox, ["sleep", "60"])


@pytest.mark.threat("orphan-container")
async def test_the_guest_ends_when_the_runner_falls_silent(monkeypatch):
    monkeypatch.setattr(layout, "HEARTBEAT_LIMIT", 1)
    monkeypatch.setattr(layout, "HEARTBEAT_INTERVAL", 60)
    async with Sandbox.open(launch(harness=False)[1]) as sandbox:
        assert "the runner was silent for" in await sandbox.lost


@pytest.mark.threat("orphan-container")
async def test_a_silent_runner_keeps_its_sandbox_until_the_deadline_even_in_a_hold(monkeypatch):
    monkeypatch.setattr(layout, "HEARTBEAT_LIMIT", 1)
    monkeypatch.setattr(layout, "HEARTBEAT_INTERVAL", 0.1)
    async with claimed(harness=False) as sandbox:
        sandbox.set_deadline(600)
        monkeypatch.setattr(Pipe, "heartbeat", lambda pipe: None)
        assert (await run(sandbox, ["sleep", "2"])).exit_code == 0
        sandbox.hold(True)
        sandbox.set_deadline(1)
        assert "the runner was silent for" in await sandbox.lost


@pytest.mark.threat("orphan-container")
@pytest.mark.docker
async def test_a_killed_runner_leaves_no_container():
    script = """
import asyncio
from tests.support.sandbox import claimed
async def main():
    async with claimed(harness=False) as sandbox:
        print(sandbox.run_id, flush=True)
        await asyncio.sleep(60)
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as host:
        run_id = host.stdout.readline().strip()
        assert containers_of(run_id)
        host.kill()
    assert_no_container(run_id)


async def test_an_unknown_runtime_is_named():
    with pytest.raises(RunnerError, match="nonesuch"):
        async with claimed(settings={"runtime": "nonesuch"}):
            pass
