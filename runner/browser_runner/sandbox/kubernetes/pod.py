"""The Pod's isolation, as one request to the cluster. It meets the "restricted" Pod Security level."""

from typing import Any

from browser_runner.sandbox import recipe
from browser_runner.sandbox.kubernetes.seccomp import profile_name
from browser_runner.sandbox.launch import SandboxSpec
from browser_runner.sandbox.ownership import OWNER_LABEL, RUN_LABEL, this_runner
from browser_runner.settings import Settings
from browser_runner_guest.protocol import layout

CONTAINER = "sandbox"
_START = (layout.PYTHON, "-I", "-m", "browser_runner_guest.pod")
LEND_COMMAND = (*_START, "lend")

_SCRATCH = {"tmp": "/tmp", "job": layout.JOB}
# What the scheduler sets aside, as parts of the limits: a run is mostly waiting, and far below them.
_MEMORY_SHARE, _CPU_SHARE = 4, 8


def pod_manifest(settings: Settings, spec: SandboxSpec, uid: int) -> dict[str, Any]:
    scratch = {"medium": "Memory", "sizeLimit": str(settings.file_space)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"browser-runner-{uid}",
            "labels": {RUN_LABEL: spec.run_id},
            "annotations": {OWNER_LABEL: this_runner()},
        },
        "spec": {
            "containers": [_container(settings, spec)],
            "volumes": [{"name": name, "emptyDir": scratch} for name in _SCRATCH],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": uid,
                "runAsGroup": uid,
                "seccompProfile": {"type": "Localhost", "localhostProfile": profile_name()},
            },
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "restartPolicy": "Never",
            "activeDeadlineSeconds": max(1, round(settings.kubernetes_deadline)),
            "terminationGracePeriodSeconds": 1,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "runtimeClassName": settings.runtime,
        },
    }


def _container(settings: Settings, spec: SandboxSpec) -> dict[str, Any]:
    custom = spec.image or settings.image
    millicores = round(settings.cpus * 1000)
    return {
        "name": CONTAINER,
        "image": custom or recipe.image_name(),
        # Our own name has no registry in it, and must never be looked up in a public one.
        "imagePullPolicy": None if custom else "Never",
        "command": [*_START, str(settings.pids)],
        "workingDir": "/",
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in _SCRATCH.items()],
        # This file is on the node's disk, anyone may write to it, and it ends up in the Pod's status.
        # It cannot be turned off, so it goes in a folder that only root can enter.
        "terminationMessagePath": "/root/termination-log",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "resources": {
            "limits": {"memory": str(settings.memory), "cpu": f"{millicores}m"},
            "requests": {"memory": str(settings.memory // _MEMORY_SHARE), "cpu": f"{millicores // _CPU_SHARE}m"},
        },
    }
