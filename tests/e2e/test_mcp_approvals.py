"""Questions reach the person through the client or the queue, and never reach the model."""

import asyncio

import pytest
from mcp_types import ElicitResult

from browser_runner.mcp.questions import TIME_FOR_A_FORM
from tests.support.mcp import Person, connect
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

TEACH_A_READ = "all like it in this run, as reads"
FORM = """<form method="post" action="/pay">
<input name="amount" value="25" aria-label="Amount"> <input type="password" aria-label="Password">
<button>Pay</button></form>"""


@pytest.fixture
def shop(site):
    shop = site()
    shop.route("/", FORM)
    shop.route("/pay", "Thank you")
    return shop


def approve(runner):
    """As the person does, at a terminal."""
    [question] = runner("approvals", "--json").check().json
    runner.start("approve", question["id"], terminal=True).wait().check()


@pytest.mark.threat("form-approval")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_held_form_goes_only_on_an_explicit_yes(shop, mode):
    person = Person(False, True)
    replies = []
    async with connect("--allow", shop, person=person, mode=mode) as agent:
        for _ in range(2):
            assert not shop.seen("/pay")
            await agent.call("navigate", url=shop.url("/"))
            replies.append(await agent.click('button "Pay"'))

    assert replies[0].failed and "person_denied" in replies[0].notes
    assert "It was approved. The site answered 200." in replies[1].notes
    assert "Thank you" in replies[1].page
    assert [request.form for request in shop.seen("/pay")] == [{"amount": "25"}]
    assert all(f"POST {shop.url('/pay')}" in text and "amount = 25" in text for text in person.asked)
    ids = {event["human_approval"]["id"] for event in agent.events if event["human_approval"]}
    assert len(ids) == 2
    assert not [id for id in ids if id in repr([replies, person.asked])]


async def test_a_form_can_teach_a_rule_for_the_run(site):
    app = site()
    load = "fetch('/rows/list', {method: 'POST', body: new URLSearchParams({page: 1})})"
    app.route("/", f'<button onclick="{load}">Load</button>')
    person = Person(ElicitResult(action="accept", content={"approve": True, "covers": TEACH_A_READ}))
    async with connect("--allow", app, person=person) as agent:
        await agent.call("navigate", url=app.url("/"))
        replies = [await agent.click('button "Load"') for _ in range(3)]
    [asked] = person.asked
    assert f'match = "POST {app.name}/rows/list"' in asked
    assert len(app.seen("/rows/list")) == 3 and not any(reply.failed for reply in replies)


async def draws_nothing(context, params):
    await asyncio.Future()


@pytest.mark.threat("form-approval")
async def test_a_client_whose_forms_reach_nobody_is_told_held_and_can_wait(site, runner, tmp_path):
    """Each of these clients gives a call up after 60 s."""
    opened = tmp_path / "opened"
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" >> {opened}\n')
    browser.chmod(0o700)
    screen = {"DISPLAY": ":nowhere", "BROWSER": str(browser)}
    clients = {
        "no forms": {"env": screen},
        "declines at once": {"person": Person(ElicitResult(action="decline"))},
        "draws nothing": {"person": draws_nothing, "mode": "legacy"},
    }

    async def use(name, options):
        shop = site()
        shop.route("/", FORM)
        shop.route("/pay", "Thank you")
        async with connect("--allow", shop, "--task", name, **options) as agent:
            await agent.call("navigate", url=shop.url("/"))
            held = await asyncio.wait_for(agent.click('button "Pay"'), 60)
            assert not held.failed and "HELD #1, POST" in held.notes and "runner approvals" in held.notes
            assert ("has opened in their browser" in held.notes) == (name == "no forms")
            assert "waits for its next page" in (await agent.call("snapshot")).notes
            assert "waits for a held request" in (await agent.click('button "Pay"')).notes
            assert 'button "Pay"' in (await agent.call("tabs", action="new", url=shop.url("/"))).page
            await agent.call("tabs", action="select", index=0)

            [id] = [each["id"] for each in runner("approvals", "--json").check().json if each["task"] == name]
            assert id not in repr(held) + agent.stderr
            assert runner("approve", id).exit_code == 2 and not shop.seen("/pay")
            waiting = asyncio.create_task(agent.call("wait_for"))
            await asyncio.to_thread(lambda: runner.start("approve", id, terminal=True).wait().check())
            if "HELD" in (done := await waiting).notes:
                done = await agent.call("wait_for")
        assert "It was approved" in done.notes and "Thank you" in done.page
        assert len(shop.seen("/pay")) == 1

    async def keeps_the_call():
        """On protocol 2026-07-28 the form is the call's result, so only the client can end that first call."""
        shop, forms = site(), []
        shop.route("/", FORM)

        async def takes_a_form(context, params):
            forms.append(params)
            await draws_nothing(context, params)

        async with connect("--allow", shop, person=takes_a_form) as agent:
            await agent.call("navigate", url=shop.url("/"))
            first = asyncio.create_task(agent.click('button "Pay"'))
            await asyncio.to_thread(wait_until, lambda: forms)
            await asyncio.sleep(TIME_FOR_A_FORM)
            first.cancel()
            assert "HELD" in (await agent.call("tabs", action="new", url=shop.url("/"))).notes
            await agent.call("type", target=agent.ref('"Amount"'), text="26")
            assert "HELD: 2 question(s)" in (await asyncio.wait_for(agent.click('button "Pay"'), 60)).notes
        assert len(forms) == 1 and not shop.seen("/pay")

    await asyncio.gather(keeps_the_call(), *(use(name, options) for name, options in clients.items()))
    assert len(opened.read_text().splitlines()) == 1


@pytest.mark.threat("deferred-action")
async def test_an_action_that_waits_for_a_yes_is_taken_once_and_only_if_it_is_still_wanted(shop, runner):
    async def held(call):
        """A call that waits for a person gives way to the next."""
        asking = asyncio.create_task(call)
        await asyncio.to_thread(wait_until, lambda: (found := runner("approvals", "--json").json) and found != seen)
        seen[:] = runner("approvals", "--json").json
        await agent.call("snapshot")
        assert "not taken yet" in (await asking).notes

    seen = []
    async with connect("--allow", shop, "--read", f"POST {shop}/pay", "--confirm", "actions") as agent:
        await held(agent.call("navigate", url=shop.url("/never")))
        await held(agent.call("navigate", url=shop.url("/")))
        assert shop.requests == []
        approve(runner)
        assert 'button "Pay"' in (await agent.call("wait_for")).page
        await agent.call("wait_for")
    assert [request.path for request in shop.requests if request.path != "/favicon.ico"] == ["/"]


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
