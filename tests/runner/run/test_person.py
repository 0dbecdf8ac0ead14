import asyncio

import pytest

from browser_runner.run.clock import Clock
from browser_runner.run.person import MAX_UNANSWERED, Person
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import ApprovalRequest
from tests.support.gate import ScriptedPerson, eventually

pytestmark = pytest.mark.anyio

QUESTION = ApprovalRequest("request", "POST", "https://app.test/pay", "no rule")


@pytest.mark.threat("question-flood")
@pytest.mark.parametrize("answered", [False, True])
async def test_asking_holds_the_clock_and_cannot_go_on_unanswered(answered):
    scripted, holds = ScriptedPerson(), []
    history = History(unanswered_questions=MAX_UNANSWERED - 1)
    person = Person(scripted, Clock(10, lambda: None, holds.append), history, log=None)
    asking = asyncio.create_task(person.ask(QUESTION))
    await eventually(lambda: scripted.open)
    assert holds == [True]
    await scripted.answer("denied") if answered else asking.cancel()
    await asyncio.wait([asking])
    assert holds == [True, False]

    asking = asyncio.create_task(person.ask(QUESTION))
    if answered:
        await scripted.answer("approved")
    assert (await asking).outcome == ("approved" if answered else "too_many")
