"""Starting and removing Pods. Each has a thread with an event loop of its own, which carries its pipe to a socket."""

import asyncio
import socket
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress

from browser_runner.errors import RunnerError
from browser_runner.sandbox import recipe
from browser_runner.sandbox.kubernetes.api import Api, Json
from browser_runner.sandbox.kubernetes.channel import ExecChannel
from browser_runner.sandbox.kubernetes.start import create_pod, reach_guest
from browser_runner.sandbox.kubernetes.status import is_abandoned
from browser_runner.sandbox.launch import SWEEP_INTERVAL, BaseLaunch, Discarded, SandboxSpec
from browser_runner.sandbox.ownership import RUN_LABEL
from browser_runner.settings import Settings
from browser_runner_guest.protocol.pipe import MAX_FRAME, Pipe

# If the cluster is out of reach, the closed pipe ends the Pod, and a later sweep removes it.
_TIME_TO_REMOVE = 15.0


class KubernetesEngine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._next_sweep = 0.0

    def launch(self, spec: SandboxSpec) -> "PodLaunch":
        return PodLaunch(self, spec)

    def build_image(self, *, refresh: bool = False) -> str:
        """A cluster builds nothing. Whether its nodes have the image shows when a Pod starts."""
        return recipe.image_name()

    def built_image(self) -> str | None:
        return recipe.image_name()

    def describe(self) -> str:
        async def ask(api: Api) -> str:
            await api.find(limit="1")
            return f"Kubernetes {await api.version()} at {api.url}, namespace {self.settings.kubernetes_namespace}"

        return self._call(ask)

    def sweep(self) -> int:
        return self._call(self._sweep)

    async def sweep_if_due(self, api: Api) -> None:
        if time.monotonic() >= self._next_sweep:
            with suppress(RunnerError):  # The next start tries again.
                await self._sweep(api)

    async def _sweep(self, api: Api) -> int:
        """Running Pods are not even listed, and the list is the server's cached one: every start asks for it."""
        self._next_sweep = time.monotonic() + SWEEP_INTERVAL
        idle = await api.find(labelSelector=RUN_LABEL, fieldSelector="status.phase!=Running", resourceVersion="0")
        abandoned = list(filter(is_abandoned, idle))
        for pod in abandoned:
            await api.delete(pod)
        return len(abandoned)

    def _call[T](self, work: Callable[[Api], Awaitable[T]]) -> T:
        """In a thread, since the caller's own may have a running loop."""

        async def with_api() -> T:
            async with Api.open(self.settings.kubernetes_namespace) as api:
                return await work(api)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, with_api()).result()


class PodLaunch(BaseLaunch):
    def __init__(self, engine: KubernetesEngine, spec: SandboxSpec) -> None:
        super().__init__(engine.settings, spec)
        self._engine = engine
        self._channel: ExecChannel | None = None
        self._loop = asyncio.new_event_loop()
        self._discarded = self._loop.create_future()
        self._thread = threading.Thread(target=self._launch, name="sandbox-launch", daemon=True)
        self._thread.start()

    async def connect(self, pipe: Pipe) -> None:
        await self._join(lambda: pipe)

    def last_words(self) -> str:
        return self._channel.stderr.decode(errors="replace") if self._channel else ""

    def discard(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._discarded.cancel)
        self._settle_authority(None)
        self._thread.join(_TIME_TO_REMOVE)
        if self._socket:
            self._socket.close()

    def _launch(self) -> None:
        failure: Exception = Discarded()
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._own_a_pod())
        except Exception as error:
            failure = error
        if not self._started.done():
            self._started.set_exception(failure)

    async def _own_a_pod(self) -> None:
        async with Api.open(self._settings.kubernetes_namespace) as api, AsyncExitStack() as stack:
            # Never cancelled, so that no Pod is made without our knowing.
            pod = await create_pod(api, self._settings, self._spec)
            stack.push_async_callback(self._remove, api, pod)
            stack.callback(asyncio.create_task(self._engine.sweep_if_due(api)).cancel)
            carrying = asyncio.create_task(self._carry(api, pod))
            stack.callback(carrying.cancel)
            await asyncio.wait([carrying, self._discarded], return_when=asyncio.FIRST_COMPLETED)
            if carrying.done():
                carrying.result()

    async def _carry(self, api: Api, pod: Json) -> None:
        self._channel = channel = await reach_guest(api, pod)
        await asyncio.wrap_future(self._authority)
        await channel.write(self._boot_config())
        ours, self._socket = socket.socketpair()
        streams = await asyncio.open_connection(sock=ours, limit=MAX_FRAME)
        self._started.set_result(self._socket)
        await channel.join(*streams)

    async def _remove(self, api: Api, pod: Json) -> None:
        """Closing the pipe ends the guest at once. The kubelet takes seconds more to remove the Pod: nobody waits."""
        closing = [self._channel.aclose()] if self._channel else []
        await asyncio.gather(api.delete(pod), *closing, return_exceptions=True)
