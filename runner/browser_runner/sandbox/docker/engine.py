"""Starting and removing containers."""

import logging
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
from browser_runner.sandbox.docker.client import Greeting, explained, greet
from browser_runner.sandbox.launch import SWEEP_INTERVAL, BaseLaunch, Discarded, SandboxSpec
from browser_runner.sandbox.ownership import NAME_TRIES, OWNER_LABEL, RUN_LABEL, UIDS, pick_uid, this_runner
from browser_runner.sandbox.packages import Packages
from browser_runner.settings import Settings
from browser_runner_guest.protocol.pipe import Pipe

_log = logging.getLogger(__name__)


class DockerEngine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.uids = UIDS
        self._next_sweep = 0.0

    @cached_property
    def _greeting(self) -> Greeting:
        return greet()

    @property
    def api(self) -> docker.APIClient:
        return self._greeting.api

    @property
    def is_podman(self) -> bool:
        return self._greeting.is_podman

    def launch(self, spec: SandboxSpec) -> "DockerLaunch":
        return DockerLaunch(self, spec)

    def build_image(self, *, refresh: bool = False, packages: Packages | None = None) -> str:
        from browser_runner.sandbox.docker import build

        with explained():
            name = build.build_image(self.api, refresh=refresh)
            return build.add_packages(self.api, name, packages) if packages else name

    def built_image(self) -> str | None:
        with explained():
            return recipe.image_name() if image.image_id(self.api, recipe.image_name()) else None

    def describe(self) -> str:
        with explained():
            version = self.api.version()
        return f"{'Podman' if self.is_podman else 'Docker'} {version['Version']} ({version['Os']}/{version['Arch']})"

    def sweep(self) -> int:
        self._next_sweep = time.monotonic() + SWEEP_INTERVAL
        with explained():
            return sweep.sweep(self.api)

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            with suppress(RunnerError):  # The next start tries again.
                self.sweep()

    def remaps_users(self) -> bool:
        info = self.api.info()
        options = info.get("SecurityOptions") or ()
        return bool(info.get("Rootless")) or any(one.startswith(("name=rootless", "name=userns")) for one in options)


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
                _ = self._engine.api  # Not under the lock: an engine that does not answer must not hold up `discard`.
                sock = self._start_with_image()
                with suppress(ConnectionError):  # The container has been killed meanwhile, which the pipe reports.
                    sock.sendall(self._boot_config())
        except Exception as error:
            self._started.set_exception(error)
            return
        with self._sweeping:
            self._started.set_result(sock)
            self._engine.sweep_if_due()

    def _start_with_image(self) -> socket.socket:
        if custom := self._spec.image or self._engine.settings.image:
            return self._start(*image.check_custom(self._engine.api, custom))
        if not self._spec.packages:
            with suppress(NotFound):
                return self._start(recipe.image_name(), [])
        self._wait_for_authority()  # A run whose input turns out to be wrong builds nothing.
        return self._start(self._engine.build_image(packages=self._spec.packages), [])

    def _start(self, image_name: str, volumes: list[str]) -> socket.socket:
        engine = self._engine
        for _ in range(NAME_TRIES):
            with self._lock:
                if self._discarded:
                    raise Discarded
                uids = engine.uids
                try:
                    return self._create_and_start(image_name, volumes, pick_uid(uids))
                except APIError as error:
                    _log.debug("sandbox %s: the engine answered %s", self._spec.run_id, error.status_code)
                    was_created = self._container is not None
                    self._remove()
                    if not was_created and "already in use" in str(error.explanation):
                        continue  # Another run has that uid.
                    if isinstance(error, NotFound) or uids is container.REMAPPED_UIDS or not engine.remaps_users():
                        raise
                    engine.uids = container.REMAPPED_UIDS
        raise RunnerError(f"The engine has a container by each of the {NAME_TRIES} names tried. See `docker ps -a`.")

    def _create_and_start(self, image_name: str, volumes: list[str], uid: int) -> socket.socket:
        api, settings, is_podman = self._engine.api, self._engine.settings, self._engine.is_podman
        labels = {RUN_LABEL: self._spec.run_id, OWNER_LABEL: this_runner()}
        with container.seccomp_option(settings, is_podman=is_podman) as seccomp:
            config = container.container_config(
                settings,
                image=image_name,
                volumes=volumes,
                uid=uid,
                labels=labels,
                seccomp=seccomp,
                is_podman=is_podman,
            )
            reply = api.create_container_from_config(config, f"browser-runner-{uid}")  # type: ignore[no-untyped-call]
        self._container = created = reply["Id"]
        _log.debug("sandbox %s: created %.12s from %s, with uid %d", self._spec.run_id, created, image_name, uid)
        if settings.require_limits and (reply.get("Warnings") or is_podman):
            self._check_limits(created)
        attached = api.attach_socket(created, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        self._socket = sock = plain_socket(attached)
        api.start(created)
        _log.debug("sandbox %s: started", self._spec.run_id)
        return sock

    def _check_limits(self, created: str) -> None:
        if dropped := container.dropped_limits(self._engine.api.inspect_container(created)["HostConfig"]):
            self._remove()
            raise RunnerError(
                f"This engine cannot limit a sandbox's {' or '.join(dropped)}, so a job could exhaust the machine.\n"
                "Give it cgroups (a rootless one needs cgroup v2), or set RUNNER_REQUIRE_LIMITS=off to accept that."
            )

    def _remove(self) -> None:
        created, self._container = self._container, None
        try:
            if created:
                sweep.remove(self._engine.api, created)
                _log.debug("sandbox %s: removed", self._spec.run_id)
        finally:
            if self._socket:
                self._socket.close()
