"""The Kubernetes engine, as far as it goes with no cluster. The rest is in tests/cluster."""

import base64
import json
import os
import socket
import time
from datetime import UTC, datetime

import pytest

from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox import recipe
from browser_runner.sandbox.engine import open_engine
from browser_runner.sandbox.kubernetes import status
from browser_runner.sandbox.kubernetes.pod import pod_manifest
from browser_runner.sandbox.launch import SandboxSpec
from browser_runner.sandbox.ownership import OWNER_LABEL, this_runner
from browser_runner.settings import Settings, load_settings
from browser_runner_guest.pod import writable_on_disk
from tests.support import certificates
from tests.support.site import Response

TOKEN = "token-of-the-cluster"
PLUGIN_VERSION = "client.authentication.k8s.io/v1"
PODS = "/api/v1/namespaces/browser-runner-sandboxes/pods"


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    def write(server, **user):
        authority = base64.b64encode(certificates.authority().cert_pem.bytes()).decode()
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "test", "user": user or {"token": TOKEN}}],
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(path))
        return path

    return write


def describe():
    return open_engine(Settings(engine="kubernetes")).describe()


def test_a_kubeconfigs_plugin_is_asked_again_when_its_token_has_expired(kubeconfig, site, tmp_path, monkeypatch):
    server, proxy = site("localhost", tls=True), site("127.0.0.1")
    monkeypatch.setenv("HTTPS_PROXY", proxy.origin)
    server.route("/version", {"gitVersion": "v1.34.3"})
    server.route(PODS, lambda request: {"items": []} if len(server.requests) > 1 else Response({}, 401))
    reply = '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}'
    script = f"echo >> {tmp_path}/calls; printf '{reply}' $(wc -l < {tmp_path}/calls)"
    kubeconfig(server.origin, exec={"apiVersion": PLUGIN_VERSION, "command": "sh", "args": ["-c", script]})
    assert describe().startswith(f"Kubernetes v1.34.3 at {server.origin}")
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer 1", "Bearer 2", "Bearer 2"]
    assert proxy.connections == 0


@pytest.mark.threat("cluster-token")
@pytest.mark.parametrize("fault", ["unknown-ca", "wrong-name"])
def test_an_unverified_server_gets_no_token(kubeconfig, site, fault):
    server = site("localhost", tls=fault)
    kubeconfig(server.origin)
    with pytest.raises(RunnerError, match=r"could not be reached.*certificate"):
        describe()
    assert server.requests == []


@pytest.mark.threat("cluster-token")
def test_a_server_without_tls_gets_no_token(kubeconfig, site):
    server = site("127.0.0.1")
    kubeconfig(server.origin)
    with pytest.raises(RunnerError, match="does not start with https://"):
        describe()
    assert server.connections == 0


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["absent-auth-plugin"], "absent-auth-plugin"),
        (["sh", "-c", "echo your login has expired >&2; false"], "your login has expired"),
    ],
)
def test_a_plugin_that_fails_is_named_and_nothing_is_asked_as_nobody(kubeconfig, site, argv, cause):
    server = site("localhost", tls=True)
    kubeconfig(server.origin, exec={"apiVersion": PLUGIN_VERSION, "command": argv[0], "args": argv[1:]})
    with pytest.raises(RunnerError, match=f"its credential plugin failed: .*{cause}"):
        describe()
    assert server.connections == 0


def test_inside_a_pod_the_usual_kubeconfig_still_comes_first(kubeconfig, site, tmp_path, monkeypatch):
    server = site("localhost", tls=True)
    server.route("/version", {"gitVersion": "v1.34.3"})
    server.route(PODS, {"items": []})
    path = kubeconfig(server.origin)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("KUBERNETES_SERVICE_PORT", raising=False)
    with pytest.raises(RunnerError, match="This Pod's service account"):
        describe()
    (tmp_path / ".kube").mkdir()
    path.rename(tmp_path / ".kube/config")
    assert server.origin in describe()


@pytest.mark.threat("cluster-token")
@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda path: None, "could not be reached at https://127.0.0.1"),
        (lambda path: path.unlink(), "(KUBECONFIG) cannot be used"),
        (lambda path: path.write_text(f"users:\n  token: {TOKEN}: ["), "it is malformed"),
    ],
)
def test_a_cluster_that_cannot_be_used_gives_one_line_and_no_secret(runner, kubeconfig, spoil, advice):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        spoil(kubeconfig(f"https://127.0.0.1:{closed.getsockname()[1]}"))
        result = runner("run", "--allow", "a.localhost", "--", "true", env={"RUNNER_ENGINE": "kubernetes"}).check(125)
    assert advice in result.stderr
    assert result.stderr.count("\n") == 1
    assert TOKEN not in result.stderr


def test_our_own_image_is_never_pulled_from_a_public_registry():
    def container(**settings):
        return pod_manifest(Settings(**settings), SandboxSpec("run"), 20000)["spec"]["containers"][0]

    assert (container()["image"], container()["imagePullPolicy"]) == (recipe.image_name(), "Never")
    assert container(image="registry.test/sandbox:1")["imagePullPolicy"] is None


def test_the_profile_for_nodes_is_the_one_that_pods_name(runner, tmp_path):
    profile = pod_manifest(Settings(), SandboxSpec("run"), 20000)["spec"]["securityContext"]["seccompProfile"]
    path = tmp_path / profile["localhostProfile"]
    assert runner("image", "seccomp", tmp_path).check().stdout == f"{path}\n"
    assert path.read_bytes() == recipe.SECCOMP.read_bytes()
    assert "cannot be written" in runner("image", "seccomp", path).check(2).stderr


@pytest.mark.parametrize(
    ("owner", "phase", "age", "abandoned"),
    [
        ("ended", "Pending", 0, True),
        ("ended", "Failed", 0, True),
        ("alive", "Pending", 200, False),
        ("elsewhere", "Pending", 200, False),
        ("elsewhere", "Pending", 9999, True),
        ("elsewhere", "Failed", 2, False),
        ("elsewhere", "Failed", 60, True),
        ("elsewhere", "Unknown", 9999, False),
    ],
)
def test_which_pods_are_abandoned(owner, phase, age, abandoned):
    space = this_runner().rpartition(" ")[0]
    mark = {"ended": f"{space} {2**22 + 1}", "alive": this_runner(), "elsewhere": f"another {os.getpid()}"}[owner]
    pod = {"metadata": {"annotations": {OWNER_LABEL: mark}, "creationTimestamp": ago(age)}, "status": {"phase": phase}}
    assert status.is_abandoned(pod) is abandoned


@pytest.mark.parametrize(("ended", "abandoned"), [(0, False), (60, True)])
def test_a_pod_that_fails_after_a_long_wait_is_left_for_its_runner_to_read(ended, abandoned):
    containers = [{"state": {"terminated": {"finishedAt": ago(ended)}}}]
    pod = {"metadata": {"creationTimestamp": ago(200)}, "status": {"phase": "Failed", "containerStatuses": containers}}
    assert status.is_abandoned(pod) is abandoned


def ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def test_only_a_writable_mount_of_a_disk_counts(tmp_path):
    (tmp_path / "a folder").mkdir()
    folder = f"{tmp_path}/a\\040folder"
    harmless = f"x {folder} ext4 ro,relatime 0 0\nx {folder} tmpfs rw 0 0\nx {tmp_path}/unreachable ext4 rw 0 0\n"
    assert writable_on_disk(harmless) == []
    assert writable_on_disk(f"{harmless}x {folder} ext4 rw,errors=remount-ro 0 0\n") == [f"{tmp_path}/a folder"]


def test_the_settings(monkeypatch):
    for name, text in {"UIDS": " 20000 - 59999 ", "NAMESPACE": "agents", "DEADLINE": "2h"}.items():
        monkeypatch.setenv(f"RUNNER_KUBERNETES_{name}", text)
    found = load_settings()
    assert (found.kubernetes_uids, found.kubernetes_namespace) == (range(20000, 60000), "agents")
    assert found.kubernetes_deadline == 7200


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("UIDS", "0-65535"),
        ("UIDS", "20000"),
        ("UIDS", "59999-20000"),
        ("UIDS", "20000-4294967295"),
        ("NAMESPACE", "a/b"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, text):
    monkeypatch.setenv(f"RUNNER_KUBERNETES_{name}", text)
    with pytest.raises(InputError, match=f"RUNNER_KUBERNETES_{name}: "):
        load_settings()
