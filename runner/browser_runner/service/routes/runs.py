"""Starting a run, following it, and ending it."""

import asyncio
import hmac
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response, WebSocket
from starlette.requests import HTTPConnection

from browser_runner.client.connection import EVENTS
from browser_runner.errors import InputError
from browser_runner.run.cdp import relay
from browser_runner.run.spec import respell_flags
from browser_runner.service.auth import ClientService, EitherService, client_of, role_of, service_of
from browser_runner.service.core import Service
from browser_runner.service.live import WORKER_DIED, LiveRun
from browser_runner.service.models import RunRequest, RunState, StartedRun
from browser_runner.service.streaming import EventResponse, while_connected
from browser_runner.service.uploads import read_command
from browser_runner.service.wire import PIECE, RESULT_RECORD, in_pieces, to_json
from browser_runner.store import records, runs
from browser_runner.web.guard import OWN_ORIGIN
from browser_runner.web.messages import WebSocketChannel
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import Role

router = APIRouter(prefix="/v1", tags=["runs"])

_TIME_TO_END = 15.0
_REQUEST = {"$ref": "#/components/schemas/RunRequest"}
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "required": ["run"], "properties": {"run": _REQUEST, "in": _FILES, "module": _FILES}}
_BODY = {"content": {"application/json": {"schema": _REQUEST}, "multipart/form-data": {"schema": _FORM}}}
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "One JSON object a line. `type` is started, stdout, stderr, audit, waiting, gap, ping or end.",
        "content": {EVENTS: {}},
    }
}


async def _visible_run(
    run_id: Annotated[str, Path(pattern="^[0-9a-f]{12}$")],
    service: EitherService,
    request: Request,
    key: Annotated[str, Query(description="From the answer that started the run. The approver needs none.")] = "",
) -> str:
    """A client sees only the runs whose key it has. An approver sees all in the store."""
    if role_of(request) is Role.CLIENT and not _is_same(key, service.key_of(run_id)):
        raise Refusal(404, f"There is no run {run_id} with this key. Add ?key=KEY, from the answer that started it.")
    if run_id not in service.runs:
        try:
            await asyncio.to_thread(runs.find, service.store, run_id)
        except InputError:
            raise Refusal(404, f"There is no run {run_id}.") from None
    return run_id


def _is_same(given: str, key: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), key.encode())


RunId = Annotated[str, Depends(_visible_run)]


@router.post(
    "/runs", status_code=201, response_model=StartedRun, responses=_STREAM, openapi_extra={"requestBody": _BODY}
)
async def start_run(request: Request, service: ClientService) -> Response:
    """Start a run, once it is this request's turn.

    With `Accept: application/x-ndjson` the answer is the run's events, and the run is stopped if the client goes
    away. Otherwise the answer comes as the run starts, and the run goes on by itself.
    """
    is_followed = EVENTS in request.headers.get("accept", "")
    with service.admit() as place, _errors_in_api_terms():
        command = await read_command(request, service.disk, place)
        command = command.model_copy(update={"client": client_of(request), "is_followed": is_followed})
        run = await while_connected(request.receive, service.start(command, place))

    async def let_go() -> None:
        run.feed.disown()
        if not run.ended.is_set():
            await run.stop("the run was stopped, because its client went away.")

    key = service.key_of(run.id)
    if is_followed:
        response: Response = (events := EventResponse(run.feed.read(is_owner=True)))
        events.on_close.push_async_callback(let_go)
    else:
        response = _json(service, StartedRun(run_id=run.id, key=key, live=True, cdp_url=_cdp_url(request, run)), 201)
    response.headers["location"] = f"/v1/runs/{run.id}?key={key}"
    return response


@router.get("/runs/{run_id}", response_model=RunState)
async def get_run(
    run_id: RunId,
    service: EitherService,
    request: Request,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the run's end.")] = 0,
) -> Response:
    """A run's state, and its result once it has ended."""
    if wait:
        await while_connected(request.receive, _wait_for_end(service, run_id, wait))
    state = await asyncio.to_thread(_read_state, service, run_id)
    if state.live and (run := service.runs.get(run_id)) and role_of(request) is Role.CLIENT:
        state.cdp_url = _cdp_url(request, run)
    return _json(service, state)


@router.get("/runs/{run_id}/events", response_class=Response, responses=_STREAM)
async def follow_run(
    run_id: RunId,
    service: EitherService,
    after: Annotated[int, Query(ge=-1, le=2**53, description="The `n` of the last event that was read.")] = -1,
) -> Response:
    """A run's output and audit events, so far and as they come."""
    return EventResponse(_here(service, run_id).feed.read(after + 1))


@router.post("/runs/{run_id}/stop", response_model=RunState)
async def stop_run(run_id: RunId, service: EitherService, request: Request) -> Response:
    """Stop a run, wherever it is. Nothing more is sent to any site."""
    if run := service.runs.get(run_id):
        await run.stop()
    else:
        await asyncio.to_thread(runs.request_stop, service.store, run_id)
    return await get_run(run_id, service, request, _TIME_TO_END)


@router.post("/runs/{run_id}/finish", response_model=RunState)
async def finish_run(
    run_id: RunId,
    service: EitherService,
    request: Request,
    failed: Annotated[bool, Query(description="End it as `failed`.")] = False,
) -> Response:
    """End normally a run that has no job, so that its downloads are kept."""
    if not (run := _here(service, run_id)).ended.is_set():
        await run.call("finish", failed=failed)
    return await get_run(run_id, service, request, _TIME_TO_END)


@router.get("/policies")
async def list_policies(service: EitherService) -> list[str]:
    """The names that a run may ask for."""
    return service.policies.names()


@router.websocket("/runs/{run_id}/cdp/{key}")
async def cdp(websocket: WebSocket, run_id: str, key: str) -> None:
    """The key in the URL stands in for the token, since many CDP clients cannot send a header."""
    run = service_of(websocket).runs.get(run_id)
    if not (run and _is_same(key, run.cdp_key)):
        raise Refusal(404, "There is no such run here, or this is not its `cdp_url`.")
    async with run.cdp() as browser:
        await websocket.accept()
        await relay(client := WebSocketChannel(websocket), browser)
    await client.aclose()


@contextmanager
def _errors_in_api_terms() -> Iterator[None]:
    """Name an option by its field, where a client has one. The flags of the others are the operator's."""
    try:
        yield
    except InputError as error:
        with_flags = str(error).encode(errors="backslashreplace").decode()
        message = respell_flags(with_flags, lambda name: name if name in RunRequest.model_fields else None)
        raise Refusal(400, message, cli_error=with_flags) from None


def _here(service: Service, run_id: str) -> LiveRun:
    if run_id not in service.runs:
        raise Refusal(410, f"Run {run_id} ended a while ago, or is on another replica. Its state can still be read.")
    return service.runs[run_id]


def _cdp_url(connection: HTTPConnection, run: LiveRun) -> str:
    return f"ws{str(connection.scope[OWN_ORIGIN]).removeprefix('http')}/v1/runs/{run.id}/cdp/{run.cdp_key}"


async def _wait_for_end(service: Service, run_id: str, seconds: float) -> None:
    if run := service.runs.get(run_id):
        with suppress(TimeoutError):
            await asyncio.wait_for(run.ended.wait(), seconds)
        return
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and (await asyncio.to_thread(_read_state, service, run_id)).live:
        await asyncio.sleep(runs.POLL_INTERVAL)


def _read_state(service: Service, run_id: str) -> RunState:
    store = service.store
    entry = runs.find(store, run_id)
    if result := next(filter(None, (stored for _, stored in records.read(store, run_id, RESULT_RECORD))), None):
        return RunState(live=False, **result)
    if entry.live:
        return RunState(run_id=run_id, live=True)
    ending = WORKER_DIED if entry.outcome in (None, WORKER_DIED["outcome"]) else {"outcome": entry.outcome}
    return RunState.model_validate({"run_id": run_id, "live": False, **ending})


def _json(service: Service, state: RunState, status: int = 200) -> Response:
    if len(body := to_json(dict(state))) <= PIECE:
        return Response(body, status, media_type="application/json")
    response = EventResponse(in_pieces(body), status, {"content-type": "application/json"})
    response.on_close.enter_context(service.large_answers.take())
    return response
