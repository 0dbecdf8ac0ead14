"""A real `runner serve`, on a port of its own."""

import json
import os
import secrets
import signal
import textwrap
from contextlib import contextmanager

import httpx
from mcp import Client, StdioServerParameters

from tests.support.cli import RUNNER
from tests.support.waiting import wait_until

FOLLOW = {"accept": "application/x-ndjson"}


def about(started, part=""):
    """A client's path to its own run, from the answer or the event that started it."""
    return f"/v1/runs/{started['run_id']}{part}?key={started['key']}"


class Events(list):
    @property
    def end(self):
        assert self[-1]["type"] == "end", self
        return self[-1]

    @property
    def value(self):
        assert self.end["exit_code"] == 0, (self.end, self.text("stderr"))
        return self.end["value"]

    @property
    def audit(self):
        return [event["event"] for event in self if event["type"] == "audit"]

    def text(self, name):
        return "".join(event["text"] for event in self if event["type"] == name)


class Service:
    """`home` is the environment in which other commands share its state, whatever the current test's is."""

    def __init__(self, process, token, approver_token, home):
        self.process, self.token, self.approver_token, self.home = process, token, approver_token, home
        self.url = process.wait_for(r"serving at (\S+)")[1]
        self.env = {"RUNNER_SERVER": self.url, "RUNNER_TOKEN": token}
        self.anonymous, self.client, self.approver = (
            httpx.Client(base_url=self.url, headers=headers, timeout=90)
            for headers in ({}, {"authorization": f"Bearer {token}"}, {"authorization": f"Bearer {approver_token}"})
        )

    def run(self, source=None, **fields):
        """Follow a run to its end."""
        response = self.client.post("/v1/runs", json=_request(source, fields), headers=FOLLOW)
        assert response.status_code == 200, response.text
        return Events(map(json.loads, response.text.split("\n")[:-1]))

    def start(self, source=None, **fields):
        """Start a run that goes on by itself, and return its state."""
        response = self.client.post("/v1/runs", json=_request(source, fields))
        assert response.status_code == 201, response.text
        return response.json()

    def result(self, run_id):
        state = self.approver.get(f"/v1/runs/{run_id}", params={"wait": 60}).json()
        assert not state["live"], state
        return state

    def metric(self, name):
        lines = self.client.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def wait_warm(self, count=1):
        wait_until(lambda: self.anonymous.get("/healthz").json()["warm"] >= count, 90, interval=0.05)


def _request(source, fields):
    return fields if source is None else {"source": textwrap.dedent(source), **fields}


@contextmanager
def running_service(runner, *options, env=None):
    tokens = {"RUNNER_TOKEN": secrets.token_hex(16), "RUNNER_APPROVER_TOKEN": secrets.token_hex(16)}
    home = {name: os.environ[name] for name in ("RUNNER_HOME", "RUNNER_KEY")} | (env or {})
    process = runner.start("serve", "--listen", "127.0.0.1:0", "--grace", 0, *options, env=tokens | home)
    service = Service(process, *tokens.values(), home)
    try:
        with service.anonymous, service.client, service.approver:
            yield service
    finally:
        if process.running:
            process.signal(signal.SIGTERM)
            process.wait().check()


def connect_stdio(*options, mode="auto", env=None, command=(RUNNER,)):
    """The official MCP client, on a `runner mcp` that is a client of a service."""
    program, *words = map(str, [*command, "mcp", *options])
    env = {name: str(value) for name, value in (os.environ | (env or {})).items()}
    return Client(StdioServerParameters(command=program, args=words, env=env), mode=mode)
