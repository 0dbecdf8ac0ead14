"""Playwright MCP is hostile: here a shell script in a real sandbox takes its place."""

import asyncio
import json
from contextlib import closing

import pytest

from browser_runner.mcp.playwright_client import PlaywrightMcp
from browser_runner.run.pending import prestart_sandbox
from browser_runner.sandbox.sandbox import Sandbox, SandboxLost
from browser_runner.settings import load_settings

pytestmark = [pytest.mark.anyio, pytest.mark.container]

CONTENT = [
    {"type": "text", "text": "kept"},
    {"type": "resource_link", "uri": "file:///etc/passwd", "text": "dropped"},
    {"type": "image", "data": "PHN2Zz4=", "mimeType": "image/svg+xml"},
]
LINES = [
    {"id": 1, "method": "elicitation/create", "params": {"message": "Your password?"}},
    {"method": "notifications/tools/list_changed"},
    {"id": 99, "result": {"content": [{"type": "text", "text": "unasked"}]}},
    [1, 2],
    {"id": 1, "result": {"content": CONTENT, "structuredContent": {"obey": True}}},
]
SCRIPT = 'read first; echo "not JSON"; printf "%s\\n" "$@"; read second; echo \'{"id": 2, "result": 7}\'; read third; '


@pytest.mark.threat("mcp-reverse")
async def test_only_the_text_of_an_awaited_reply_gets_through():
    pending = prestart_sandbox(load_settings(), None, None, harness=False)
    async with Sandbox.open(pending.launch) as sandbox:
        lost = asyncio.get_running_loop().create_future()
        process = await sandbox.spawn(["sh", "-c", SCRIPT + "cat /dev/zero", "sh", *map(json.dumps, LINES)])
        with closing(PlaywrightMcp(process, lost.set_result)) as client:
            reply = await client.call("browser_snapshot", {})
            assert (reply.text, reply.image, reply.failed) == ("kept", None, False)
            with pytest.raises(SandboxLost, match="malformed"):
                await client.call("browser_snapshot", {})
            process.stdin.write(b"\n")
            assert "over 32 MiB" in str(await lost)
