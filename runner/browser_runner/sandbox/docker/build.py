"""Building images, with the engine's classic builder."""

import fcntl
import io
import os
import shutil
import ssl
import subprocess
import tarfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import docker
import platformdirs
from docker.errors import APIError

from browser_runner.errors import RunnerError
from browser_runner.sandbox import recipe
from browser_runner.sandbox.docker import image
from browser_runner.settings import APP_NAME
from browser_runner.terminal import one_line, say
from browser_runner_guest.protocol import layout

SUITE = "trixie"
REGISTRY_BASE = f"debian:{SUITE}-slim"
LOCAL_BASE = f"browser-runner-base:{SUITE}"

# Docker gives these to a build's commands and keeps them out of the image and its history.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def build_image(api: docker.APIClient, *, refresh: bool) -> None:
    name = recipe.image_name()
    with _build_lock():
        if not refresh and image.exists(api, name):
            return
        say(f"Building the sandbox image {name}. The first build takes a minute or two.")
        files = {f"guest/{path}": content for path, content in recipe.inputs().items()}
        files["Dockerfile"] = files.pop("guest/Dockerfile")
        arguments = {"PLAYWRIGHT": recipe.PLAYWRIGHT, "PIPE_VERSION": str(layout.PIPE_VERSION)}
        build(api, name, files, arguments, refresh=refresh)


def build(
    api: docker.APIClient, tag: str, files: dict[str, bytes], arguments: dict[str, str], *, refresh: bool
) -> None:
    """`files` has a Dockerfile, which is also given the argument BASE and the folder `host`."""
    started = time.monotonic()
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    events = api.build(
        fileobj=_archive(files | _host_files()),
        custom_context=True,
        tag=tag,
        buildargs={"BASE": _base(api, refresh=refresh), **arguments, **proxies},
        network_mode="host",
        nocache=refresh,
        forcerm=True,
        rm=True,
        decode=True,
    )
    _show_progress(events)
    say(f"Built in {time.monotonic() - started:.0f} s.")


@contextmanager
def _build_lock() -> Iterator[None]:
    """One for each user, whatever RUNNER_HOME is. Where there is nowhere to write, builds merely overlap."""
    folder = platformdirs.user_cache_path(APP_NAME)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "build.lock").open("w")
    except OSError:
        yield
        return
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another runner to build the sandbox image.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _show_progress(events: Iterator[dict[str, str]]) -> None:
    recent: deque[str] = deque(maxlen=15)
    shown = time.monotonic()
    for event in events:
        if "error" in event:
            raise RunnerError("\n".join(["The image could not be built:", *recent, event["error"][-200:]]))
        for line in filter(None, event.get("stream", "").splitlines()):
            recent.append(f"  {one_line(line)}")
            if line.startswith("Step ") or time.monotonic() - shown > 3:
                say(recent[-1][:100])
                shown = time.monotonic()


def _archive(files: dict[str, bytes]) -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    archive.seek(0)
    return archive


def _host_files() -> dict[str, bytes]:
    """What pip needs behind a company's proxy or mirror."""
    settings = ["[global]"]
    files = {}
    bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    if bundle and Path(bundle).is_file():
        files["host/ca.pem"] = Path(bundle).read_bytes()
        settings.append("cert = /host/ca.pem")
    if index := os.environ.get("PIP_INDEX_URL"):
        settings.append(f"index-url = {index}")
    return files | {"host/pip.conf": "".join(f"{line}\n" for line in settings).encode()}


def _base(api: docker.APIClient, *, refresh: bool) -> str:
    for base in (REGISTRY_BASE, LOCAL_BASE):
        if not refresh and image.exists(api, base):
            return base
    say(f"  Pulling {REGISTRY_BASE}")
    try:
        api.pull(REGISTRY_BASE)
    except (APIError, OSError) as error:
        say(f"  No registry could be reached ({one_line(str(getattr(error, 'explanation', error)))[-120:]}).")
    if image.exists(api, REGISTRY_BASE):
        return REGISTRY_BASE
    _bootstrap(api)
    return LOCAL_BASE


def _bootstrap(api: docker.APIClient) -> None:
    """Make the base from Debian's packages."""
    if not shutil.which("mmdebstrap") and shutil.which("apt-get") and os.geteuid() == 0:
        say("  Installing mmdebstrap, which makes the base from Debian's packages")
        _run("apt-get", "update")
        _run("apt-get", "install", "-y", "--no-install-recommends", "mmdebstrap", "debian-archive-keyring")
    if not shutil.which("mmdebstrap"):
        raise RunnerError(
            f"The image's base, {REGISTRY_BASE}, could not be pulled. Load it with `docker load`, or let the runner "
            "make one from Debian's packages: run `sudo apt-get install mmdebstrap debian-archive-keyring`."
        )
    say(f"  Making {LOCAL_BASE} with mmdebstrap")
    repository, tag = LOCAL_BASE.split(":")
    api.import_image_from_data(_run("mmdebstrap", "--variant=apt", SUITE, "-"), repository=repository, tag=tag)


def _run(*argv: str) -> bytes:
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False)
    if done.returncode:
        raise RunnerError(f"`{' '.join(argv)}` failed:\n{done.stderr.decode(errors='replace')[-1500:].strip()}")
    return done.stdout
