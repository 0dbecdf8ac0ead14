import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from browser_runner.approvals import queue
from browser_runner.approvals.approver import MAX_OPEN, QueueApprover, Reply
from browser_runner.errors import InputError
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.store.keys import Damaged
from browser_runner_proxy.interfaces import Answer, ApprovalRequest
from tests.support.stores import on_disk
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

FIELDS = (("amount", "1250.00"), ("to", "Hill Farm"), ("to", "Corner Bakery"))
PAYMENT = ApprovalRequest("request", "POST", "https://bank.test/pay?ref=7", "it pays", FIELDS)
YES = Reply(True, "admin")


@pytest.fixture
def ask(store):
    async def start(clients=()):
        approver = QueueApprover(store, "a1", "agent", "Pay invoices", "demo", 600, clients)
        asking = asyncio.create_task(approver.ask(PAYMENT))
        await asyncio.sleep(0)
        return asking, queue.waiting(store)[-1].id

    with runs.register(store, "a1", "agent", None):
        yield start


async def test_answers_from_another_process(sqlite_store, runner, runner_home):
    approver = QueueApprover(sqlite_store, "a1", "agent", "Pay invoices", "demo", 600)
    with runs.register(sqlite_store, "a1", "agent", None):
        asking = asyncio.gather(approver.ask(PAYMENT), approver.ask(PAYMENT))
        await asyncio.sleep(0)
        sqlite_store.execute("UPDATE runs SET seen_at = seen_at + 600")  # This run has no heartbeat.
        assert b"Hill Farm" not in on_disk(runner_home)
        first, second = runner("approvals", "--json").check().json
        assert (first["run_id"], first["method"], first["url"]) == ("a1", "POST", PAYMENT.url)
        assert first["fields"] == {"amount": "1250.00", "to": ["Hill Farm", "Corner Bakery"]}
        text = runner("approvals").check().stdout
        assert all(part in text for part in ("Pay invoices", "agent", "demo", PAYMENT.url, "amount = 1250.00"))
        runner("approve", first["id"]).check()
        runner("deny", second["id"]).check()
        assert "answered already" in runner("approve", second["id"]).check(2).stderr
        yes, no = await asking
    assert (yes.outcome, no.outcome) == ("approved", "denied")
    assert (yes.approval.id, yes.approval.by) == (first["id"], queue.local_user())


@pytest.mark.threat("forged-answer")
async def test_of_racing_answers_one_counts(store, ask):
    asking, question_id = await ask()

    def answer(name):
        with Store.open(store.settings) as own:
            try:
                return queue.answer(own, question_id, Reply(True, name)) and name
            except InputError:
                return None

    with ThreadPoolExecutor(6) as pool:
        winners = list(filter(None, pool.map(answer, "abcdef")))
    assert winners == [(await asking).approval.by]


async def test_a_question_ends_by_cancelling_or_expiry_and_only_its_whole_id_answers_it(store, ask):
    asking, question_id = await ask()
    for wrong in ("", question_id[:6], "\0", "\udcff"):
        with pytest.raises(InputError, match="no question"):
            queue.answer(store, wrong, YES)
    asking.cancel()
    await asyncio.wait([asking])
    with pytest.raises(InputError, match="withdrawn"):
        queue.answer(store, question_id, YES)
    assert await QueueApprover(store, "a1", "agent", None, None, 0.05).ask(PAYMENT) == Answer("expired")
    assert store.execute("SELECT state, sealed FROM questions ORDER BY 1") == [("expired", None), ("withdrawn", None)]


@pytest.mark.threat("question-flood")
async def test_only_a_few_are_open(store, ask):
    approver = QueueApprover(store, "a1", "agent", None, None, 600)
    tasks = [asyncio.create_task(approver.ask(PAYMENT)) for _ in range(MAX_OPEN + 1)]
    assert await tasks.pop() == Answer("too_many")
    for question in queue.waiting(store):
        queue.answer(store, question.id, YES)
    assert [answer.outcome for answer in await asyncio.gather(*tasks)] == ["approved"] * MAX_OPEN


async def test_clients_answer_through_the_queue_and_a_broken_one_decides_nothing(ask, capsys):
    closed = asyncio.Event()

    async def broken(_):
        raise OSError("https://hooks.test/private")

    async def slow(_):
        try:
            await asyncio.Future()
        finally:
            closed.set()

    async def person(question):
        await asyncio.sleep(0.01)
        return Reply(question.fields == FIELDS, "callback")

    asking, _ = await ask(clients=[broken, slow, person])
    answer = await asking
    assert (answer.outcome, answer.approval.by) == ("approved", "callback")
    await asyncio.wait_for(closed.wait(), 60)
    assert "client failed (OSError);" in capsys.readouterr().err


@pytest.mark.threat("forged-answer")
async def test_writing_to_the_database_without_the_key_approves_nothing(store, ask):
    asking, _ = await ask()
    store.execute("UPDATE questions SET state = 'answered'")
    with pytest.raises(Damaged):
        await asking


def test_the_question_of_a_killed_run_is_withdrawn(sqlite_store, python):
    process = python("""
        from browser_runner.approvals.approver import ApprovalRequest, QueueApprover
        with runs.register(store := Store.open(load_settings()), "a1", "agent", None):
            request = ApprovalRequest("site", "GET", "u", "w")
            asyncio.run(QueueApprover(store, "a1", "agent", None, None, 60).ask(request))
    """)
    [question] = wait_until(lambda: queue.waiting(sqlite_store))
    process.kill()
    process.wait()
    with pytest.raises(InputError, match="withdrawn"):
        queue.answer(sqlite_store, question.id, YES)
