"""Starting and removing containers."""

import socket
import threading
import time
from contextlib import suppress
from functools import cached_property

import docker
from docker.errors import APIError, NotFound

from browser_runner.errors import RunnerError
from browser_runner.sandbox import recipe
from browser_runner.sandbox.docker import container, image, sweep
from browser_runner.sandbox.docker.attach import Demultiplexer, plain_socket
from browser_runner.sandbox.docker.client import connect, explained
from browser_runner.sandbox.engine import SandboxSpec
from browser_runner.sandbox.launch import SWEEP_INTERVAL, BaseLaunch, Discarded
from browser_runner.sandbox.ownership import OWNER_LABEL, RUN_LABEL, UIDS, pick_uid, this_runner
from browser_runner.settings import Settings
from browser_runner_guest.protocol.pipe import Pipe


class DockerEngine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.uids = UIDS
        self._next_sweep = 0.0

    @cached_property
    def api(self) -> docker.APIClient:
        return connect()

    def launch(self, spec: SandboxSpec) -> "DockerLaunch":
        return DockerLaunch(self, spec)

    def build_image(self, *, refresh: bool = False) -> str:
        with explained():
            return image.build(self.api, refresh=refresh)

    def built_image(self) -> str | None:
        with explained():
            return recipe.image_name() if image.exists(self.api, recipe.image_name()) else None

    def describe(self) -> str:
        with explained():
            version = self.api.version()
        return f"Docker {version['Version']} ({version['Os']}/{version['Arch']})"

    def sweep(self) -> int:
        self._next_sweep = time.monotonic() + SWEEP_INTERVAL
        with explained():
            return sweep.sweep(self.api)

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            with suppress(RunnerError):  # The next start tries again.
                self.sweep()

    def remaps_users(self) -> bool:
        options = self.api.info().get("SecurityOptions") or ()
        return any(option.startswith(("name=rootless", "name=userns")) for option in options)


class DockerLaunch(BaseLaunch):
    def __init__(self, engine: DockerEngine, spec: SandboxSpec) -> None:
        super().__init__(engine.settings, spec)
        self._engine = engine
        # Held while a container is being made, so that `discard` never misses one.
        self._lock = threading.Lock()
        self._discarded = False
        self._container: str | None = None
        self._demultiplexer: Demultiplexer | None = None
        self._sweeping = threading.Lock()
        threading.Thread(target=self._launch, name="sandbox-launch", daemon=True).start()

    async def connect(self, pipe: Pipe) -> None:
        self._demultiplexer = demultiplexer = Demultiplexer(pipe)
        await self._join(lambda: demultiplexer)

    def last_words(self) -> str:
        return self._demultiplexer.stderr.decode(errors="replace") if self._demultiplexer else ""

    def discard(self) -> None:
        with self._lock:
            self._discarded = True
            self._settle_authority(None)
            # If the engine is out of reach, the closed pipe ends the container.
            with suppress(RunnerError), explained():
                self._remove()
        with self._sweeping:
            pass

    def _launch(self) -> None:
        try:
            with explained():
                sock = self._start_with_image()
                sock.sendall(self._boot_order())
        except Exception as error:
            self._started.set_exception(error)
            return
        with self._sweeping:
            self._started.set_result(sock)
            self._engine.sweep_if_due()

    def _start_with_image(self) -> socket.socket:
        if custom := self._spec.image or self._engine.settings.image:
            return self._start(*image.check_custom(self._engine.api, custom))
        try:
            return self._start(recipe.image_name(), [])
        except NotFound:
            return self._start(self._engine.build_image(), [])

    def _start(self, image_name: str, volumes: list[str]) -> socket.socket:
        engine = self._engine
        with self._lock:
            if self._discarded:
                raise Discarded
            while True:
                uids = engine.uids
                try:
                    return self._create_and_start(image_name, volumes, pick_uid(uids))
                except APIError as error:
                    self._remove()
                    if error.status_code == 409:
                        continue  # Another run has that uid.
                    if isinstance(error, NotFound) or uids is container.REMAPPED_UIDS or not engine.remaps_users():
                        raise
                    engine.uids = container.REMAPPED_UIDS

    def _create_and_start(self, image_name: str, volumes: list[str], uid: int) -> socket.socket:
        api = self._engine.api
        labels = {RUN_LABEL: self._spec.run_id, OWNER_LABEL: this_runner()}
        config = container.container_config(
            self._engine.settings, image=image_name, volumes=volumes, uid=uid, labels=labels
        )
        name = f"browser-runner-{uid}"
        self._container = created = api.create_container_from_config(config, name)["Id"]  # type: ignore[no-untyped-call]
        attached = api.attach_socket(created, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        self._socket = sock = plain_socket(attached)
        api.start(created)
        return sock

    def _remove(self) -> None:
        created, self._container = self._container, None
        try:
            if created:
                sweep.remove(self._engine.api, created)
        finally:
            if self._socket:
                self._socket.close()
