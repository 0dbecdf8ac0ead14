"""A person's desktop: a screen, a keyboard, a keyring, and Debian's Chromium held to this machine."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.support import steady_network
from tests.support.waiting import wait_until

_BUS = """<busconfig><type>session</type><listen>unix:dir={folder}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""

# Every name leads to loopback. None may fail to resolve: Chromium's error page would then probe outside DNS servers.
_CHROMIUM = """#!/bin/sh
case "$*" in *--no-startup-window*) set -- "$@" --remote-debugging-port=0;; esac
[ -z "$BEFORE_CHROMIUM" ] || . "$BEFORE_CHROMIUM"
exec {program} --disable-background-networking --no-proxy-server --disable-gpu \\
  '--host-resolver-rules=MAP * 127.0.0.1' "$@"
"""


class Desktop(ExitStack):
    """`env` puts a command on this desktop. Its `chromium` first runs the shell file named in $BEFORE_CHROMIUM."""

    def __init__(self, folder):
        super().__init__()
        self.home = folder
        # Not under `folder`: sockets are made here, and their paths have to be short.
        self.temporary = Path(self.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        (folder / "bin").mkdir()
        self.chromium = folder / "bin" / "chromium"
        program = [sys.executable, "-I", steady_network.__file__, shutil.which("chromium")]
        self.chromium.write_text(_CHROMIUM.format(program=shlex.join(program)))
        self.chromium.chmod(0o755)
        self.env = {
            "HOME": str(folder),
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "XDG_DATA_HOME": str(folder / ".local/share"),
            "XDG_RUNTIME_DIR": str(self.temporary),
            "TMPDIR": str(self.temporary),
            "XDG_CURRENT_DESKTOP": "GNOME",
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
        }
        screen = self.start("Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x900x24")
        self.env["DISPLAY"] = f":{screen.stdout.readline().strip()}"

    def start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = self.enter_context(
            subprocess.Popen(command, env=self.env, text=True, start_new_session=True, **pipes)
        )
        self.callback(_stop, process)
        return process

    def run(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=False).stdout

    def start_keyring(self):
        config = self.home / "bus.conf"
        config.write_text(_BUS.format(folder=self.temporary))
        bus = self.start("dbus-daemon", f"--config-file={config}", "--nofork", "--print-address")
        self.env["DBUS_SESSION_BUS_ADDRESS"] = bus.stdout.readline().strip()
        keyring = self.start("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
        keyring.stdin.write("keyring password")
        keyring.stdin.close()
        names = ["--dest=org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus.ListNames"]
        wait_until(lambda: "org.freedesktop.secrets" in self.run("dbus-send", "--session", "--print-reply", *names))

    @contextmanager
    def person(self):
        """The tab that `runner session login` opened, for a test to use as a person would."""
        port = wait_until(lambda: "".join(map(Path.read_text, self.temporary.glob("*/DevToolsActivePort"))).split())[0]
        with sync_playwright() as playwright:
            [context] = playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}").contexts
            yield context.pages[0] if context.pages else context.wait_for_event("page")

    def close_window(self, tab):
        window = wait_until(lambda: self.run("xdotool", "search", "--onlyvisible", "--name", " - Chromium").split())
        with tab.expect_event("close"):
            self.run("xdotool", "windowfocus", "--sync", window[-1], "key", "ctrl+shift+w")


def _stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
