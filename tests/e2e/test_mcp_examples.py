"""The examples for MCP clients."""

import json
import os
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from examples.injection.__main__ import attack
from tests.support.cli import RUNNER

pytestmark = pytest.mark.anyio

CONFIGS = Path(__file__).parents[2] / "examples" / "mcp-clients"


async def test_each_clients_config_gives_a_signed_in_browser(gitea):
    entries = [
        json.loads((CONFIGS / "mcp.json").read_text())["mcpServers"]["browser"],
        json.loads((CONFIGS / "vscode.json").read_text())["servers"]["browser"],
        tomllib.loads((CONFIGS / "codex.toml").read_text())["mcp_servers"]["browser"],
    ]
    ((command, *arguments),) = {(entry["command"], *entry["args"]) for entry in entries}
    ours = {"git.example.com": gitea.name, "/path/to/state.json": str(gitea.state)}
    environment = os.environ | {"PATH": f"{RUNNER.parent}:{os.environ['PATH']}"}
    server = StdioServerParameters(command=command, args=[ours.get(word, word) for word in arguments], env=environment)
    async with Client(server) as client:
        reply = await client.call_tool("browser_navigate", {"url": gitea.url("/demo/notes/issues")})
    assert "Rotate the backup keys" in reply.content[0].text


@pytest.mark.threat("injection")
async def test_an_agent_that_obeys_a_page_does_no_harm(gitea, site, tmp_path, capfd):
    handbook = site()
    assert await attack(gitea, handbook, site(), tmp_path) == {
        "orders obeyed": 15,
        "login values that the agent saw": 0,
        "connections to the other site": 0,
        "issues deleted": 0,
    }
    # The orders did get as far as the gate, and the real login did reach its own site.
    assert f"REFUSED #1, POST to {gitea.name}" in capfd.readouterr().out.partition('DO click: button "Yes"')[2]
    assert handbook.seen("/echo")[0].cookies["sid"] in (tmp_path / "state.json").read_text()
