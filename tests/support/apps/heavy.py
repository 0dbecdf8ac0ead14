"""The apps of `make test-apps`, each started by its script in ../shared/apps."""

import base64
import os
import re
import signal
import socket
from contextlib import ExitStack, suppress

import pytest

from tests.support.apps.base import CACHE, App, free_port, installed
from tests.support.waiting import wait_until

SCRIPTS = CACHE.parents[1] / "shared/apps"


class ScriptedApp(App):
    """`data` is the app's own folder."""

    username = "alice"
    has_environment = False

    def __init__(self):
        super().__init__()
        self.password = "Test-pass-123"

    def start(self):
        name = self.host.removesuffix(".localhost")
        if not (script := SCRIPTS / f"{name}.sh").exists():
            pytest.skip(f"{script} is not here")
        self.folder.chmod(0o755)  # Some servers drop root.
        self.data = self.folder / "data"
        env = {"ENV": str(installed(name))} if self.has_environment else {}
        self.spawn(["bash", script, self.data, str(self.port)], env, patience=600, start_new_session=True)
        self._stack.callback(self._end_children)

    def _end_children(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def _field(page, name):
    return re.search(rf'name="{name}"[^>]* value="([^"]*)"', page.text)[1]


class Prefect(ScriptedApp):
    host = "prefect.localhost"
    has_environment = True

    def seed(self):
        wait_until((self.data / ".seeded").exists, timeout=600, interval=0.5)

    def log_in(self, client):
        return {"prefect-password": base64.b64encode(f"{self.username}:{self.password}".encode()).decode()}


class Superset(ScriptedApp):
    host = "superset.localhost"
    has_environment = True

    def log_in(self, client):
        token = _field(client.get("/login/"), "csrf_token")
        reply = client.post("/login/", data={"csrf_token": token, "username": self.username, "password": self.password})
        assert reply.is_redirect, f"signing in answered {reply.status_code}"


class Streamlit(ScriptedApp):
    host = "streamlit.localhost"
    has_environment = True

    def log_in(self, client):
        """It has no login."""


class PhpMyAdmin(ScriptedApp):
    host = "phpmyadmin.localhost"

    def log_in(self, client):
        page = client.get("/index.php")
        form = {name: _field(page, name) for name in ("token", "set_session")}
        form |= {"pma_username": self.username, "pma_password": self.password, "server": "1"}
        reply = client.post("/index.php?route=/", data=form)
        assert reply.is_redirect, f"signing in answered {reply.status_code}"


class Roundcube(ScriptedApp):
    host = "roundcube.localhost"

    def choose_port(self):
        """It also takes the three ports after its own."""
        while True:
            port = free_port()
            with suppress(OSError), ExitStack() as stack:
                for other in range(port + 1, port + 4):
                    stack.enter_context(socket.socket()).bind(("127.0.0.1", other))
                return port

    def log_in(self, client):
        form = {"_token": _field(client.get("/"), "_token"), "_task": "login", "_action": "login"}
        reply = client.post("/?_task=login", data=form | {"_user": self.username, "_pass": self.password})
        assert reply.is_redirect, f"signing in answered {reply.status_code}"
