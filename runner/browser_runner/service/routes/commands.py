"""Commands such as `runner ps`, run here for a client or an approver. client/commands.py says which."""

import asyncio
import codecs
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import AsyncExitStack, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Base64Bytes, Field, ValidationError

from browser_runner.check.setup import ClientAccount
from browser_runner.client.commands import MAX_INPUT, SERVED, Params
from browser_runner.client.server import LOCAL, VARIABLE
from browser_runner.errors import RunnerError
from browser_runner.run.own_files import key_files
from browser_runner.run.spec import OPTIONS, RunSpec
from browser_runner.service.auth import EitherService, client_of, require, role_of
from browser_runner.service.core import Service
from browser_runner.service.feed import Feed
from browser_runner.service.policies import OfferedPolicy
from browser_runner.service.streaming import EventResponse, while_connected
from browser_runner.web.guard import BODY_LIMIT
from browser_runner.web.messages import Strict
from browser_runner.web.refusals import ON_THE_SERVER, Refusal, invalid
from browser_runner.web.tokens import Role, approver_name

# Parameters go by click's names for them, which are no public API.
router = APIRouter(prefix="/v1", include_in_schema=False)

_MAX_PARAMS = 1024 * 1024
_TIME_TO_STOP = 15.0
# The digest of no key: a client that sends none owns no run.
_NOBODY = "00"


class CommandRequest(Strict):
    command: str
    params: Params = Field(default={})
    input: Base64Bytes = b""
    by: Annotated[str | None, Field(max_length=100, pattern=r"^[^\x00]*$")] = None
    columns: Annotated[int, Field(ge=0, le=100_000)] = 1000
    account: ClientAccount | None = None


@router.get("/role")
async def get_role(request: Request) -> Role:
    return role_of(request)


@router.post("/commands")
async def run_command(request: Request, service: EitherService) -> Response:
    """The answer is the command's output as events, and then its exit code. It is stopped if the sender goes away."""
    admission = service.command_admission[role_of(request)]
    async with AsyncExitStack() as stack:
        stack.enter_context(admission.slots.take())
        wanted = await _read(request)
        instructions = await asyncio.to_thread(_instructions, service, request, wanted)
        await while_connected(request.receive, admission.wait_for_turn())
        stack.callback(admission.end_turn)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "browser_runner.cli.served"),
            env=_environment(wanted),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,  # It must not ask at the service's terminal.
        )
        stack.push_async_callback(_end, process)
        feed = Feed(has_owner=True)
        service.spawn(_talk(process, instructions + wanted.input, feed))
        stack.callback(feed.disown)
        response = EventResponse(feed.read(is_owner=True))
        response.on_close = stack.pop_all()
        return response


async def _read(request: Request) -> CommandRequest:
    request.scope[BODY_LIMIT] = MAX_INPUT * 4 // 3 + _MAX_PARAMS
    try:
        wanted = CommandRequest.model_validate_json(await request.body())
    except ValidationError as error:
        raise invalid(error.errors()) from None
    if wanted.command not in SERVED:
        raise Refusal(403, "The service does not run that command. Its operator can, on its machine.")
    if SERVED[wanted.command].role is Role.APPROVER:
        require(Role.APPROVER, request)
    if len(json.dumps(wanted.params)) > _MAX_PARAMS:
        raise Refusal(413, f"A command's options may have {_MAX_PARAMS >> 20} MiB in all.")
    return wanted


def _instructions(service: Service, request: Request, wanted: CommandRequest) -> bytes:
    """The line that cli/served.py reads."""
    params, offer = dict(wanted.params), None
    if SERVED[wanted.command].takes_policy:
        name, given = str(params.pop("policy")) if "policy" in params else None, params.pop("session", [])
        session = given if isinstance(given, list) else [str(given)]
        # A bare `runner check` is about the set-up, which can be checked with no policy.
        if name or session or wanted.command != "check" or len(service.policies.names()) == 1:
            offer = service.policies.offer(name, session)
    is_client = role_of(request) is Role.CLIENT
    instructions = {
        "command": wanted.command,
        "params": params,
        "policy_params": _as_params(offer.spec if offer else RunSpec()) if SERVED[wanted.command].takes_policy else {},
        "client": (client_of(request) or _NOBODY) if is_client else None,
        "places": _places(service, offer) if is_client else {},
        "account": wanted.model_dump()["account"],
    }
    return f"{json.dumps(instructions)}\n".encode()


def _as_params(spec: RunSpec) -> Params:
    def as_text(value: Any) -> Any:
        return value if value is True else list(map(str, value)) if isinstance(value, tuple) else str(value)

    # The command's process has no terminal, but a service can ask a person.
    return {"approvals": "queue"} | {name: as_text(value) for name in OPTIONS if (value := getattr(spec, name))}


def _places(service: Service, offer: OfferedPolicy | None) -> dict[str, str]:
    """What a client is shown in place of each path and address of the server."""
    settings = service.config.settings
    hidden = [service.store.location, settings.home, *key_files(settings), os.environ.get("DOCKER_HOST")]
    places = {str(place): ON_THE_SERVER for place in hidden if place}
    return places | ({str(offer.spec.policy): f"policy {offer.name}"} if offer and offer.spec.policy else {})


def _environment(wanted: CommandRequest) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name != "RUNNER_LOG"}
    environment |= {VARIABLE: LOCAL, "COLUMNS": str(wanted.columns)}
    if SERVED[wanted.command].role is Role.APPROVER:
        environment["LOGNAME"] = approver_name(wanted.by)  # Commands name their user by it in the audit log.
    return environment


async def _talk(process: Process, stdin: bytes, feed: Feed) -> None:
    async def write() -> None:
        assert process.stdin
        with suppress(ConnectionError):
            process.stdin.write(stdin)
            await process.stdin.drain()
        process.stdin.close()

    async def read(name: str) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        while data := await getattr(process, name).read(65536):
            await feed.add({"type": name, "text": decoder.decode(data)})

    await asyncio.gather(write(), read("stdout"), read("stderr"))
    exit_code = await process.wait()
    await feed.add({"type": "end", "exit_code": exit_code if exit_code >= 0 else RunnerError.exit_code})


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), _TIME_TO_STOP)
        except TimeoutError:
            process.kill()
