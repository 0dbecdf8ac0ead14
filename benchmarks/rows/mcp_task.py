"""`runner mcp` beside plain Playwright MCP with its defaults: the time and the characters of ten-step tasks."""

import json
import os
import re
import shutil
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from benchmarks.harness import Row
from tests.support import mcp_tasks
from tests.support.apps import heavy
from tests.support.apps.gitea import Gitea
from tests.support.cli import Runner
from tests.support.mcp import connect, ref_in

THEIRS, OURS = "Playwright MCP", "`runner mcp`"
ROUNDS = 2  # One takes nearly 20 s on a heavy app, and they differ little.


class Plain:
    """Its replies link to a snapshot file. Reading that from a shared folder spares it a call, and is counted."""

    def __init__(self, client, folder):
        self.client, self._folder, self.snapshot = client, folder, ""
        self.characters = 0

    async def call(self, tool, /, **arguments):
        result = await self.client.call_tool(f"browser_{tool}", arguments)
        assert not result.is_error, result
        self.characters += len(result.content[0].text)
        if link := re.search(r"\[Snapshot\]\((.*)\)", result.content[0].text):
            self.snapshot = (self._folder / link[1]).read_text()
            self.characters += len(self.snapshot)

    async def find(self, element):
        await self.look_until(element)
        return ref_in(self.snapshot, element)

    async def look_until(self, text):
        """It gives no snapshot after typing, and at times one of a page that is still loading. One look is counted."""
        if text in self.snapshot:
            return
        deadline = time.monotonic() + 30
        while text not in self.snapshot:
            assert time.monotonic() < deadline, f"no {text} in:\n{self.snapshot}"
            self.snapshot = (await self.client.call_tool("browser_snapshot", {})).content[0].text
        self.characters += len(self.snapshot)


@contextmanager
def plain_playwright_mcp(portal, image, state, folder):
    """The sandbox's image, and so the same Chromium and Playwright, with the real login and the host's network."""
    folder.mkdir()
    # Some apps call home. Every name goes to loopback.
    launch = {"browser": {"launchOptions": {"args": ["--host-resolver-rules=MAP * 127.0.0.1"]}}}
    (folder / "config.json").write_text(json.dumps(launch))
    shutil.copy(state, folder / "state.json")
    docker = ["run", "--rm", "-i", "--network", "host", "--user", str(os.getuid()), "-e", "HOME=/tmp"]
    browser = ["--headless", "--no-sandbox", "--executable-path", "/usr/lib/chromium/chromium-headless-shell"]
    command = ["playwright", "mcp", *browser, "--config", "config.json", "--isolated", "--storage-state", "state.json"]
    arguments = [*docker, "-v", f"{folder}:/work", "-w", "/work", image, *command]
    server = StdioServerParameters(command="docker", args=arguments, env=dict(os.environ))
    with portal.wrap_async_context_manager(Client(stdio_client(server), mode="legacy")) as client:
        yield Plain(client, folder)


def rows(folder):
    with closing(Runner(folder)) as runner:
        image = runner("image", "build", timeout=3600).check().stdout.strip()
    with Gitea() as gitea:
        rules = mcp_tasks.gitea_rules(gitea)
        yield from task_rows(
            "Gitea", gitea, rules, lambda: mcp_tasks.gitea_steps(gitea.create_repository()), image, folder
        )
    if not heavy.SCRIPTS.exists():
        return
    with ExitStack() as until_the_end:
        with ExitStack() as until_measured:
            with ThreadPoolExecutor() as pool:  # Each keeps one core busy for half a minute.
                starting = pool.submit(until_the_end.enter_context, heavy.Superset())
                prefect, superset = until_measured.enter_context(heavy.Prefect()), starting.result()
            rules = mcp_tasks.prefect_rules(prefect)
            yield from task_rows("Prefect", prefect, rules, lambda: mcp_tasks.PREFECT_STEPS, image, folder)
        rules = mcp_tasks.superset_rules(superset)
        yield from task_rows("Superset", superset, rules, lambda: mcp_tasks.SUPERSET_STEPS, image, folder)


def task_rows(name, app, rules, make_steps, image, folder):
    """The second row gives the characters of the rounds that the first has timed."""
    characters = {THEIRS: deque(), OURS: deque()}
    with (
        start_blocking_portal() as portal,
        plain_playwright_mcp(portal, image, app.sign_in(), folder / name) as plain,
        portal.wrap_async_context_manager(connect(app.options, rules, "--approvals", "deny")) as sandboxed,
    ):

        def timed(key, agent):
            read_before = agent.characters
            milliseconds = portal.call(_task, agent, app, make_steps())
            characters[key].append(agent.characters - read_before)
            return milliseconds

        contenders = {THEIRS: partial(timed, THEIRS, plain), OURS: partial(timed, OURS, sandboxed)}
        yield Row(f"ten steps on {name}, browser already open", contenders, ROUNDS)
    counts = {key: figures.popleft for key, figures in characters.items()}
    yield Row(f"the replies to ten steps on {name}", counts, ROUNDS, unit="characters")


async def _task(agent, app, steps):
    started = time.perf_counter()
    for step in steps:
        reply = await mcp_tasks.take(agent, app, step)
        if reply:
            assert step.shows in reply.page
        elif step.tool != "type" or step.shows not in step.text:
            await agent.look_until(step.shows)
    return (time.perf_counter() - started) * 1000
