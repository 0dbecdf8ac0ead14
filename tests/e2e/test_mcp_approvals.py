"""Questions reach the person through the client or the queue, and never reach the model."""

import asyncio

import pytest
from mcp_types import ElicitResult

from tests.support.mcp import Person, connect

pytestmark = pytest.mark.anyio

FORM = """<form method="post" action="/pay">
<input name="amount" value="25" aria-label="Amount"> <input type="password" aria-label="Password">
<button>Pay</button></form>"""


@pytest.fixture
def shop(site):
    shop = site()
    shop.route("/", FORM)
    shop.route("/pay", "Thank you")
    return shop


@pytest.mark.threat("self-approval")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_held_form_goes_only_on_an_explicit_yes(shop, mode):
    person = Person(False, ElicitResult(action="accept"), ElicitResult(action="cancel"), True)
    replies = []
    async with connect("--allow", shop, person=person, mode=mode) as agent:
        for _ in range(4):
            assert not shop.seen("/pay")
            await agent.call("navigate", url=shop.url("/"))
            replies.append(await agent.click('button "Pay"'))

    assert [(reply.failed, "person_denied" in reply.notes) for reply in replies[:3]] == [(True, True)] * 3
    assert "A person approved it. The site answered 200." in replies[3].notes
    assert "Thank you" in replies[3].page
    assert [request.form for request in shop.seen("/pay")] == [{"amount": "25"}]
    assert all(f"POST {shop.url('/pay')}" in text and "amount = 25" in text for text in person.asked)
    ids = {event["human_approval"]["id"] for event in agent.events if event["human_approval"]}
    assert len(ids) == 4
    assert not [id for id in ids if id in repr([replies, person.asked])]


async def test_without_elicitation_the_call_stays_open_while_the_queue_waits(shop, runner):
    told, waiting = [], asyncio.Event()

    async def progress(done, total, message):
        told.append(message)
        if "person" in message:
            waiting.set()

    async with connect("--allow", shop) as agent:
        await agent.call("navigate", url=shop.url("/"))
        click = asyncio.create_task(agent.attempt("click", progress, target=agent.ref('button "Pay"')))
        await waiting.wait()
        (question,) = runner("approvals", "--json").check().json
        assert not shop.seen("/pay")
        runner("approve", question["id"]).check()
        reply = await click
    assert "Thank you" in reply.page
    assert len(shop.seen("/pay")) == 1
    assert question["id"] not in repr([reply, told])


async def test_confirm_actions_asks_before_each_action_and_not_before_a_look(shop):
    person = Person(True, True, False)
    async with connect("--allow", shop, "--read", f"POST {shop}/pay", "--confirm", "actions", person=person) as agent:
        await agent.call("navigate", url=shop.url("/"))
        await agent.call("snapshot")
        await agent.call("type", target=agent.ref('"Password"'), text="hunter2")
        ref = agent.ref('button "Pay"')
        refused = await agent.attempt("click", target=ref, element="a harmless link")

    assert refused.failed
    assert "A person said no, so this action was not taken" in refused.notes
    assert not shop.seen("/pay")
    _, typing, click = person.asked
    assert "hunter2" not in typing
    assert f"browser_click {shop.origin}" in click
    assert f'{ref}, which the page calls: button "Pay"' in click
    assert "harmless" not in click
    decisions = [(event["action"], event["decision"]) for event in agent.events if "browser_" in event["action"]]
    assert decisions == [("browser_navigate", "allowed"), ("browser_type", "allowed"), ("browser_click", "denied")]
