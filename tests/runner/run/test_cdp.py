"""The CDP bridge, against a real browser and against a program that poses as one."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright
from websockets import InvalidStatus
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from browser_runner.run.cdp import DevToolsSocket, made_safe, serve_cdp
from browser_runner.run.plan import make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from browser_runner_proxy.transport.streams import SocketStream

pytestmark = pytest.mark.anyio
GUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.mark.container
@pytest.mark.threat("cdp-client")
async def test_playwright_drives_the_browser_and_nobody_else_can(site):
    app, seen = site(), SimpleNamespace(refused=[])

    async def drive(run):
        await run.open()
        async with serve_cdp(run.sandbox, run.store.settings.home) as url, async_playwright() as playwright:
            address = urlsplit(url)
            rebound = {"uri": url.replace("127.0.0.1", "rebound.test"), "host": "127.0.0.1", "proxy": None}
            for attempt in ({"uri": url[:-1]}, {"uri": url, "origin": "http://page.test"}, rebound):
                try:
                    await connect(**attempt)
                except InvalidStatus as refusal:
                    seen.refused.append(refusal.response.status_code)
            page = (await playwright.chromium.connect_over_cdp(url)).contexts[0].pages[0]
            seen.app = (await page.goto(app.url("/"))).status
            seen.bridge = await (await page.goto(f"http://{address.netloc}/")).text()

    with Store.open(load_settings()) as store:
        async with start_run(make_plan(RunSpec(allow=(app.name, "127.0.0.1:*")), store), store) as run:
            await drive(run)
    assert run.result.outcome == "ok", run.result
    assert (seen.refused, seen.app) == ([403] * 3, 200)
    assert "CDP URL" not in seen.bridge


@asynccontextmanager
async def browser_at(port):
    stream = SocketStream(*await asyncio.open_connection("127.0.0.1", port))
    try:
        yield DevToolsSocket(stream, "/devtools/browser/x")
    finally:
        stream.close()


async def test_a_redirect_is_not_followed(raw_site, site):
    target = site("127.0.0.1")
    impostor = raw_site(f"HTTP/1.1 302 Found\r\nlocation: {target.ws_url('/')}\r\ncontent-length: 0\r\n\r\n".encode())
    async with browser_at(impostor.port) as browser:
        with pytest.raises(ConnectionError):
            await browser.shake_hands()
    assert target.connections == 0


@pytest.mark.threat("cdp-client")
async def test_the_first_message_that_is_no_cdp_ends_the_connection():
    async def impostor(connection):
        await connection.send(['{"id"', ": 1}"])
        await connection.send("not JSON")
        await connection.wait_closed()

    async with serve(impostor, "127.0.0.1", 0) as server, browser_at(server.sockets[0].getsockname()[1]) as browser:
        await browser.shake_hands()
        assert [await browser.receive(), await browser.receive()] == ['{"id": 1}', None]


def event(method, **params):
    return json.dumps({"method": method, "params": params})


@pytest.mark.threat("cdp-client")
def test_a_download_names_no_path_on_the_clients_machine():
    named = event("Browser.downloadWillBegin", guid=GUID, suggestedFilename="../../.bashrc")
    assert json.loads(made_safe(named))["params"] == {"guid": GUID, "suggestedFilename": "_.._.bashrc"}
    placed = event("Browser.downloadProgress", guid=GUID, filePath="/home/demo/.ssh/id_ed25519")
    assert json.loads(made_safe(placed))["params"] == {"guid": GUID}
    climbing = event("Page.downloadWillBegin", guid="../../home/demo/.ssh/id_ed25519")
    escaped = climbing.replace("download", "\\u0064ownload")
    for text in (
        climbing,
        escaped,
        event("Target.receivedMessageFromTarget", message=climbing),
        "[]",
        '{"method": []}',
    ):
        with pytest.raises(ValueError, match=r"id|CDP"):
            made_safe(text)
