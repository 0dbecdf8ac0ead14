"""The routes that the console's page calls. They are no public API: programs use /v1."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Path, Query, WebSocket
from pydantic import Field
from starlette.requests import HTTPConnection

from browser_runner.approvals import queue
from browser_runner.approvals.display import short_view
from browser_runner.audit.chain import END
from browser_runner.audit.overview import overview
from browser_runner.audit.reading import read_events
from browser_runner.audit.views import VIEWS, View, with_recorded
from browser_runner.console import page
from browser_runner.console.backend import ConsoleBackend
from browser_runner.console.passes import LONG_LIFETIME, SHORT_LIFETIME, PassHolder
from browser_runner.console.sign_in_form import SignInForm, suggest
from browser_runner.errors import RunnerError
from browser_runner.run.view.pictures import events_with_pictures, find_picture
from browser_runner.sessions.manage import Sessions
from browser_runner.sessions.vault import Vault
from browser_runner.store import runs
from browser_runner.web.messages import Strict, WebSocketChannel
from browser_runner.web.refusals import Refusal
from browser_runner.web.tokens import approver_name

router = APIRouter(prefix="/console/api", include_in_schema=False)

type Json = dict[str, Any]

VIEW_PROTOCOL = "runner.view.1"
_RECENT_RUNS = 50
_TIMELINE_PAGE = 200
_MOST_SCANNED = 10_000
_MOST_COUNTED = 100_000


async def _backend(connection: HTTPConnection) -> ConsoleBackend:
    backend: ConsoleBackend = connection.app.state.backend
    return backend


Backend = Annotated[ConsoleBackend, Depends(_backend)]


async def _holder(connection: HTTPConnection, backend: Backend) -> PassHolder:
    """A page can set no header on a WebSocket but its list of protocols, so there the pass is the last of those."""
    offered = connection.scope.get("subprotocols") or [connection.headers.get("authorization", "")]
    if (holder := backend.passes.holder(offered[-1].removeprefix("Bearer "))) is None:
        raise Refusal(401, "Unlock the console with the approver token.")
    return replace(holder, name=approver_name(holder.name))


AnyPass = Annotated[PassHolder, Depends(_holder)]


async def _approver(holder: AnyPass) -> PassHolder:
    if holder.only_run:
        raise Refusal(403, "This link shows only one run. For more, unlock the console with the approver token.")
    return holder


async def _visible_run(run_id: Annotated[str, Path(pattern="^[0-9a-f]{12}$")], holder: AnyPass) -> str:
    if run_id != holder.only_run:
        await _approver(holder)
    return run_id


ApproverPass = Annotated[PassHolder, Depends(_approver)]
RunId = Annotated[str, Depends(_visible_run)]


class Unlock(Strict):
    token: str = ""
    ticket: str = ""
    name: Annotated[str, Field(max_length=100)] = ""
    remember: bool = False


@router.get("/unlock")
async def read_unlock_terms(backend: Backend) -> Json:
    return {"tab_only": backend.passes.tab_only}


@router.post("/unlock")
async def unlock(given: Unlock, backend: Backend) -> Json:
    """`keep` says where the page may keep the pass: on the "device", for the "tab", or in "memory" alone."""

    def kept_for(remember: bool) -> str:
        return "memory" if backend.passes.tab_only else "device" if remember else "tab"

    if given.ticket:
        if (invitation := backend.passes.spend_ticket(given.ticket)) is None:
            raise Refusal(401, "That link has been used, or has expired. The approver token unlocks the console too.")
        only_run = invitation.run_id if invitation.only_this_run else ""
        issued = backend.passes.issue(queue.local_user(), SHORT_LIFETIME, only_run)
        return {"pass": issued, "keep": kept_for(not only_run), "run_id": invitation.run_id}
    if not backend.passes.is_token(given.token):
        raise Refusal(401, "That is not the approver token.")
    keep = kept_for(given.remember)
    return {
        "pass": backend.passes.issue(given.name.strip(), LONG_LIFETIME if keep == "device" else SHORT_LIFETIME),
        "keep": keep,
    }


@router.get("/state")
async def read_state(holder: AnyPass, backend: Backend, known: str = "") -> Json:
    """Only a question's count changes, so of the `known` ones only that is given."""
    store, viewable = backend.store, set(backend.viewable())

    def read() -> Json:
        questions = queue.waiting(store)
        waiting = {question.run_id for question in questions}
        listed = {
            run.run_id: asdict(run) | {"viewable": run.run_id in viewable, "waits": run.run_id in waiting}
            for run in (*runs.live(store), *runs.recent(store, _RECENT_RUNS))
            if holder.only_run in ("", run.run_id)
        }
        state = {"now": store.now(), "you": holder.name, "only_run": holder.only_run, "runs": list(listed.values())}
        if holder.only_run:
            return state | {"questions": [], "sessions": []}
        return state | {
            "questions": [
                {"id": each.id, "count": each.count} if each.id in known else _card(each) for each in questions
            ],
            "sessions": [asdict(info) for info in Vault(store).list()],
        }

    return await asyncio.to_thread(read)


def _card(question: queue.Question) -> Json:
    """A question, with the rules that it can teach and its two short views."""
    views = {"alone": short_view(question), "in_list": short_view(question, in_list=True)}
    offered = {key: value for key, value in question.as_json().items() if key in ("teach", "suggested")}
    return asdict(question) | offered | {key: asdict(view) for key, view in views.items()}


class RuleForm(Strict):
    like: Literal["run", "always"] | None = None
    tier: Literal["read", "write"] = "write"
    max: int | None = None


@router.post("/questions/{question_id}/{answer}", status_code=204)
def answer_question(
    question_id: str,
    answer: Literal["approve", "deny"],
    holder: ApproverPass,
    backend: Backend,
    rule: RuleForm | None = None,
) -> None:
    rule = rule or RuleForm()
    reply = queue.Reply(answer == "approve", holder.name, rule.like, rule.tier, rule.max, from_operator=True)
    queue.answer(backend.store, question_id, reply)


@router.get("/runs/{run_id}")
def read_run(run_id: RunId, backend: Backend) -> Json:
    return asdict(runs.find(backend.store, run_id))


@router.get("/runs/{run_id}/events")
def read_timeline(
    run_id: RunId,
    backend: Backend,
    after: Annotated[int, Query(ge=-1, le=2**31 - 1)] = -1,
    show: View = "notable",
) -> Json:
    """A page of a run's audit log. The work is bounded, however long the log and however rare a match.

    `after` goes into the next request. `more` says that it may find more at once, and `complete` that none will.
    """
    store, events, scanned, complete = backend.store, [], 0, False
    for event in islice(read_events(store, run_id, after), _MOST_SCANNED):
        after, scanned, complete = event["seq"], scanned + 1, event.get("action") == END and "count" in event
        if VIEWS[show](event):
            events.append(event)
        if len(events) == _TIMELINE_PAGE:
            break
    more = len(events) == _TIMELINE_PAGE or scanned == _MOST_SCANNED
    found = {"events": list(with_recorded(store, run_id, events)), "pictures": events_with_pictures(store, run_id)}
    return found | {"after": after, "complete": complete, "more": more}


@router.get("/runs/{run_id}/overview")
def read_overview(run_id: RunId, backend: Backend) -> Json:
    """`is_cut` says that the log has more events than were counted."""
    events = read_events(backend.store, run_id)
    groups = overview(with_recorded(backend.store, run_id, islice(events, _MOST_COUNTED)))
    return {"groups": [asdict(group) for group in groups], "is_cut": next(events, None) is not None}


@router.get("/runs/{run_id}/pictures/{seq}")
def read_picture(run_id: RunId, seq: int, backend: Backend) -> Json:
    if (jpeg := find_picture(backend.store, run_id, seq)) is None:
        raise Refusal(404, "That event has no picture.")
    return {"jpeg": jpeg}


@router.post("/runs/{run_id}/stop", status_code=204)
def stop_run(run_id: RunId, backend: Backend) -> None:
    runs.request_stop(backend.store, run_id)


@router.websocket("/runs/{run_id}/view")
async def view_run(websocket: WebSocket, run_id: RunId, holder: AnyPass, backend: Backend) -> None:
    if run_id not in backend.viewable():
        raise Refusal(404, "This run has no live view here.")
    await websocket.accept(VIEW_PROTOCOL)
    channel = WebSocketChannel(websocket)
    with suppress(RunnerError, TimeoutError):
        await asyncio.wait_for(backend.attend(run_id, channel, holder.name), holder.expires_at - time.time())
    await channel.aclose()


@router.get("/sign-in")
def suggest_sign_in(session: str, _: ApproverPass, backend: Backend) -> SignInForm:
    return suggest(backend.store, session)


@router.post("/sign-in")
async def start_sign_in(form: SignInForm, _: ApproverPass, backend: Backend) -> Json:
    return {"run_id": await backend.start_sign_in(form.request())}


@router.delete("/sessions/{name}", status_code=204)
def revoke_session(name: str, holder: ApproverPass, backend: Backend) -> None:
    Sessions(backend.store, holder.name).revoke(name)


def add_console(app: FastAPI, backend: ConsoleBackend) -> None:
    app.state.backend = backend
    app.include_router(page.router)
    app.include_router(router)
