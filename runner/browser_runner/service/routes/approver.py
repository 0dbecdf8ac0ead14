"""What only the approver's token may do: answer questions, list runs, and manage sessions.

All of it goes through the store, so it reaches the runs of every replica, and those of `runner run`.
"""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from browser_runner.approvals import queue
from browser_runner.errors import InputError, reading
from browser_runner.service.auth import ApproverService
from browser_runner.sessions.importers.read import MAX_BYTES, read_login
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.options import SessionOptions, parse_signed_out, parse_start_url, parse_token_endpoint
from browser_runner.sessions.report import warnings_about
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import check_name
from browser_runner.settings import parse_duration
from browser_runner.store import runs
from browser_runner.web.guard import BODY_LIMIT
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import approver_name
from browser_runner_proxy.policy.sites import Site

router = APIRouter(prefix="/v1")

type Json = dict[str, Any]
By = Annotated[str | None, Query(max_length=100, description="The person's name, for the audit log.")]
_LOGIN_FILE = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string"}}}}


@router.get("/approvals", tags=["approvals"])
def list_questions(service: ApproverService) -> list[Json]:
    """The questions that wait, oldest first. Their text comes from pages and jobs."""
    return [question.as_json() for question in queue.waiting(service.store)]


@router.post("/approvals/{question_id}/{answer}", tags=["approvals"])
def answer_question(
    question_id: str,
    answer: Literal["approve", "deny"],
    service: ApproverService,
    like: Annotated[Literal["run", "always"] | None, Query(description="Answer for the request's shape too.")] = None,
    tier: Annotated[Literal["read", "write"], Query(alias="as", description="The taught rule's tier.")] = "write",
    most: Annotated[int | None, Query(alias="max", ge=1, description="The taught rule's limit in a run.")] = None,
    by: By = None,
) -> Json:
    """Answer a question. Without `like`, a yes covers that one request, once."""
    reply = queue.Reply(answer == "approve", approver_name(by), like, tier, most, from_operator=True)
    try:
        return queue.answer(service.store, question_id, reply).as_json()
    except InputError as error:
        raise Refusal(409, str(error)) from None


@router.get("/runs", tags=["runs"])
def list_runs(
    service: ApproverService,
    recent: Annotated[
        int | None, Query(ge=1, le=1000, description="List this many of the latest, live or not.")
    ] = None,
) -> list[Json]:
    """The live runs."""
    return [run.as_json() for run in (runs.recent(service.store, recent) if recent else runs.live(service.store))]


@router.get("/sessions", tags=["sessions"])
def list_sessions(service: ApproverService) -> list[Json]:
    """The stored sessions. No route gives out a value."""
    return [info.as_json() for info in Vault(service.store).list()]


@router.put("/sessions/{name}", tags=["sessions"], openapi_extra={"requestBody": _LOGIN_FILE})
async def import_session(
    name: str,
    request: Request,
    service: ApproverService,
    site: Annotated[list[str], Query(description="Keep this site's login; repeatable.")],
    ttl: str = "7d",
    shared: bool = False,
    exclusive: bool = False,
    account: Annotated[str | None, Query(max_length=200)] = None,
    readable: Annotated[list[str] | None, Query()] = None,
    shield: Annotated[list[str] | None, Query()] = None,
    signed_out: Annotated[list[str] | None, Query()] = None,
    start_url: str | None = None,
    token_endpoint: str | None = None,
    by: By = None,
) -> Json:
    """Store a login, as `runner session import` does. The body is a file of any format that it reads."""
    check_name(name)
    sites = _parse_sites(site)
    try:
        options = SessionOptions(
            ttl=parse_duration(ttl),
            shared=shared,
            exclusive=exclusive,
            account=account,
            readable=tuple(readable or ()),
            shield=tuple(shield or ()),
            signed_out=tuple(map(parse_signed_out, filter(None, signed_out or ()))),
            start_url=parse_start_url(start_url) if start_url else None,
            token_endpoint=parse_token_endpoint(token_endpoint) if token_endpoint else None,
        )
    except ValueError as error:
        raise InputError(str(error)) from None
    options.check_against(sites)
    request.scope[BODY_LIMIT] = MAX_BYTES
    login, report = await asyncio.to_thread(read_login, await request.body(), sites)
    sessions = Sessions(service.store, approver_name(by))
    info, login = await asyncio.to_thread(sessions.keep, name, login, options, "import")
    return info.as_json() | {"report": report.text(login), "warnings": [*report.warnings, *warnings_about(login)]}


@router.delete("/sessions/{name}", tags=["sessions"], status_code=204)
def revoke_session(
    name: str,
    service: ApproverService,
    site: Annotated[list[str] | None, Query(description="Revoke only this site; repeatable.")] = None,
    by: By = None,
) -> None:
    """Revoke a session. Its runs end within a second."""
    Sessions(service.store, approver_name(by)).revoke(check_name(name), _parse_sites(site or []))


def _parse_sites(texts: list[str]) -> list[Site]:
    with reading("site"):
        return list(map(Site.parse, texts))
