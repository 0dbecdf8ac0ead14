"""Creating a Pod, and reaching its guest."""

import asyncio
import time

from browser_runner.errors import RunnerError
from browser_runner.sandbox.kubernetes import status
from browser_runner.sandbox.kubernetes.api import Api, ApiRefused, Json
from browser_runner.sandbox.kubernetes.channel import ExecChannel
from browser_runner.sandbox.kubernetes.pod import CONTAINER, LEND_COMMAND, pod_manifest
from browser_runner.sandbox.launch import SandboxSpec
from browser_runner.sandbox.ownership import NAME_TRIES, UIDS, pick_uid
from browser_runner.settings import Settings
from browser_runner.terminal import one_line, say
from browser_runner_guest.protocol import layout

_QUIET_WAIT = 10.0
_SLOW_NODE = "its node may still be pulling the image.\nSee `kubectl events --namespace {}`."


async def create_pod(api: Api, settings: Settings, spec: SandboxSpec) -> Json:
    for _ in range(NAME_TRIES):
        try:
            return await api.create(pod_manifest(settings, spec, pick_uid(settings.kubernetes_uids or UIDS)))
        except ApiRefused as error:
            if error.status != 409:  # Else another run has that uid.
                raise
    raise RunnerError("Nearly every uid of RUNNER_KUBERNETES_UIDS belongs to a live run. Give a wider range.")


async def reach_guest(api: Api, pod: Json) -> ExecChannel:
    """The kubelet reports a container up to a second after it has started, so this knocks and does not wait to hear."""
    name, began = pod["metadata"]["name"], time.monotonic()
    limit, has_spoken = status.START_LIMIT, False
    while (latest := await api.reread(pod)) and not status.is_deleted(latest):
        waited = time.monotonic() - began
        if obstacle := status.obstacle(latest):
            why, limit = obstacle.why, min(limit, waited + obstacle.patience)
        else:
            why, limit = _SLOW_NODE.format(pod["metadata"]["namespace"]), status.START_LIMIT
            if latest["spec"].get("nodeName"):
                if isinstance(answer := await _knock(api, pod), ExecChannel):
                    return answer
                if latest["status"]["phase"] == "Running":
                    why = f"{answer}."
        if waited >= limit:
            raise RunnerError(f"The sandbox's Pod could not start: {why}")
        if waited > _QUIET_WAIT and not has_spoken:
            has_spoken = True
            say(f"runner: still waiting for the Pod {name}: {why.splitlines()[0]}")
        await asyncio.sleep(min(0.03 + waited / 15, 2))
    raise RunnerError(f"The sandbox's Pod, {name}, was deleted as it started.")


async def _knock(api: Api, pod: Json) -> ExecChannel | str:
    """The line to the guest, or why there is none yet."""
    try:
        channel = ExecChannel(await api.exec(pod, CONTAINER, LEND_COMMAND))
    except ApiRefused as error:
        if error.status in (401, 403):
            raise
        return f"the API server cannot exec in it (status {error.status})"
    try:
        async with asyncio.timeout(layout.HEARTBEAT_LIMIT * 2):
            if await channel.read() == layout.POD_GREETING:
                return channel
    except TimeoutError:
        raise RunnerError("The sandbox's Pod started, but its guest does not answer.") from None
    await channel.aclose()
    if said := channel.stderr.decode(errors="replace").strip().rpartition("\n")[2]:
        raise RunnerError(f"The sandbox refused to start: {one_line(said)}.\n{_advice(said)}")
    return one_line(channel.status.decode(errors="replace")) or "the exec in it broke off"


def _advice(said: str) -> str:
    if "network" in said:
        return "No job runs with the Pod's own network. The nodes must allow unprivileged user namespaces."
    if "disk" in said:
        return "Use an image that has no VOLUME and keeps /root closed, and add no volume to these Pods."
    return status.NOT_OUR_IMAGE
