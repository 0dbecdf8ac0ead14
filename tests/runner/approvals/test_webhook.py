import asyncio
import threading

import pytest

from browser_runner.approvals import queue, webhook
from browser_runner.approvals.approver import QueueApprover
from browser_runner.errors import InputError
from browser_runner.settings import load_settings
from browser_runner.store import runs
from browser_runner.store.ids import new_id
from browser_runner_proxy.interfaces import ApprovalRequest
from tests.support.gate import eventually
from tests.support.site import Response
from tests.support.stores import sqlite_store  # noqa: F401

pytestmark = pytest.mark.anyio

QUESTION = ApprovalRequest(
    "site", "POST", "https://job-host.example/job-path?q=job-query", "job-why", (("job-name", "job-value"),)
)


@pytest.fixture
def ask(sqlite_store):  # noqa: F811
    """ask(url) gives a function that opens a question, in a run that has this webhook."""

    def ask(url):
        clients = [webhook.Webhook(url, "https://runner.example.com/console/")]
        approver = QueueApprover(sqlite_store, run_id, "<!channel>", "job-task", "job-account", 300, clients)
        return lambda: asyncio.create_task(approver.ask(QUESTION))

    async def approve_all(*asked):
        for question in queue.waiting(sqlite_store):
            queue.answer(sqlite_store, question.id, queue.Reply(True, "admin"))
        assert {answer.outcome for answer in await asyncio.gather(*asked)} == {"approved"}

    with runs.register(sqlite_store, run_id := new_id(), "agent", None):
        ask.approve_all, ask.store = approve_all, sqlite_store
        yield ask


@pytest.mark.threat("webhook-leak")
async def test_the_message_has_nothing_of_the_job_and_nothing_that_approves(ask, site, monkeypatch):
    monkeypatch.setattr(webhook, "MIN_INTERVAL", 0.3)
    chat = site()
    open_question = ask(chat.direct_url("/hook"))
    asked = [open_question() for _ in range(4)]
    await eventually(lambda: len(chat.requests) == 2)
    await asyncio.sleep(0.4)

    first, _ = chat.requests
    assert first.json["text"].startswith("&lt;!channel&gt; (run ")
    assert first.json["text"].endswith("See it in the console: https://runner.example.com/console/")
    assert b"job-" not in first.body
    assert not any(question.id.encode() in first.body for question in queue.waiting(ask.store))
    await ask.approve_all(*asked)


async def test_a_webhook_that_fails_or_hangs_blocks_no_question(ask, site, monkeypatch, capsys):
    monkeypatch.setattr(webhook, "_PAUSES", (0, 0))
    monkeypatch.setattr(webhook, "_TIMEOUT", 600)
    chat, elsewhere, released = site(), site(), threading.Event()
    chat.route("/hangs", lambda request: released.wait(90) and "ok")
    chat.route("/fails/the-secret", "", status=503)
    chat.route("/moved", Response("", 307, {"location": elsewhere.direct_url("/")}))

    asked = [ask(chat.direct_url(path))() for path in ("/hangs", "/fails/the-secret", "/moved")]
    await eventually(lambda: len(chat.requests) == 4)
    await ask.approve_all(*asked)
    released.set()

    said = []
    await eventually(lambda: said.append(capsys.readouterr().err) or "".join(said).count("was not told") == 2)
    assert "status 503" in "".join(said) and "the-secret" not in "".join(said)
    assert elsewhere.connections == 0


def test_a_webhook_that_is_no_url_is_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("RUNNER_WEBHOOK", "hooks.example.com/the-secret")
    with pytest.raises(InputError, match="RUNNER_WEBHOOK: give a whole URL") as refusal:
        load_settings()
    assert "the-secret" not in str(refusal.value)
