"""A machine to install on: this one, in a mount namespace whose changes to the system go when the test does."""

import os
import subprocess
from contextlib import closing

import pytest

from tests.support.cli import Runner

_OVERLAYS = """
set -e
mount -t tmpfs tmpfs "$1"
for folder in /etc /home /opt /usr/local /var/lib /var/log; do
    mkdir -p "$1/upper$folder" "$1/work$folder"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$1/upper$folder,workdir=$1/work$folder" $folder
done
echo ready
exec cat
"""


class Machine:
    """Runs commands under its accounts, with the environment that a login would give them."""

    password = "typed-by-a-person"

    def __init__(self, pid, folder):
        self._enter = ["--target", pid, "--mount"]
        self._runner = Runner(folder, command="nsenter")

    def words(self, account, *command):
        home = "/root" if account == "root" else f"/home/{account}"
        become = ["setpriv", "--reuid", account, "--regid", account, "--init-groups"]
        environment = [
            "env",
            "-i",
            f"PATH={home}/bin:/usr/local/bin:/usr/sbin:/usr/bin:/bin",
            f"HOME={home}",
            "LANG=C.UTF-8",
        ]
        in_home = ["sh", "-c", 'cd 2>/dev/null; exec "$@"', "sh"]
        return [*self._enter, *become, *environment, *in_home, *command]

    def run(self, account, *command, **options):
        return self._runner(*self.words(account, *command), **options)

    def start(self, account, *command):
        return self._runner.start(*self.words(account, *command))

    def shell(self, account, script):
        return self.run(account, "sh", "-ec", script)

    def sudo(self, account, *command, answer=""):
        """As a person, who knows the password."""
        return self.run(account, "sudo", "-S", *command, stdin=f"{self.password}\n{answer}")

    def close(self):
        self._runner.close()


@pytest.fixture
def machine(tmp_path):
    assert os.getuid() == 0, "This test makes accounts, which takes root."
    (layers := tmp_path / "layers").mkdir()
    command = ["unshare", "--mount", "sh", "-c", _OVERLAYS, "sh", layers]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace:
        assert namespace.stdout.readline() == b"ready\n"
        with closing(Machine(namespace.pid, tmp_path)) as machine:
            yield machine
