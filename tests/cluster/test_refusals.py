"""Where a Pod cannot be what it must be, no job runs, the message names the cause, and no Pod is left."""

from dataclasses import replace

import pytest

from browser_runner.errors import RunnerError
from browser_runner.sandbox.kubernetes import start, status
from browser_runner.sandbox.sandbox import Sandbox
from tests.support.cluster import pods_of
from tests.support.sandbox import launch

pytestmark = pytest.mark.anyio


def container(pod):
    return pod["spec"]["containers"][0]


def without_user_namespaces(pod):
    pod["spec"]["securityContext"]["seccompProfile"] = {"type": "RuntimeDefault"}


def without_the_profile(pod):
    pod["spec"]["securityContext"]["seccompProfile"]["localhostProfile"] = "browser-runner/absent.json"


def with_a_disk(pod):
    pod["spec"]["volumes"].append({"name": "disk", "emptyDir": {}})
    container(pod)["volumeMounts"].append({"name": "disk", "mountPath": "/mnt"})


def with_the_usual_termination_log(pod):
    del container(pod)["terminationMessagePath"]


def without_the_image(pod):
    container(pod).update(image="browser-runner:absent", imagePullPolicy="Never")


def without_a_guest(pod):
    container(pod)["command"] = ["false"]


def with_privileges(pod):
    container(pod)["securityContext"]["allowPrivilegeEscalation"] = True


def with_an_unknown_runtime(pod):
    pod["spec"]["runtimeClassName"] = "nonesuch"


def in_no_node(pod):
    pod["spec"]["nodeSelector"]["browser-runner.test"] = "absent"


@pytest.mark.threat("pod-network", "node-disk")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without_user_namespaces, "could not enter an empty network namespace"),
        (without_the_profile, "Each node needs the profile"),
        (with_a_disk, "could write to the node's disk at /mnt"),
        (with_the_usual_termination_log, "could write to the node's disk at /dev/termination-log"),
        (without_the_image, "set RUNNER_IMAGE"),
        (without_a_guest, "is this version's sandbox image"),
        (with_privileges, "violates PodSecurity"),
        (with_an_unknown_runtime, "Check RUNNER_RUNTIME"),
        (in_no_node, "no node takes it"),
    ],
)
async def test_a_pod_that_is_not_as_it_should_be_is_refused(monkeypatch, change, message):
    manifest = start.pod_manifest
    monkeypatch.setattr(start, "pod_manifest", lambda *args: (pod := manifest(*args), change(pod))[0])
    obstacle = status.obstacle

    def impatient(pod):
        """Only with the obstacle that is looked for. Another, such as a node that is full for now, may pass."""
        found = obstacle(pod)
        return replace(found, patience=0) if found and message in found.why else found

    monkeypatch.setattr(status, "obstacle", impatient)
    run_id, started = launch(harness=False)
    with pytest.raises(RunnerError, match=message):
        async with Sandbox.open(started):
            pass
    assert pods_of(run_id) == []


def test_a_launch_that_is_discarded_at_once_leaves_no_pod():
    run_id, started = launch(harness=False)
    started.discard()
    started.discard()
    assert pods_of(run_id) == []


def test_another_namespace_is_named(runner, site):
    result = runner("run", "--allow", site(), "--", "true", env={"RUNNER_KUBERNETES_NAMESPACE": "default"}).check(125)
    assert "RUNNER_KUBERNETES_NAMESPACE" in result.stderr
