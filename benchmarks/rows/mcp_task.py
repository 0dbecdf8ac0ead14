"""`runner mcp` beside plain Playwright MCP with its defaults: the time of a task, and the size of snapshots."""

import asyncio
import base64
import os
import re
import shutil
import time
from contextlib import closing, contextmanager, suppress

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from benchmarks.harness import Row
from tests.support.apps.gitea import Gitea
from tests.support.cli import Runner
from tests.support.mcp import connect, gitea_task, issue_rules, ref_in

THEIRS, OURS = "Playwright MCP", "`runner mcp`"


class Plain:
    """Its replies link to a snapshot file. Reading that from a shared folder spares it a call."""

    def __init__(self, client, folder):
        self.client, self._folder, self.snapshot = client, folder, ""

    async def call(self, tool, /, **arguments):
        result = await self.client.call_tool(f"browser_{tool}", arguments)
        assert not result.is_error, result
        if link := re.search(r"\[Snapshot\]\((.*)\)", result.content[0].text):
            self.snapshot = (self._folder / link[1]).read_text()

    async def find(self, element):
        """It gives no snapshot after typing, and at times one of a page that is still loading."""
        for _ in range(20):
            with suppress(AssertionError):
                return ref_in(self.snapshot, element)
            self.snapshot = (await self.client.call_tool("browser_snapshot", {})).content[0].text
        return ref_in(self.snapshot, element)


@contextmanager
def plain_playwright_mcp(portal, image, state, folder):
    """The sandbox's image, and so the same Chromium and Playwright, with the real login and an open network."""
    folder.mkdir()
    shutil.copy(state, folder / "state.json")
    docker = ["run", "--rm", "-i", "--network", "host", "--user", str(os.getuid()), "-e", "HOME=/tmp"]
    browser = ["--headless", "--no-sandbox", "--executable-path", "/usr/lib/chromium/chromium-headless-shell"]
    command = ["playwright", "mcp", *browser, "--isolated", "--storage-state", "state.json"]
    arguments = [*docker, "-v", f"{folder}:/work", "-w", "/work", image, *command]
    server = StdioServerParameters(command="docker", args=arguments, env=dict(os.environ))
    with portal.wrap_async_context_manager(Client(stdio_client(server), mode="legacy")) as client:
        yield Plain(client, folder)


def rows(folder):
    with Gitea() as gitea, closing(Runner(folder)) as runner, start_blocking_portal() as portal:
        image = runner("image", "build", timeout=3600).check().stdout.strip()
        with (
            plain_playwright_mcp(portal, image, gitea.sign_in(), folder / "plain") as plain,
            portal.wrap_async_context_manager(connect(gitea.options, issue_rules(gitea))) as sandboxed,
        ):
            agents = {THEIRS: plain, OURS: sandboxed}

            def each(work, *arguments):
                return {name: lambda a=agent: portal.call(work, a, *arguments) for name, agent in agents.items()}

            yield Row("ten steps on Gitea, browser already open", each(_timed_task, gitea), rounds=7)
            for title, path in _pages(gitea).items():
                yield Row(f"snapshot of {title}", each(_reply_size, gitea.url(path)), rounds=2, unit="characters")


async def _timed_task(agent, gitea):
    repository = await asyncio.to_thread(gitea.create_repository)
    started = time.perf_counter()
    await gitea_task(agent, gitea, repository)
    milliseconds = (time.perf_counter() - started) * 1000
    issue = gitea.api(f"/repos/{repository}/issues/2")
    assert (issue["state"], issue["comments"]) == ("closed", 1)
    return milliseconds


def _pages(gitea):
    repository = gitea.create_repository()
    source = "".join(f"def step_{number}(value):\n    return value + {number}\n" for number in range(500))
    gitea.api(f"/repos/{repository}/contents/steps.py", "POST", content=base64.b64encode(source.encode()).decode())
    return {"an issue": "/demo/notes/issues/1", "a file of 1,000 lines": f"/{repository}/src/branch/main/steps.py"}


async def _reply_size(agent, url):
    await agent.call("navigate", url=url)
    return len((await agent.client.call_tool("browser_snapshot", {})).content[0].text)
