"""A tool call as `runner browse` prints it, from a browser on this machine or on a service."""

import base64
from typing import Any

from browser_runner.mcp.browser import AgentBrowser
from browser_runner.mcp.tools import READ_WEB, WAIT

# The exit code of an action that waits for a person.
HELD = 6


async def answer_command(browser: AgentBrowser, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    outcome = browser.with_notes(tool, await browser.call(tool, arguments))
    only_looks = tool in browser.tools and browser.tools[tool].read_only and tool not in (WAIT, READ_WEB.name)
    is_held = bool(browser.questions.open) and not only_looks
    return {
        "notes": outcome.render_notes(),
        "page": outcome.render_page(),
        "images": [base64.b64encode(image.data).decode() for image in outcome.images],
        "exit_code": (outcome.exit_code or 1) if outcome.failed else HELD if is_held else 0,
    }
