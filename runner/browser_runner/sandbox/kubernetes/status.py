"""What a Pod's status means for a run that waits for it, and for the sweep."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from browser_runner.sandbox.kubernetes.seccomp import profile_name
from browser_runner.sandbox.ownership import owner_is_gone
from browser_runner.terminal import one_line

type Pod = Mapping[str, Any]

# Time for a cluster to add a node, and for the node to pull the image.
START_LIMIT = 300.0
# Time for the kubelet to try once more. A new node gets its seccomp profile a moment after it gets Pods.
RETRY_LIMIT = 20.0

_IMAGE = "Push the image that `runner image build` names to a registry that the nodes can reach, and set RUNNER_IMAGE."
NOT_OUR_IMAGE = "Check that RUNNER_IMAGE is this version's sandbox image, or is built on it."
_UIDS = "If the nodes are rootless, give a range that they have, such as RUNNER_KUBERNETES_UIDS=20000-59999."


@dataclass(frozen=True, slots=True)
class NotRunning:
    """Why a Pod does not run, and for how many seconds that is worth waiting out."""

    why: str
    patience: float


def obstacle(pod: Pod) -> NotRunning | None:
    status = pod["status"]
    state = _state(pod)
    if ended := state.get("terminated"):
        message = ended.get("message") or f"its guest ended with the code {ended['exitCode']} ({ended.get('reason')})"
        return NotRunning(_with_advice(message, NOT_OUR_IMAGE), 0)
    if has_ended(pod):
        return NotRunning(_with_advice(status.get("message") or "it was ended"), 0)
    if (waiting := state.get("waiting")) and waiting.get("reason") != "ContainerCreating":
        reason = waiting.get("reason", "")
        patience = 0 if reason in ("ErrImageNeverPull", "InvalidImageName") else RETRY_LIMIT
        return NotRunning(_with_advice(waiting.get("message") or reason, _IMAGE if "Image" in reason else ""), patience)
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            advice = "Add nodes, or lower RUNNER_MEMORY or RUNNER_CPUS."
            return NotRunning(_with_advice(f"no node takes it: {condition.get('message')}", advice), START_LIMIT)
    return None


def _state(pod: Pod) -> Mapping[str, Any]:
    return next((container["state"] for container in pod["status"].get("containerStatuses", ())), {})


def _with_advice(message: str, advice: str = "") -> str:
    if "seccomp" in message:
        advice = f"Each node needs the profile {profile_name()}: apply deploy/kubernetes, of this version."
    elif "setup user" in message or "setuid" in message or "setgid" in message or "chown" in message:
        advice = _UIDS
    return f"{one_line(message)[:500].rstrip('.')}.\n{advice}".strip()


def has_ended(pod: Pod) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_deleted(pod: Pod) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_abandoned(pod: Pod) -> bool:
    """Whether a Pod that is not running has been left behind by its runner.

    One that runs ends by itself when its pipe closes, falls silent or never comes.
    """
    if is_deleted(pod):
        return False
    if owner_is_gone(pod["metadata"].get("annotations", {})):
        return True
    created = pod["metadata"]["creationTimestamp"]
    if has_ended(pod):
        # One that failed as it started, however long it had waited for that, is left for its runner to read the reason.
        return _seconds_since(_state(pod).get("terminated", {}).get("finishedAt") or created) > RETRY_LIMIT
    return pod["status"]["phase"] == "Pending" and _seconds_since(created) > 2 * START_LIMIT


def _seconds_since(timestamp: str) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp()
