"""The host's client of the Playwright MCP in the sandbox, which playwright_server.js starts.

The SDK's client is not used, since it would answer requests and act on notifications. Here, all but a reply to a
request of ours is dropped, and of a reply only text and checked images are kept.
"""

import asyncio
import base64
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from browser_runner.mcp.outline import Node
from browser_runner.mcp.reply import Image
from browser_runner.sandbox.sandbox import Process, Sandbox, SandboxLost
from browser_runner_guest.protocol import layout

MAX_MESSAGE = 32 * 1024 * 1024
MAX_IMAGE = 3_750_000  # 5 MB in base64, which is the most that common model APIs take.

_HERE = Path(__file__).parent
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"RIFF": "image/webp"}
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "runner", "version": "1"}}


class BrowserError(Exception):
    """The browser could not do what was asked. The message comes from the sandbox, so it belongs behind the fence."""


class _Files(BaseModel):
    files: list[str]


class Look(_Files):
    """The browser's own account of what it is doing. `asking` and `reading` are URLs, before and after their answer."""

    activities: list[str]
    asking: list[str]
    reading: list[str]


class TabInfo(BaseModel):
    url: str
    title: str
    current: bool
    crashed: bool
    status: int = 200
    errors: int = 0


class PageView(BaseModel):
    """`nodes` is None where the page cannot be read: it has a dialog, has crashed, or is `leaving` for another."""

    tabs: list[TabInfo]
    dialogs: list[str]
    leaving: bool
    nodes: list[Node] | None

    @property
    def url(self) -> str:
        return next((tab.url for tab in self.tabs if tab.current), "")


class ExtractedText(BaseModel):
    text: str
    cut: bool


class Locator(BaseModel):
    """`code` finds the element in Playwright for Python."""

    code: str
    isPassword: bool


class _Content(BaseModel):
    type: str
    text: str = ""
    data: str = ""


class _ToolResult(BaseModel):
    content: list[_Content]
    isError: bool = False


@dataclass(frozen=True, slots=True)
class ToolReply:
    text: str
    image: Image | None
    failed: bool


class PlaywrightMcp:
    def __init__(self, process: Process, on_lost: Callable[[SandboxLost], None]) -> None:
        self._process = process
        self._on_lost = on_lost
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[object]] = {}
        self._last_words = b""
        self._tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._keep_last_words())]

    @classmethod
    async def start(
        cls, sandbox: Sandbox, viewport: tuple[int, int] | None, on_lost: Callable[[SandboxLost], None]
    ) -> "PlaywrightMcp":
        """`on_lost` must cancel the calls that are under way."""
        settings = {
            "library": f"{layout.DRIVER}/package/lib",
            "cdpUrl": layout.CDP_URL,
            "inputs": layout.INPUTS,
            "outputs": layout.OUTPUTS,
            "downloads": layout.DOWNLOADS,
            "viewport": viewport and {"width": viewport[0], "height": viewport[1]},
            "activityScript": (_HERE / "page_activity.js").read_text(encoding="utf-8"),
            "textScript": (_HERE / "page_text.js").read_text(encoding="utf-8"),
        }
        script = (_HERE / "playwright_server.js").read_text(encoding="utf-8")
        return cls(await sandbox.spawn([f"{layout.DRIVER}/node", "-e", script, json.dumps(settings)]), on_lost)

    async def connect(self) -> None:
        await self.ask("initialize", **_HELLO)
        self._send({"method": "notifications/initialized"})
        await self.call("browser_snapshot", {})  # Playwright MCP sets itself up at its first call.

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolReply:
        result = _parse(_ToolResult, await self.ask("tools/call", name=tool, arguments=arguments))
        text = "\n".join(item.text for item in result.content if item.type == "text")
        image = next((_image(item.data) for item in result.content if item.type == "image"), None)
        return ToolReply(text, image, result.isError)

    async def look(self, since_write: float | None) -> Look:
        """`since_write` is the seconds since this step's last write was answered."""
        return _parse(Look, await self.ask("look", sinceWrite=since_write))

    async def view(self, *, tree: bool = True, boxes: bool = False) -> PageView:
        return _parse(PageView, await self.ask("view", tree=tree, boxes=boxes))

    async def read_page(self, target: str | None, *, links: bool) -> ExtractedText:
        return _parse(ExtractedText, await self.ask("readPage", target=target, links=links))

    async def read_file(self, name: str, *, given: bool, encoding: str = "utf-8") -> ExtractedText:
        """Read a file that came in with --in, if `given`, or else one that has been in /job/out."""
        return _parse(ExtractedText, await self.ask("readFile", name=name, given=given, encoding=encoding))

    async def locator(self, target: str) -> Locator:
        """Describe an element. With no target, tell only whether a password field has the focus."""
        return _parse(Locator, await self.ask("describe", target=target))

    async def files(self) -> list[str]:
        """The names of the files in /job/out."""
        return _parse(_Files, await self.ask("files")).files

    async def ask(self, method: str, **parameters: object) -> object:
        """Raises BrowserError."""
        number = next(self._numbers)
        reply = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._send({"id": number, "method": method, "params": parameters})
        match result := await asyncio.shield(reply):
            case {"failure": str(message)}:
                raise BrowserError(message)
        return result

    async def until_idle(self) -> None:
        """A call that its client has cancelled goes on in the sandbox."""
        if self._waiting:
            await asyncio.wait(self._waiting.values())

    def _send(self, message: dict[str, object]) -> None:
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _listen(self) -> None:
        line = bytearray()
        with suppress(ConnectionError):
            while len(line) <= MAX_MESSAGE and (data := await self._process.stdout.read()):
                *ends, rest = data.split(b"\n")
                for end in ends:
                    self._receive(bytes(line + end))
                    line.clear()
                line += rest
        said = self._last_words.decode(errors="replace").strip() or "it gave no reason"
        why = f"its reply was over {MAX_MESSAGE >> 20} MiB" if len(line) > MAX_MESSAGE else said
        self._on_lost(SandboxLost(f"Playwright MCP ended in the sandbox: {why}"))

    def _receive(self, line: bytes) -> None:
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"id": int(number), **rest} if "method" not in rest and number in self._waiting:
                    self._waiting.pop(number).set_result(rest.get("result"))

    async def _keep_last_words(self) -> None:
        with suppress(ConnectionError):
            while data := await self._process.stderr.read():
                self._last_words = (self._last_words + data)[-500:]


def _parse[Model: BaseModel](model: type[Model], value: object) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError:
        raise SandboxLost("Playwright MCP gave a malformed reply.") from None


def _image(encoded: str) -> Image | None:
    with suppress(ValueError):
        data = base64.b64decode(encoded, validate=True)
        return next((Image(data, kind) for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    return None
