"""The cluster that KUBECONFIG names. As a pytest plugin, this puts every test's sandboxes on it.

They get a namespace of their own, made from the real manifests, and the runner acts as the service's account.
"""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from browser_runner.sandbox.ownership import RUN_LABEL
from tests.support.waiting import wait_until

MANIFESTS = Path(__file__).parents[2] / "deploy/kubernetes"
# Read before the tests replace the environment.
_ADMIN = dict(os.environ)
_GIVEN = {name: _ADMIN[name] for name in ("RUNNER_IMAGE", "RUNNER_KUBERNETES_UIDS", "RUNNER_RUNTIME") if name in _ADMIN}


def kubectl(*args, stdin=None, check=True, as_service=False):
    """As whoever runs the tests, in the tests' namespace."""
    assert shutil.which("kubectl"), "The cluster tests need kubectl on the PATH."
    namespace = os.environ.get("RUNNER_KUBERNETES_NAMESPACE", "default")
    argv, env = ["kubectl", "--namespace", namespace, *map(str, args)], os.environ if as_service else _ADMIN
    done = subprocess.run(argv, input=stdin, env=env, capture_output=True, text=True, timeout=120)
    assert not (check and done.returncode), done.stderr
    return done


def pods_of(run_id, *, deleted_too=False):
    """A deleted Pod is still listed for the few seconds that its node takes to clear it away."""
    pods = json.loads(kubectl("get", "pods", "--selector", f"{RUN_LABEL}={run_id}", "--output", "json").stdout)["items"]
    return [pod for pod in pods if deleted_too or "deletionTimestamp" not in pod["metadata"]]


@contextmanager
def use_cluster(patch, folder):
    """Point the environment at a new namespace, with a pytest.MonkeyPatch."""
    namespace = f"browser-runner-test-{secrets.token_hex(4)}"
    for name, value in {**_GIVEN, "RUNNER_ENGINE": "kubernetes", "RUNNER_KUBERNETES_NAMESPACE": namespace}.items():
        patch.setenv(name, value)
    manifests = kubectl("kustomize", MANIFESTS / "sandboxes").stdout.replace("browser-runner-sandboxes", namespace)
    manifests = manifests.replace("namespace: browser-runner\n", f"namespace: {namespace}\n")
    try:
        kubectl("apply", "--server-side", "--filename", "-", stdin=manifests)
        kubectl("create", "serviceaccount", "runner")
        patch.setenv("KUBECONFIG", str(_write_kubeconfig(folder / "kubeconfig")))
        # The API server learns of a new binding a moment after it has stored it.
        wait_until(lambda: kubectl("get", "pods", as_service=True, check=False).returncode == 0, 60)
        yield namespace
    finally:
        kubectl("delete", "namespace", namespace, "--wait=false", check=False)


def _write_kubeconfig(path):
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "--output", "json").stdout)
    config["users"][0]["user"] = {"token": kubectl("create", "token", "runner", "--duration", "4h").stdout.strip()}
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
    return path


@pytest.fixture(scope="session", autouse=True)
def namespace(_private_environment, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, use_cluster(patch, tmp_path_factory.mktemp("cluster")) as name:
        yield name
