"""Reaching the engine, sweeping it, and the images that run on it."""

import asyncio
import hashlib
import json
import os
import secrets
import ssl
import subprocess
import time
from contextlib import asynccontextmanager, suppress

import pytest
import trustme

from browser_runner.errors import InputError
from browser_runner.sandbox import recipe
from browser_runner.sandbox.docker import client, image, sweep
from browser_runner.sandbox.engine import open_engine
from browser_runner.sandbox.ownership import OWNER_LABEL, RUN_LABEL
from browser_runner.settings import Settings
from browser_runner.store.processes import pid_space
from browser_runner_guest.protocol.messages import copy
from tests.support.containers import containers_of, engine
from tests.support.sandbox import claimed, launch, run

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def ours():
    return open_engine(Settings()).build_image()


def ended_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


@pytest.mark.container
def test_image_build_prints_only_the_name(runner, ours):
    assert runner("image", "build").check().stdout == f"{ours}\n"


@pytest.mark.container
@pytest.mark.threat("image-leak")
def test_the_image_holds_nothing_of_the_hosts(ours):
    history = json.dumps(engine().api.history(ours))
    assert "/host" not in history
    assert "_proxy" not in history.lower()


def test_the_name_follows_the_inputs(monkeypatch, tmp_path):
    monkeypatch.setattr(recipe, "GUEST", tmp_path)
    names = set()
    for name, text in [("Dockerfile", "FROM a"), ("Dockerfile", "FROM b"), ("agent.py", ""), ("driver.js", "")]:
        (tmp_path / name).write_text(text)
        names.add(recipe.image_name.__wrapped__())
    assert len(names) == 4


def test_a_stopped_engine_gives_one_line(runner, tmp_path):
    result = runner("image", "build", env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}).check(125)
    assert result.stderr.count("\n") == 1
    assert "Docker is not running" in result.stderr
    assert "systemctl start docker" in result.stderr


@pytest.mark.parametrize(
    ("cause", "advice"), [(PermissionError(), "usermod -aG docker"), (FileNotFoundError(), "not installed")]
)
def test_a_forbidden_or_missing_engine_says_what_to_do(monkeypatch, cause, advice):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(client.RunnerError, match=advice), client.explained():
        raise client.DockerException from cause


def test_the_current_context_is_used(runner, tmp_path):
    folder = tmp_path / "contexts/meta" / hashlib.sha256(b"other").hexdigest()
    folder.mkdir(parents=True)
    endpoint = {"Host": f"unix://{tmp_path}/none.sock", "SkipTLSVerify": False}
    (folder / "meta.json").write_text(json.dumps({"Name": "other", "Metadata": {}, "Endpoints": {"docker": endpoint}}))
    (tmp_path / "config.json").write_text('{"currentContext": "other"}')
    result = runner("image", "build", env={"DOCKER_CONFIG": str(tmp_path), "DOCKER_HOST": None}).check(125)
    assert "Docker is not running" in result.stderr


@asynccontextmanager
async def engine_over_tls(folder):
    """The engine behind a loopback port that asks for a client certificate, as a remote one does."""
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    identity.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    identity.private_key_pem.write_to_path(folder / "key.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    identity.configure_cert(context)
    authority.configure_trust(context)
    path = engine().api._custom_adapter.socket_path

    async def forward(reader, writer):
        from_engine, to_engine = await asyncio.open_unix_connection(path)
        sending = asyncio.create_task(copy(reader, to_engine))
        with suppress(OSError, NotImplementedError):
            await copy(from_engine, writer)
        sending.cancel()
        writer.close()
        to_engine.close()

    server = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
    try:
        yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


@pytest.mark.container
async def test_a_run_on_an_engine_over_tls(ours, tmp_path, monkeypatch):
    async def typed():
        yield b"x" * 5_000_000

    async with engine_over_tls(tmp_path) as host:
        for name, value in {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        async with claimed(harness=False) as sandbox:
            assert (await run(sandbox, ["cat"], stdin=typed())).stdout == "x" * 5_000_000


@pytest.mark.container
def test_a_launch_that_is_discarded_at_once_leaves_nothing(ours):
    for wait in (0, 0.05):
        run_id, started = launch()
        time.sleep(wait)
        started.discard()
        assert not containers_of(run_id)


@pytest.mark.parametrize(
    ("owner", "state", "age", "abandoned"),
    [
        ("ended", "running", 0, True),
        ("ended", "created", 0, True),
        ("alive", "running", 9999, False),
        ("alive", "created", 5, False),
        ("elsewhere", "running", 9999, False),
        ("elsewhere", "created", 5, False),
        ("elsewhere", "created", 9999, True),
        ("elsewhere", "dead", 9999, True),
    ],
)
def test_which_containers_are_abandoned(owner, state, age, abandoned):
    space = "another-machine" if owner == "elsewhere" else pid_space()
    label = f"{space} {os.getpid() if owner == 'alive' else ended_pid()}"
    found = {"Labels": {OWNER_LABEL: label}, "State": state, "Created": time.time() - age}
    assert sweep.is_abandoned(found) is abandoned


@pytest.mark.container
@pytest.mark.threat("host-access")
async def test_a_start_sweeps_and_a_users_image_cannot_loosen_the_container(ours):
    api, tag = engine().api, f"browser-runner-test:{secrets.token_hex(4)}"
    draft = api.create_container(ours, "true")
    api.commit(draft, *tag.split(":"), changes='VOLUME /data\nENTRYPOINT ["false"]\nUSER root\nENV FROM_IMAGE=yes')
    api.remove_container(draft)
    owners = {secrets.token_hex(6): pid for pid in (ended_pid(), os.getpid())}
    for run_id, pid in owners.items():
        api.create_container(ours, "true", labels={RUN_LABEL: run_id, OWNER_LABEL: f"{pid_space()} {pid}"})
    try:
        async with claimed(harness=False, image=tag) as sandbox:
            ran = await run(sandbox, ["sh", "-c", "echo $FROM_IMAGE $(stat -fc %T /data); test $(id -u) != 0"])
            assert (ran.exit_code, ran.stdout) == (0, "yes tmpfs\n")
            assert containers_of(sandbox.run_id)[0]["Mounts"] == []
        assert [bool(containers_of(run_id)) for run_id in owners] == [False, True]
    finally:
        for run_id in owners:
            for left in containers_of(run_id):
                sweep.remove(api, left["Id"])
        api.remove_image(tag)


@pytest.mark.container
def test_an_image_that_is_missing_foreign_or_old_is_refused(ours, monkeypatch):
    api = engine().api
    base = next(layer["Id"] for layer in reversed(api.history(ours)) if layer["Id"] != "<missing>")
    with pytest.raises(InputError, match="no such image"):
        image.check_custom(api, "browser-runner-test:none")
    with pytest.raises(InputError, match="not built on the sandbox image"):
        image.check_custom(api, base)
    monkeypatch.setattr(image.layout, "PIPE_VERSION", 0)
    with pytest.raises(InputError, match=f"(?s)another runner version.*FROM {ours}"):
        image.check_custom(api, ours)
