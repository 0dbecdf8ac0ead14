"""MCP over streamable HTTP. Each client has a browser of its own, in a worker to which its requests are passed.

A client is known by its MCP session. Protocol 2026-07-28 has none, and all clients have the same token,
so there a client must name its browser in the URL. The name is all that keeps other clients out, so it must be long.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import ValidationError
from starlette.responses import JSONResponse

from browser_runner.service.auth import ClientService
from browser_runner.service.commands import RunCommand
from browser_runner.service.core import Service
from browser_runner.service.live import LiveRun
from browser_runner.service.models import RunRequest
from browser_runner.service.streaming import EventResponse, while_connected
from browser_runner.web.guard import BODY_LIMIT
from browser_runner.web.refusals import invalid
from browser_runner_guest.protocol.pipe import Stream

router = APIRouter(tags=["mcp"])

MAX_BODY = 1024 * 1024
_SESSION = "mcp-session-id"
_PASSED_ON = ("accept", "content-type", "last-event-id", "mcp-")
_INVALID_REQUEST = -32600
_SHORTEST_NAME = 16
_NAME_ADVICE = f"Whoever knows a browser's name has it: use {_SHORTEST_NAME} or more random characters, or a UUID."

# By session id, or by name and narrowing.
type Browsers = dict[str | tuple[str, str], asyncio.Task[LiveRun]]


@router.api_route("/mcp", methods=["GET", "DELETE"], include_in_schema=False)
@router.post("/mcp", response_class=Response)
async def mcp(
    request: Request,
    service: ClientService,
    policy: str | None = None,
    allow: Annotated[list[str] | None, Query(description="Allow only these of the policy's sites.")] = None,
    approvals: Annotated[str | None, Query(description="`deny` refuses at once what would wait.")] = None,
    browser: Annotated[str | None, Query(max_length=100, description=_NAME_ADVICE)] = None,
) -> Response:
    """The Model Context Protocol, with the tools of `runner mcp`."""
    try:
        wanted = RunRequest.model_validate({"policy": policy, "allow": allow or [], "approvals": approvals})
    except ValidationError as error:
        raise invalid(error.errors()) from None
    if browser is not None and len(browser) < _SHORTEST_NAME:
        return _protocol_error(400, _NAME_ADVICE)
    browsers: Browsers = request.app.state.mcp_browsers
    key = (browser, wanted.model_dump_json()) if browser else request.headers.get(_SESSION)

    if key in browsers:
        run = await asyncio.shield(browsers[key])
    elif _SESSION in request.headers:
        return _protocol_error(404, "This MCP session has ended, or is on another replica. Initialize a new one.")
    elif request.method == "POST" and (key or _is_initialize(await request.body())):
        starting = asyncio.create_task(_start(service, wanted))
        if key:
            _remember(browsers, key, starting)
        run = await (asyncio.shield(starting) if key else while_connected(request.receive, _result(starting)))
    else:
        return _protocol_error(400, "Begin with `initialize`, or name your browser in the URL: /mcp?browser=UUID.")

    if request.method == "DELETE" and _SESSION not in request.headers:
        await _leave(run)
        return Response(status_code=204)
    try:
        response = await _pass_on(run, request)
    except BaseException:
        if key is None:  # Nobody has learnt its session, so it would hold its place for nothing.
            await _leave(run)
        raise
    if key is None and _SESSION in response.headers and response.status_code < 300:
        _remember(browsers, response.headers[_SESSION], starting)
    elif key is None or (request.method == "DELETE" and not browser and response.status_code < 300):
        response.on_close.push_async_callback(_leave, run)
    return response


async def _start(service: Service, wanted: RunRequest) -> LiveRun:
    service.config.offer(wanted.policy)
    with service.admit() as place:
        return await service.start(RunCommand(request=wanted, is_mcp=True), place)


async def _result(starting: asyncio.Task[LiveRun]) -> LiveRun:
    return await starting


def _remember(browsers: Browsers, key: str | tuple[str, str], starting: asyncio.Task[LiveRun]) -> None:
    def started(_: object) -> None:
        if starting.cancelled() or starting.exception():
            del browsers[key]
        else:
            starting.result().worker.gone.add_done_callback(lambda _: browsers.pop(key))

    browsers[key] = starting
    starting.add_done_callback(started)


async def _pass_on(run: LiveRun, request: Request) -> EventResponse:
    """A large body is read only once there is a browser for it, and only so many at once."""
    headers = [(name, value) for name, value in request.headers.items() if name.startswith(_PASSED_ON)]
    async with AsyncExitStack() as stack:
        with run.mcp_bodies.take():
            request.scope[BODY_LIMIT] = MAX_BODY
            body = (await request.body()).decode("latin-1")
            asking = run.open("mcp", method=request.method, headers=headers, body=body)
            head, stream = await while_connected(request.receive, stack.enter_async_context(asking))
        response = EventResponse(_content(stream), head["status"], head["headers"])
        response.on_close = stack.pop_all()
        return response


async def _content(stream: Stream) -> AsyncIterator[bytes]:
    with suppress(ConnectionError):
        while data := await stream.read():
            yield data


async def _leave(run: LiveRun) -> None:
    (await run.worker.open("leave")).close()


def _is_initialize(body: bytes) -> bool:
    with suppress(ValueError, RecursionError, AttributeError):
        return bool(json.loads(body).get("method") == "initialize")
    return False


def _protocol_error(status: int, message: str) -> Response:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": _INVALID_REQUEST, "message": message}}, status)
