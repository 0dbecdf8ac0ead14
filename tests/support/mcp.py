"""The official MCP client, talking to a real `runner mcp`."""

import json
import os
import re
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client import stdio
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from tests.support.cli import RUNNER

# The client would kill a server that has not ended its run within seconds of being left.
stdio.PROCESS_TERMINATION_TIMEOUT = 60

NO_SCREEN = {"DISPLAY": "", "WAYLAND_DISPLAY": ""}  # Or a question would open the console in a real browser.
_FENCED = re.compile(r"(.*?)\n<(untrusted-[0-9a-f]{24})>\n(.*)\n</\2>", re.DOTALL)


@dataclass
class Reply:
    """`notes` is all that stands outside the fence."""

    notes: str
    page: str
    images: list
    failed: bool

    @classmethod
    def of(cls, result):
        text, *images = result.content
        fenced = _FENCED.fullmatch(text.text)
        return cls(*((fenced[1], fenced[3]) if fenced else (text.text, "")), images, result.is_error)


class Agent:
    """`snapshot` is what it has been shown of the page: the latest changes, and then the snapshot before them."""

    def __init__(self, client, folder):
        self.client = client
        self.characters = 0
        self.snapshot = ""
        self._folder = folder

    async def attempt(self, tool, /, progress=None, **arguments):
        result = await self.client.call_tool(f"browser_{tool}", arguments, progress_callback=progress)
        self.characters += len(result.content[0].text)
        self.last = reply = Reply.of(result)
        if "### Changes" in reply.page:
            self.snapshot = "\n".join([*re.findall(r"^[+~].*", reply.page, re.MULTILINE), self.snapshot])
        elif "[ref=" in reply.page:
            self.snapshot = reply.page
        return reply

    async def call(self, tool, /, **arguments):
        reply = await self.attempt(tool, **arguments)
        while tool == "ask_person" and "HELD" in reply.notes:
            reply = await self.attempt("wait_for")
        assert not reply.failed, f"{reply.notes}\n{reply.page}\n{self.stderr}"
        return reply

    def ref(self, element):
        return ref_in(self.snapshot, element)

    async def find(self, element):
        """It does not look twice: a stale snapshot fails."""
        return self.ref(element)

    async def click(self, element):
        """The reply may be a failure."""
        return await self.attempt("click", target=self.ref(element))

    @property
    def stderr(self):
        return (self._folder / "stderr").read_text()

    @property
    def events(self):
        return [json.loads(line) for line in (self._folder / "audit").read_text().splitlines()]


class Person:
    """An elicitation callback that gives these answers in turn, and keeps what it was asked."""

    def __init__(self, *answers):
        self.asked = []
        self._answers = iter(answers)

    async def __call__(self, context, params):
        self.asked.append(params.message)
        answer = next(self._answers)
        return (
            answer if isinstance(answer, ElicitResult) else ElicitResult(action="accept", content={"approve": answer})
        )


def ref_in(snapshot, element):
    found = re.search(rf"{re.escape(element)}.*?\[ref=(\w+)\]", snapshot)
    assert found, f"no {element} in:\n{snapshot}"
    return found[1]


def words(options):
    for option in options:
        yield from words(option) if isinstance(option, list | tuple) else [str(option)]


@asynccontextmanager
async def connect(*options, person=None, mode="auto", env=None):
    """`mode="legacy"` uses the handshake of protocols before 2026. The agent's log stays readable afterwards."""
    folder = Path(tempfile.mkdtemp(dir=Path(os.environ["RUNNER_HOME"]).parent))
    arguments = ["mcp", "--audit", str(folder / "audit"), *words(options)]
    server = StdioServerParameters(command=str(RUNNER), args=arguments, env=os.environ | NO_SCREEN | (env or {}))
    with (folder / "stderr").open("w") as stderr:
        async with Client(stdio.stdio_client(server, stderr), mode=mode, elicitation_callback=person) as client:
            yield Agent(client, folder)


@asynccontextmanager
async def connect_to_service(service, query="", person=None, mode="auto"):
    """Gives a function that calls a tool, over streamable HTTP."""

    async def call(tool, **arguments):
        reply = Reply.of(await client.call_tool(f"browser_{tool}", arguments))
        while tool == "ask_person" and "HELD" in reply.notes:
            reply = Reply.of(await client.call_tool("browser_wait_for", {}))
        return reply

    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {service.token}"}, timeout=90) as http,
        Client(
            streamable_http_client(f"{service.url}/mcp?{query}", http_client=http),
            elicitation_callback=person,
            mode=mode,
        ) as client,
    ):
        yield call
