"""The other baseline: what people assemble themselves, mitmdump with an allowlist and then a hardened container."""

import socket
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.unprotected import run_unprotected

ALLOWLIST = """
import socket
from mitmproxy import http

def request(flow):
    if flow.request.host != {host!r}:
        flow.response = http.Response.make(403)

# The system's resolver may not know *.localhost.
socket.getaddrinfo = lambda _, *rest, resolve=socket.getaddrinfo, **more: resolve("127.0.0.1", *rest, **more)
"""
HARDENING = "--read-only --tmpfs /tmp --env HOME=/tmp --user 20000 --cap-drop ALL --security-opt no-new-privileges"


def run_hand_made(folder, host, image, job, state, *args):
    (folder / "allowlist.py").write_text(ALLOWLIST.format(host=host))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--quiet", "--ssl-insecure", "--set", f"confdir={folder}", "--script", folder / "allowlist.py"]
    mitmdump = [Path(sys.executable).with_name("mitmdump"), "--listen-host", "127.0.0.1", "--listen-port", str(port)]
    with subprocess.Popen([*mitmdump, *options]) as proxy:
        try:
            while proxy.poll() is None and not _listens(port):
                time.sleep(0.005)
            flags = [f"--proxy-server=127.0.0.1:{port}", "--proxy-bypass-list=<-loopback>"]
            return run_unprotected(image, job, state, *args, flags=flags, options=HARDENING.split())
        finally:
            proxy.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
