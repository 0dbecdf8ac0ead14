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

from browser_runner.errors import InputError
from browser_runner.service.auth import ClientService, client_of
from browser_runner.service.commands import RunCommand
from browser_runner.service.core import Service
from browser_runner.service.live import LiveRun
from browser_runner.service.models import BrowserOptions, RunRequest
from browser_runner.service.streaming import EventResponse, while_connected
from browser_runner.web.guard import BODY_LIMIT
from browser_runner.web.refusals import invalid
from browser_runner_guest.protocol.pipe import Stream

router = APIRouter(tags=["mcp"])

MAX_BODY = 1024 * 1024
_SESSION = "mcp-session-id"
_PASSED_ON = ("accept", "content-type", "last-event-id", "mcp-")
_INVALID_REQUEST = -32600
_OF_A_JOB = {"source", "name", "args", "each", "parallel", "command", "env", "files", "trace"}
POLICY_CHANGED = (
    "The operator has changed the policy, so the browser was closed and this call was not made. "
    "Navigate again: the next call opens a new browser, under the new policy."
)
_SHORTEST_NAME = 16
_NAME_ADVICE = f"Whoever knows a browser's name has it: use {_SHORTEST_NAME} or more random characters, or a UUID."

# By session id, or by name and narrowing.
type Browsers = dict[str | tuple[str, str], asyncio.Task[LiveRun]]


@router.api_route("/mcp", methods=["GET", "DELETE"], include_in_schema=False)
@router.post("/mcp", response_class=Response)
async def mcp(
    request: Request,
    service: ClientService,
    browser: Annotated[str | None, Query(max_length=100, description=_NAME_ADVICE)] = None,
) -> Response:
    """The Model Context Protocol, with the tools of `runner mcp`.

    The query may narrow the policy, by the fields of a run that are not about a job, such as `policy` and `allow`.
    """
    wanted = _narrowing(request)
    if browser is not None and len(browser) < _SHORTEST_NAME:
        return _protocol_error(400, _NAME_ADVICE)
    browsers: Browsers = request.app.state.mcp_browsers
    key = (browser, wanted.model_dump_json()) if browser else request.headers.get(_SESSION)

    if key in browsers:
        run = await asyncio.shield(browsers[key])
        if _has_old_policy(service, run) and (call_id := await _call_id(request)) is not None:
            await close_if_outdated(service, run)
            result = {"content": [{"type": "text", "text": POLICY_CHANGED}], "isError": True, "resultType": "complete"}
            return JSONResponse({"jsonrpc": "2.0", "id": call_id, "result": result})
    elif _SESSION in request.headers:
        return _protocol_error(404, "This MCP session has ended, or is on another replica. Initialize a new one.")
    elif request.method == "DELETE" and browser:
        return Response(status_code=204)
    elif request.method == "POST" and (key or _message(await request.body()).get("method") == "initialize"):
        starting = asyncio.create_task(
            _start(service, RunCommand(request=wanted, browser=BrowserOptions(), client=client_of(request)))
        )
        if key:
            _remember(browsers, key, starting)
        run = await (asyncio.shield(starting) if key else while_connected(request.receive, _result(starting)))
    else:
        return _protocol_error(400, "Begin with `initialize`, or name your browser in the URL: /mcp?browser=UUID.")

    if request.method == "DELETE" and _SESSION not in request.headers:
        await leave(run)
        return Response(status_code=204)
    try:
        response = await pass_on(run, request)
    except BaseException:
        if key is None:  # Nobody has learnt its session, so it would hold its place for nothing.
            await leave(run)
        raise
    if key is None and _SESSION in response.headers and response.status_code < 300:
        _remember(browsers, response.headers[_SESSION], starting)
    elif key is None or (request.method == "DELETE" and not browser and response.status_code < 300):
        response.on_close.push_async_callback(leave, run)
    return response


def _narrowing(request: Request) -> RunRequest:
    query = request.query_params
    fields: dict[str, object] = {name: query[name] for name in query if name != "browser"}
    if of_a_job := fields.keys() & _OF_A_JOB:
        raise InputError(f"{min(of_a_job)}: an MCP client's browser has no job. Leave it out.")
    try:
        return RunRequest.model_validate(fields | {name: query.getlist(name) for name in ("allow", "session")})
    except ValidationError as error:
        raise invalid(error.errors()) from None


async def _start(service: Service, command: RunCommand) -> LiveRun:
    with service.admit() as place:
        return await service.start(command, place)


async def close_if_outdated(service: Service, run: LiveRun) -> bool:
    """Close a browser whose policy has changed. It would keep the one that it started with, maybe for hours."""
    if is_outdated := _has_old_policy(service, run):
        await leave(run)
        await asyncio.wait([run.worker.gone])
    return is_outdated


def _has_old_policy(service: Service, run: LiveRun) -> bool:
    try:
        return run.offer is not None and service.policies.offer(run.offer.name).draft != run.offer.draft
    except InputError:
        return True


async def _call_id(request: Request) -> object:
    """The id of the tool call that this request is, if it is one."""
    request.scope[BODY_LIMIT] = MAX_BODY
    message = _message(await request.body())
    return message.get("id") if message.get("method") == "tools/call" else None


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


async def pass_on(run: LiveRun, request: Request, op: str = "mcp") -> EventResponse:
    """A large body is read only once there is a browser for it, and only so many at once."""
    headers = [(name, value) for name, value in request.headers.items() if name.startswith(_PASSED_ON)]
    async with AsyncExitStack() as stack:
        with run.mcp_bodies.take():
            request.scope[BODY_LIMIT] = MAX_BODY
            body = (await request.body()).decode("latin-1")
            asking = run.open(op, method=request.method, headers=headers, body=body)
            head, stream = await while_connected(request.receive, stack.enter_async_context(asking))
        response = EventResponse(_content(stream), head["status"], head["headers"])
        response.on_close = stack.pop_all()
        return response


async def _content(stream: Stream) -> AsyncIterator[bytes]:
    with suppress(ConnectionError):
        while data := await stream.read():
            yield data


async def leave(run: LiveRun) -> None:
    (await run.worker.open("leave")).close()


def _message(body: bytes) -> dict[str, object]:
    with suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(body))
    return {}


def _protocol_error(status: int, message: str) -> Response:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": _INVALID_REQUEST, "message": message}}, status)
