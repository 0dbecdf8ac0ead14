"""What every app needs: a folder, a port, a process, and a login as a storageState file."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.support import certificates
from tests.support.state import cookie, write_state
from tests.support.waiting import wait_until

CACHE = Path(__file__).parents[3] / ".cache"
SERVERS = Path(__file__).with_name("servers")

_reservations = []


def installed(path):
    if not (CACHE / path).exists():
        raise FileNotFoundError(f"{CACHE / path} is missing: run `make test-setup`")
    return CACHE / path


def free_port():
    """It stays bound, so the kernel gives it to nobody else. A server that sets SO_REUSEADDR can still listen on it."""
    _reservations.append(reservation := socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation.getsockname()[1]


class App:
    """A context manager. A subclass gives `host`, `start` and `log_in`, and may give `seed`."""

    host = None
    username = "demo"

    def __init__(self, *, tls=False):
        self.tls = tls
        self.scheme = "https" if tls else "http"
        self.port = self.choose_port()
        self.name = f"{self.host}:{self.port}"
        self.origin = f"{self.scheme}://{self.name}"
        self.password = secrets.token_urlsafe(12)
        self._numbers = itertools.count(1)

    def __str__(self):
        return self.name

    def __enter__(self):
        with ExitStack() as self._stack:
            self.folder = Path(tempfile.mkdtemp(prefix=f"{self.host}-"))
            self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            if self.tls:
                self._write_certificates()
            self.start()
            self.seed()
            self.state = self.sign_in()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def choose_port(self):
        return free_port()

    def start(self):
        raise NotImplementedError

    def seed(self):
        pass

    def log_in(self, client):
        """Sign `client` in. Returns what the app's pages would keep in localStorage, if anything."""
        raise NotImplementedError

    def url(self, path="/"):
        return self.origin + path

    @property
    def options(self):
        """The options of a signed-in run."""
        return ["--allow", self.name, "--state", self.state, *(["--ca-file", self.ca_file] if self.tls else [])]

    @property
    def log(self):
        """The app's own output, which has a line for each request."""
        return (self.folder / "app.log").read_text(errors="replace")

    def client(self, **options):
        """An HTTP client that reaches the app directly."""
        return httpx.Client(
            base_url=f"{self.scheme}://127.0.0.1:{self.port}",
            headers={"host": self.name, "origin": self.origin},
            verify=certificates.client_context(),
            trust_env=False,
            timeout=60,
            **options,
        )

    def sign_in(self):
        """Make a new login, apart from all others, and return its storageState file."""
        with self.client() as client:
            items = [{"name": name, "value": value} for name, value in (self.log_in(client) or {}).items()]
            state = {
                "cookies": [self._as_playwright(found) for found in client.cookies.jar],
                "origins": [{"origin": self.origin, "localStorage": items}] if items else [],
            }
        return write_state(self.folder / f"state{next(self._numbers)}.json", state)

    def _as_playwright(self, found):
        http_only = found.has_nonstandard_attr("HttpOnly")
        attributes = {"path": found.path, "expires": found.expires or -1, "secure": found.secure}
        return cookie(self.host, found.name, found.value, httpOnly=http_only, **attributes)

    def _write_certificates(self):
        self.ca_file, self.certificate_file = self.folder / "ca.pem", self.folder / "server.pem"
        certificates.authority().cert_pem.write_to_path(self.ca_file)
        certificates.issue(self.host).private_key_and_cert_chain_pem.write_to_path(self.certificate_file)

    def spawn(self, argv, env=None, patience=120, **options):
        """Start the server, with nothing of the user's environment but PATH, and wait until it answers."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "PYTHONUNBUFFERED": "1", **(env or {})}
        with (self.folder / "app.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = process = subprocess.Popen(argv, env=env, cwd=self.folder, **streams, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        wait_until(lambda: process.poll() is not None or self._answers(), timeout=patience, interval=0.1)
        assert process.poll() is None, f"{self.host} did not start:\n{self.log}"

    def spawn_asgi(self, target, env=None):
        """Serve an application from the servers folder."""
        argv = [installed("apps/bin/python"), "-m", "uvicorn", target, "--app-dir", SERVERS, "--port", str(self.port)]
        argv += ["--timeout-keep-alive", "600", *(["--ssl-certfile", self.certificate_file] if self.tls else [])]
        self.spawn(argv, {"APP_ORIGIN": self.origin, "APP_PASSWORD": self.password, **(env or {})})

    def _answers(self):
        with self.client() as client, suppress(httpx.TransportError):
            return client.get("/").status_code < 500
        return False
