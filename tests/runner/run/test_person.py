import asyncio
import time

import pytest

from browser_runner.run.clock import Clock
from browser_runner.run.person import MAX_UNANSWERED, Person
from browser_runner.run.signed_out import SignInWaiter
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import ApprovalRequest
from browser_runner_proxy.secrets.store import LoginEnded, Snapshot
from tests.support.gate import ScriptedPerson, eventually
from tests.support.injectors import cookie, store_of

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


async def test_requests_share_one_question_which_only_a_new_sign_in_settles():
    login, person = store_of(cookie()), ScriptedPerson()
    sign_in = SignInWaiter("work", login, person)
    waiting = asyncio.gather(*(sign_in.wait(time.monotonic()) for _ in range(3)))
    await person.answer("approved")
    await eventually(lambda: len(person.asked) == 2)
    login.update(lambda old: Snapshot.first(old.login))
    await waiting
    assert (len(person.asked), person.open) == (2, [])


async def test_a_no_or_nobody_ends_the_login():
    login, person = store_of(cookie()), ScriptedPerson()
    with pytest.raises(LoginEnded, match="runner session login work"):
        await asyncio.gather(SignInWaiter("work", login, person).wait(time.monotonic()), person.answer("denied"))
    with pytest.raises(LoginEnded, match="runner session login work"):
        await SignInWaiter("work", login, None).wait(time.monotonic())
    with pytest.raises(LoginEnded, match="give the new login"):
        await SignInWaiter(None, login, person).wait(time.monotonic())
