"""The browsers of `runner mcp` and `runner browse`. Each lasts as long as the request that opened it.

A browser goes by the id and the key of its first run. Other MCP clients use /mcp, which needs neither.
"""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from browser_runner.errors import InputError
from browser_runner.service.auth import ClientService, client_of
from browser_runner.service.feed import Feed
from browser_runner.service.live import LiveRun
from browser_runner.service.models import BrowserOptions
from browser_runner.service.routes.mcp import POLICY_CHANGED, close_if_outdated, leave, pass_on
from browser_runner.service.routes.runs import RunId
from browser_runner.service.streaming import EventResponse, while_connected
from browser_runner.service.uploads import read_command
from browser_runner.web.refusals import Refusal

router = APIRouter(prefix="/v1/browsers", include_in_schema=False)


@router.post("")
async def open_browser(
    request: Request, service: ClientService, options: Annotated[BrowserOptions, Query()]
) -> Response:
    """The body is that of a run with no job. The answer is the events of the browser's runs."""
    feed = Feed(has_owner=True)
    with service.admit() as place:
        command = await read_command(request, service.disk, place)
        if command.request.source is not None or command.request.command:
            raise InputError("An agent's browser has no job. Leave it out.")
        command = command.model_copy(update={"browser": options, "client": client_of(request)})
        run = await while_connected(request.receive, service.start(command, place, all_events=feed))
    browsers: dict[str, LiveRun] = request.app.state.open_browsers
    browsers[run.id] = run
    run.worker.gone.add_done_callback(lambda _: browsers.pop(run.id))
    response = EventResponse(feed.read(is_owner=True))
    response.on_close.push_async_callback(leave, run)
    response.on_close.callback(feed.disown)
    return response


async def _open_browser(run_id: RunId, request: Request, _: ClientService) -> LiveRun:
    run: LiveRun | None = request.app.state.open_browsers.get(run_id)
    if run is None:
        raise Refusal(410, "The service has closed the browser, so this call was not made. The next opens a fresh one.")
    return run


Browser = Annotated[LiveRun, Depends(_open_browser)]


@router.post("/{run_id}/{kind}")
async def use_browser(run: Browser, kind: Literal["mcp", "call"], request: Request, service: ClientService) -> Response:
    """`mcp` takes a message of that protocol, and `call` a tool call of `runner browse`."""
    if await close_if_outdated(service, run):
        raise Refusal(410, POLICY_CHANGED)
    if await asyncio.to_thread(service.disk.count_outputs, run.id):
        service.disk.check_room()
    return await pass_on(run, request, kind)


@router.delete("/{run_id}", status_code=204)
async def close_browser(run: Browser) -> None:
    await leave(run)
