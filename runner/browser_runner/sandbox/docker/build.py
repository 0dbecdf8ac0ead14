"""Building images, with the engine's classic builder."""

import fcntl
import io
import json
import os
import shutil
import ssl
import subprocess
import sys
import tarfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import docker
import platformdirs
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException

from browser_runner.errors import RunnerError
from browser_runner.sandbox import recipe
from browser_runner.sandbox.docker._compat import build_without_credentials
from browser_runner.sandbox.docker.image import image_id
from browser_runner.sandbox.packages import Packages
from browser_runner.settings import APP_NAME
from browser_runner.terminal import one_line, say
from browser_runner_guest.protocol import layout

SUITE = "trixie"
REGISTRY_BASE = f"debian:{SUITE}-slim"
LOCAL_BASE = f"browser-runner-base:{SUITE}"

_KEYCHAINS = ("/System/Library/Keychains/SystemRootCertificates.keychain", "/Library/Keychains/System.keychain")
# Docker gives these to a build's commands and keeps them out of the image and its history.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


# The same two stages as the sandbox image's: only the first sees the host's CA bundle and package index.
# uv, because pip follows a URL in a wheel's own requirements, and builds what it finds there.
# The image keeps its own Playwright, which is patched.
_WITH_PACKAGES = """
ARG BASE
FROM ${BASE} AS system
ARG APT
RUN [ -z "$APT" ] || { export DEBIAN_FRONTEND=noninteractive && apt-get update \\
 && apt-get install -y --no-install-recommends $APT && rm -rf /var/lib/apt/lists/*; }

FROM system AS packages
COPY host /host
RUN pip freeze > /kept.txt && PIP_CONFIG_FILE=/host/pip.conf pip install --no-cache-dir --target /uv uv
COPY requirements.txt /
ARG UV_FLAGS
RUN if [ -f /host/ca.pem ]; then export SSL_CERT_FILE=/host/ca.pem; fi && mkdir /added \\
 && /uv/bin/uv pip install --config-file /host/uv.toml --python /opt/venv/bin/python --prefix /added $UV_FLAGS \\
        -c /kept.txt -r /requirements.txt \\
 && rm -rf /added/lib/*/site-packages/playwright /added/bin/playwright \\
 && { python -I -m compileall -qq /added || true; }

FROM system
COPY --from=packages /added /opt/venv
"""


def build_image(api: docker.APIClient, *, refresh: bool) -> str:
    """Build the sandbox image if it is missing, and return its name."""
    name = recipe.image_name()
    if refresh or not image_id(api, name):
        with _build_lock():
            if refresh or not image_id(api, name):
                say(f"Building the sandbox image {name}. The first build takes a minute or two.")
                files = {f"guest/{path}": content for path, content in recipe.inputs().items()}
                files["Dockerfile"] = files.pop("guest/Dockerfile")
                arguments = {"PLAYWRIGHT": recipe.PLAYWRIGHT, "PIPE_VERSION": str(layout.PIPE_VERSION)}
                build(api, name, files, arguments, refresh=refresh)
    return name


def add_packages(api: docker.APIClient, base: str, packages: Packages) -> str:
    """Build an image of `base` and the packages if it is missing, and return its name."""
    base = image_id(api, base) or base
    if not image_id(api, name := packages.image_name(base)):
        say(f"Building the image {name}, with {', '.join(packages.apt + packages.pip)}.")
        files = {"Dockerfile": _WITH_PACKAGES.encode(), "requirements.txt": "\n".join(packages.pip).encode()}
        arguments = {"BASE": base, "APT": " ".join(packages.apt), "UV_FLAGS": "--no-build" * packages.wheels_only}
        build(api, name, files, arguments, refresh=False)
    return name


def build(
    api: docker.APIClient, tag: str, files: dict[str, bytes], arguments: dict[str, str], *, refresh: bool
) -> None:
    """`files` has a Dockerfile, which also gets the folder `host`, and Debian as BASE unless `arguments` has one."""
    started = time.monotonic()
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    build_without_credentials(api)
    events = api.build(
        fileobj=_archive(files | _host_files()),
        custom_context=True,
        tag=tag,
        buildargs={"BASE": arguments.get("BASE") or _base(api, refresh=refresh), **arguments, **proxies},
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
    """What pip and uv need behind a company's proxy or mirror."""
    settings = ["[global]"]
    files = {"host/uv.toml": b""}
    if bundle := _host_certificates():
        files["host/ca.pem"] = bundle
        settings.append("cert = /host/ca.pem")
    if index := os.environ.get("PIP_INDEX_URL"):
        settings.append(f"index-url = {index}")
        files["host/uv.toml"] = f"index-url = {json.dumps(index)}".encode()
    return files | {"host/pip.conf": "".join(f"{line}\n" for line in settings).encode()}


def _host_certificates() -> bytes:
    path = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    bundle = Path(path).read_bytes() if path and Path(path).is_file() else b""
    if sys.platform == "darwin":  # A company's CA is in the Keychain, which OpenSSL does not read.
        bundle += b"\n" + _run("/usr/bin/security", "find-certificate", "-a", "-p", *_KEYCHAINS)
    return bundle


def _base(api: docker.APIClient, *, refresh: bool) -> str:
    """The id of a Debian image. By a short name, Podman would look for it on a registry."""
    for base in () if refresh else (REGISTRY_BASE, LOCAL_BASE):
        if found := image_id(api, base):
            return found
    say(f"  Pulling {REGISTRY_BASE}")
    try:
        _pull(api, f"docker.io/library/{REGISTRY_BASE}")
    except (APIError, OSError) as error:
        say(f"  No registry could be reached ({one_line(str(getattr(error, 'explanation', error)))[-120:]}).")
    if found := image_id(api, REGISTRY_BASE):
        return found
    _bootstrap(api)
    return image_id(api, LOCAL_BASE) or LOCAL_BASE


def _pull(api: docker.APIClient, image: str) -> None:
    try:
        api.pull(image)
    except (APIError, OSError):
        raise
    except (StoreError, DockerException):  # A credential helper is not on the PATH, as under a desktop app.
        api.pull(image, auth_config={})


def _bootstrap(api: docker.APIClient) -> None:
    """Make the base from Debian's packages."""
    if not shutil.which("mmdebstrap"):
        raise RunnerError(
            f"The image's base, {REGISTRY_BASE}, could not be pulled. Load it with `docker load`, or let the runner "
            "make one from Debian's packages: run `sudo apt-get install mmdebstrap debian-archive-keyring`."
        )
    say(f"  Making {LOCAL_BASE} with mmdebstrap")
    repository, tag = LOCAL_BASE.split(":")
    api.import_image_from_data(_run("mmdebstrap", "--variant=apt", SUITE, "-"), repository=repository, tag=tag)


def _run(*argv: str) -> bytes:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise RunnerError(f"`{' '.join(argv)}` failed:\n{done.stderr.decode(errors='replace')[-1500:].strip()}")
    return done.stdout
