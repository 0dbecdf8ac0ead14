"""Handing the page to a person, with queues in the place of Playwright MCP's pipes."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from browser_runner.approvals.queue import Question
from browser_runner.cli.mcp_console import McpConsole
from browser_runner.mcp.forms import forms_for
from browser_runner.mcp.playwright_client import PlaywrightMcp
from browser_runner.mcp.questions import LINK_FIELD, Questions
from browser_runner.mcp.takeover import take_over
from browser_runner.run.spec import RunSpec
from browser_runner.run.view.view import View
from tests.support.stores import sqlite_store  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.threat("takeover-link")
async def test_a_person_gets_the_page_only_when_a_cancelled_call_has_ended():
    replies, offered = asyncio.Queue(), asyncio.Event()
    process = SimpleNamespace(
        stdin=SimpleNamespace(write=len),
        stdout=SimpleNamespace(read=replies.get),
        stderr=SimpleNamespace(read=asyncio.Queue().get),
    )

    @asynccontextmanager
    async def offer_view(run):
        offered.set()
        yield await asyncio.Future()

    with closing(PlaywrightMcp(process, print)) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.call("browser_fill_form", {}), 0.01)
        asking = asyncio.create_task(take_over(None, client, offer_view, "A CAPTCHA"))
        await asyncio.sleep(0.05)
        assert not offered.is_set()
        replies.put_nowait(b'{"id": 1, "result": {}}\n')
        await asyncio.wait_for(offered.wait(), 30)
        asking.cancel()


@pytest.mark.threat("takeover-link")
async def test_an_agent_cannot_put_a_console_link_in_the_clients_log(sqlite_store, capsys, monkeypatch):  # noqa: F811
    monkeypatch.setattr("browser_runner.console.local.has_screen", lambda: False)
    run = SimpleNamespace(id="0" * 12, store=sqlite_store, plan=SimpleNamespace(spec=RunSpec()), view=View())
    async with aclosing(McpConsole(watch=True)) as console:
        console.note_start(run)
        async with console.offer_view(run) as link:
            pass
    logged = capsys.readouterr().err
    assert link.partition("#")[0] in logged and "#" not in logged


@pytest.mark.threat("takeover-link")
async def test_the_client_is_shown_the_question_without_its_link_or_id():
    fields = (("the agent says", "A CAPTCHA"), (LINK_FIELD, "http://127.0.0.1:1/console/#ticket"))
    questions = Questions()
    waiting = Question("question-id", "run-id", "agent", None, None, "takeover", "", "", "why", fields, 0, 1)
    asking = asyncio.create_task(questions.client(waiting))
    await asyncio.sleep(0)
    [shown] = forms_for(questions.open)
    asking.cancel()
    assert "A CAPTCHA" in shown.message
    assert "ticket" not in shown.message and "question-id" not in shown.message
