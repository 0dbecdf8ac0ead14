"""A rootless Podman of the tests' own, which has the sandbox image."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import docker

from browser_runner.sandbox.engine import open_engine
from browser_runner.settings import Settings
from tests.support.containers import engine
from tests.support.waiting import wait_until

# Root lends `nobody` a range of ids, in a mount namespace so that the machine's own files stay as they are.
_AS_NOBODY = """
echo nobody:500000:65536 > ids && mount --bind ids /etc/subuid && mount --bind ids /etc/subgid
exec setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"
"""


@contextmanager
def rootless_podman():
    """Gives the value for DOCKER_HOST."""
    image = open_engine(Settings()).build_image()
    # A socket's path must be short, and /tmp may be too small for the image.
    home = Path(tempfile.mkdtemp(prefix="podman-", dir="/var/tmp"))
    podman = [
        "podman",
        "--runtime=runc",
        "--storage-driver=overlay",
        "--cgroup-manager=cgroupfs",
        "--events-backend=none",
    ]
    if os.getuid() == 0:
        os.chown(home, pwd.getpwnam("nobody").pw_uid, -1)
        podman = ["unshare", "--mount", "sh", "-ec", _AS_NOBODY, "sh", *podman]
    options = {"cwd": home, "env": {"PATH": os.environ["PATH"], "HOME": home, "XDG_RUNTIME_DIR": home, "TMPDIR": home}}
    host = f"unix://{home}/podman.sock"
    service = subprocess.Popen([*podman, "system", "service", "--time=0", host], process_group=0, **options)
    try:
        wait_until(lambda: (home / "podman.sock").exists() or service.poll(), 60)
        list(docker.APIClient(host, timeout=600).load_image(engine().api.get_image(image)))
        yield host
    finally:
        os.killpg(service.pid, signal.SIGKILL)  # It has forked, into its user namespace.
        service.wait()
        with suppress(FileNotFoundError):
            pause = int((home / "libpod/tmp/pause.pid").read_text())
            subprocess.run([*podman, "unshare", "rm", "-rf", home / ".local"], stderr=subprocess.DEVNULL, **options)
            os.kill(pause, signal.SIGKILL)
        subprocess.run(["rm", "-rf", home])
