"""Answers that teach, through a real gate and the real queue."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI

from browser_runner.api.asking import Callback
from browser_runner.approvals import queue
from browser_runner.approvals.approver import QueueApprover, Whose
from browser_runner.approvals.display import short_view
from browser_runner.approvals.queue import Reply
from browser_runner.errors import InputError
from browser_runner.service.auth import as_approver
from browser_runner.service.routes import approver as approver_routes
from browser_runner.sessions.vault import Vault
from browser_runner.store import runs, taught_rules
from browser_runner_proxy.gate import questions
from browser_runner_proxy.gate.flow import Stage
from browser_runner_proxy.interfaces import ApprovalRequest, RuleChoices
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login
from tests.support.gate import eventually, live_gate

pytestmark = pytest.mark.anyio

YES, NO = Reply(True, "ann"), Reply(False, "ann")
AS_READ, AS_WRITE = replace(YES, like="run", tier="read"), replace(YES, like="run")


class Page:
    """Sends requests through a gate whose questions go to the queue."""

    def __init__(self, store, site, gate, client):
        self.store, self.site, self.gate, self._client = store, site, gate, client
        self.held = 0
        gate.gate.watchers.append(self._watch)

    def _watch(self, flow):
        self.held += flow.stage is Stage.HELD

    def post(self, path, **fields):
        return asyncio.create_task(self._status(path, fields))

    async def _status(self, path, fields):
        return (await self._client.post(self.site.url(path), json=fields)).status_code

    async def hold(self, path, **fields):
        before, sending = self.held, self.post(path, **fields)
        await eventually(lambda: self.held > before)
        return sending

    async def question(self, count=1):
        await eventually(lambda: [each.count for each in queue.waiting(self.store)] == [count])
        return queue.waiting(self.store)[0]

    async def answer(self, reply, count=1):
        return queue.answer(self.store, (await self.question(count)).id, reply)

    @property
    def seen(self):
        return [request.path for request in self.site.requests]


@pytest.fixture
async def page(sqlite_store, site, monkeypatch):
    monkeypatch.setattr(questions, "BURST_PAUSE", 0.02)
    monkeypatch.setattr(questions, "READS_PAUSE", 0.02)
    s, person = site(), QueueApprover(sqlite_store, "a1", "agent", None, None, 600)
    rules = [{"match": f"POST {s}/items/13/note", "tier": "high"}]
    with runs.register(sqlite_store, "a1", "agent", None):
        async with live_gate(s, person=person, rule=rules) as gate, gate.client() as client:
            yield Page(sqlite_store, s, gate, client)


async def test_a_taught_shape_goes_at_once_with_all_that_were_held(page):
    held = [await page.hold(f"/items/{number}/note", text="hello") for number in (1, 2, 3)]
    question = await page.answer(AS_WRITE, count=3)
    assert f'{page.site}/items/*/note"' in question.rule
    assert await asyncio.gather(*held, page.post("/items/4/note", text="again")) == [200] * 4
    decisions = [event for event in page.gate.events if event.method]
    assert {(event.reason, event.tier) for event in decisions} == {("taught", "write")}
    assert sum(bool(event.human_approval) for event in decisions) >= 3


@pytest.mark.threat("approval-reuse")
async def test_a_plain_yes_sends_only_the_request_that_was_shown(page):
    first, second = await page.hold("/items/1/note", text="a"), await page.hold("/items/2/note", text="b")
    shown = await page.answer(YES, count=2)
    sent, other = (first, second) if shown.url.endswith("/1/note") else (second, first)
    assert await sent == 200
    assert (await page.answer(NO)).url != shown.url
    assert (await other, [page.site.url(path) for path in page.seen]) == (403, [shown.url])


@pytest.mark.threat("taught-by-whom")
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/items/1/note", {"text": "a", "also": "b"}),
        ("/items/1/note", {"text": "a", "action": "edit"}),
        ("/items/1/note", {"text": {"is_admin": True}}),
        ("/items/1/note/more", {"text": "a"}),
        ("/items/all/note", {"text": "a"}),
        ("/items/13/note", {"text": "a"}),
    ],
)
async def test_a_taught_read_covers_no_other_shape_field_or_tripwire(page, path, fields):
    taught = page.post("/items/1/note", text="a")
    await page.answer(AS_READ)
    assert [await taught, await page.post("/items/2/note", text="b")] == [200, 200]
    other = page.post(path, **fields)
    await page.answer(NO)
    assert (await other, page.seen) == (403, ["/items/1/note", "/items/2/note"])


@pytest.mark.threat("taught-by-whom")
async def test_a_request_that_waits_unseen_cannot_widen_the_rule(page, monkeypatch):
    burst_end = asyncio.Event()
    monkeypatch.setattr(questions.Burst, "wait", lambda *_: burst_end.wait())
    first, early = await page.hold("/items/1/note", text="a"), await page.hold("/items/2/note", text="a", also="b")
    burst_end.set()
    shown = await page.question(count=2)
    late = page.post("/items/3/note", text="a", also="b")
    assert (await page.answer(AS_READ, count=3)).choices == shown.choices
    assert await first == 200
    assert ("also", "b") in (await page.answer(NO, count=2)).fields
    assert (await early, await late, page.seen) == (403, 403, ["/items/1/note"])


async def test_a_burst_lasts_while_the_page_sends_but_not_for_ever(monkeypatch):
    clock = SimpleNamespace(now=0)

    async def send_until(end):
        async def sleep(seconds):
            clock.now += min(seconds, 0.5)
            if clock.now <= end:
                burst.extend()

        clock.now, burst = 0, questions.Burst()
        monkeypatch.setattr(questions, "asyncio", SimpleNamespace(sleep=sleep))
        await burst.wait(1)
        return clock.now

    monkeypatch.setattr(questions, "time", SimpleNamespace(monotonic=lambda: clock.now))
    assert [await send_until(end) for end in (0, 2, 60)] == [1, 3, 5]


@pytest.mark.threat("taught-by-whom")
@pytest.mark.parametrize("ids", ["11111", "12345"])
async def test_max_holds_for_requests_that_wait_together_and_can_be_taught_again(page, ids):
    held = [await page.hold(f"/items/{number}/note", text="same") for number in ids]
    shown = await page.answer(replace(AS_WRITE, max=2), count=5)
    await page.question(count=3)
    await eventually(lambda: len(page.seen) == 2)
    assert shown.url in map(page.site.url, page.seen)
    await page.answer(replace(AS_WRITE, max=2), count=3)
    await page.answer(NO)
    assert (sorted(await asyncio.gather(*held)), len(page.seen)) == ([200] * 4 + [403], 4)


@pytest.mark.threat("taught-by-whom")
@pytest.mark.parametrize(("path", "why"), [("/pay", "each time"), ("/items/13/note", "is high")])
async def test_what_cannot_be_taught_says_why_and_stays_open(page, path, why):
    sending = page.post(path, text="a")
    with pytest.raises(InputError, match=why):
        await page.answer(AS_WRITE)
    assert page.seen == []
    await page.answer(YES)
    assert await sending == 200


async def test_a_standing_no_ends_the_questions_about_its_shape(page):
    held = [await page.hold("/pay", amount=amount) for amount in (1, 2)]
    await eventually(lambda: len(queue.waiting(page.store)) == 2)
    queue.answer(page.store, queue.waiting(page.store)[0].id, replace(NO, like="run"))
    assert await asyncio.gather(*held, page.post("/pay", amount=3)) == [403] * 3
    assert (page.seen, {reason for _, reason in page.gate.denied}) == ([], {"standing_no"})
    await eventually(lambda: not queue.waiting(page.store))


@pytest.mark.threat("question-flood")
async def test_a_page_that_drops_each_poll_raises_one_question(page, monkeypatch):
    monkeypatch.setattr(questions, "RETRY_WAIT", 600)
    ids = set()
    for tick in range(3):
        polling = page.post("/status", tick=tick)
        ids.add((await page.question()).id)
        polling.cancel()
        await page.question(count=0)
    await page.answer(AS_READ, count=0)
    assert (await page.post("/status", tick=9), len(ids), page.seen) == (200, 1, ["/status"])


@pytest.mark.threat("abandoned-write")
async def test_a_yes_to_a_dropped_request_sends_no_other(page, monkeypatch):
    monkeypatch.setattr(questions, "RETRY_WAIT", 600)
    harmless = page.post("/note", text="harmless")
    await page.question()
    harmless.cancel()
    await page.question(count=0)
    swapped = page.post("/note", text="swapped")
    assert (await page.answer(YES)).fields == (("text", "harmless"),)
    assert (await page.answer(NO)).fields == (("text", "swapped"),)
    assert (await swapped, page.seen) == (403, [])


@pytest.mark.threat("abandoned-write")
async def test_a_dropped_request_that_does_not_come_back_is_withdrawn(page, monkeypatch):
    monkeypatch.setattr(questions, "RETRY_WAIT", 0.01)
    for is_back in (False, True):
        sending = page.post("/note", text="a")
        await page.question()
        sending.cancel()
        if is_back:
            await page.question(count=0)
            await page.gate.proxy.aclose()
        await eventually(lambda: not queue.waiting(page.store))
    assert page.seen == []


async def test_only_harmless_looking_background_requests_are_listed(page):
    held = [await page.hold(path, text="a") for path in ("/runs/filter", "/runs/count", "/runs/1/delete")]
    await eventually(lambda: len(queue.waiting(page.store)) == 3)
    listed = {each.url.rpartition("/")[2]: each.listable for each in queue.waiting(page.store)}
    assert listed == {"filter": True, "count": True, "delete": False}
    for sending in held:
        sending.cancel()


@pytest.mark.threat("misleading-question")
async def test_padding_folds_neither_an_action_nor_what_tripped(page):
    padding = {f"option{number}": "on" for number in range(60)}
    sending = page.post("/rpc", **padding, route="/table/edit", deep={"more": {"is_admin": True}}, sql="select 1")
    view = short_view(await page.answer(NO))
    assert {"route", "deep.more.is_admin", "sql"} <= dict(view.fields).keys()
    assert (len(view.fields), view.folded.startswith("55 fields"), await sending) == (8, True, 403)


RULES = {tier: {"match": "POST app.test/note", "tier": tier} for tier in ("read", "write", "deny")}
NOTE = ApprovalRequest("request", "POST", "https://app.test/note", "no rule", choices=RuleChoices(RULES, tuple(RULES)))


@pytest.fixture
async def ask(sqlite_store):
    Vault(sqlite_store).save("app", Login((Site.parse("app.test"),)), ttl=600)

    async def start(session=None, policy=None, **options):
        whose = Whose(None, session, policy)
        approver = QueueApprover(sqlite_store, "a1", "agent", None, None, 600, whose=lambda _: whose, **options)
        tasks.append(asyncio.create_task(approver.ask(NOTE)))
        await asyncio.sleep(0)
        sqlite_store.execute("UPDATE runs SET seen_at = seen_at + 600")  # A command may block its heartbeat.
        return queue.waiting(sqlite_store)[-1].id

    tasks = []
    with runs.register(sqlite_store, "a1", "agent", None):
        yield start
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.threat("lasting-write")
async def test_only_the_operator_teaches_a_lasting_write_and_only_with_a_session(ask, sqlite_store):
    always = replace(YES, like="always")
    for options, reply, why in [
        ({"session": "app", "policy": "digest"}, always, "only the operator"),
        ({"session": "app"}, replace(always, from_operator=True), "cannot outlast"),
        ({}, replace(always, tier="read", from_operator=True), "this run has none"),
    ]:
        with pytest.raises(InputError, match=why):
            queue.answer(sqlite_store, await ask(**options), reply)
    assert taught_rules.read(sqlite_store, "app") == []
    for reply in (replace(always, tier="read"), replace(always, max=3, from_operator=True)):
        queue.answer(sqlite_store, await ask(session="app", policy="digest"), reply)
    read, write = taught_rules.read(sqlite_store, "app")
    assert (read.scope, write.scope, write.table["max"]) == (None, taught_rules.WriteScope("digest", "agent"), 3)


async def test_the_http_api_and_a_callback_can_teach(ask, sqlite_store):
    app = FastAPI()
    app.include_router(approver_routes.router)
    app.dependency_overrides[as_approver] = lambda: SimpleNamespace(store=sqlite_store)
    url = f"/v1/approvals/{await ask(session='app', policy='digest')}/approve?like=always&as=read&max=4"
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
        assert (await client.post(url)).json()["teach"]["read"]["like"] == ["run", "always"]

    errors = []
    callback = Callback(lambda question: Reply(True, "someone else", like="always"), errors.append)
    for options in ({}, {"session": "app", "policy": "digest"}):
        await ask(clients=[callback], **options)
    await eventually(lambda: errors and len(taught_rules.read(sqlite_store, "app")) == 2)
    read, write = taught_rules.read(sqlite_store, "app")
    assert (read.table, read.by) == (RULES["read"] | {"max": 4}, "approver")
    assert write.by.startswith("callback") and "this run has none" in str(errors[0])


@pytest.mark.threat("self-approval")
async def test_an_agents_question_is_approved_by_command_only_at_a_terminal(ask, sqlite_store, runner):
    question, other = await ask(needs_terminal=True), await ask()
    for command in (["approve", other, question], ["deny", question, "--like", "run"]):
        assert "only a person" in runner(*command).check(2).stderr
    assert len(queue.waiting(sqlite_store)) == 2
    taught = runner.start("approve", question, other, "--like", "run", "--as", "read", terminal=True).wait().check()
    assert (taught.stdout.count('tier = "read"'), queue.waiting(sqlite_store)) == (2, [])
