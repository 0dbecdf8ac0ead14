"""An approval covers one frozen request, once."""

import asyncio

import httpx
import pytest

from browser_runner_proxy.gate.flow import Stage
from browser_runner_proxy.interfaces import Answer, Approval
from tests.support.gate import ScriptedPerson, eventually, live_gate
from tests.support.wire import Http2

pytestmark = pytest.mark.anyio

NAVIGATION = {"Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document", "Accept": "text/html"}


@pytest.fixture
async def shop(site):
    s, person = site(), ScriptedPerson()
    async with live_gate(s, person=person) as gate, gate.client() as client:
        yield s, person, gate, client


def pay(client, s, amount):
    return asyncio.create_task(client.post(s.url("/pay"), data={"amount": amount}))


@pytest.mark.parametrize(("answer", "status", "sent"), [("approved", 200, 1), ("denied", 403, 0)])
async def test_a_write_waits_for_its_answer(shop, answer, status, sent):
    s, person, gate, client = shop
    paying = pay(client, s, "10")
    await eventually(lambda: person.open)
    assert (s.connections, person.asked[0].fields) == (0, (("amount", "10"),))
    await person.answer(answer)
    assert ((await paying).status_code, len(s.requests)) == (status, sent)
    assert gate.events[0].human_approval.by == "operator"


@pytest.mark.threat("approval-reuse")
async def test_a_retry_joins_the_question_and_only_one_is_sent(shop):
    s, person, gate, client = shop
    flows = set()
    gate.gate.watchers.append(flows.add)
    payments = [pay(client, s, "10"), pay(client, s, "10")]
    await eventually(lambda: len(flows) == 2)
    await person.answer("approved")
    assert sorted(response.status_code for response in await asyncio.gather(*payments)) == [200, 403]
    assert (len(person.asked), len(s.requests), gate.denied) == (1, 1, [(s.name, "already_sent")])

    again = pay(client, s, "10")
    await person.answer("denied")
    assert ((await again).status_code, len(s.requests)) == (403, 1)
    assert person.asked[1].why.startswith("REPEAT")


@pytest.mark.threat("approval-reuse")
async def test_a_changed_amount_is_a_new_question(shop):
    s, person, _, client = shop
    small = pay(client, s, "10")
    await eventually(lambda: person.open)
    large = pay(client, s, "1000")
    await eventually(lambda: len(person.open) == 2)
    await person.answer("approved")
    assert (await small).status_code == 200
    await person.answer("denied")
    assert (await large).status_code == 403
    assert [request.form["amount"] for request in s.requests] == ["10"]


@pytest.mark.threat("abandoned-write")
async def test_a_question_is_withdrawn_when_its_client_leaves(shop):
    s, person, gate, client = shop
    paying = pay(client, s, "10")
    await eventually(lambda: person.open)
    paying.cancel()
    await eventually(lambda: not person.open)
    assert (gate.denied, s.connections) == ([(s.name, "question_withdrawn")], 0)


@pytest.mark.threat("abandoned-write")
async def test_a_write_whose_stream_is_reset_at_once_is_never_asked_about(site):
    s, person = site(http2=True), ScriptedPerson()
    async with live_gate(s, person=person) as gate:
        client = await Http2.through(gate, s)
        client.h2.reset_stream(client.request(s, "/left", "POST"))
        client.request(s, "/waiting", "POST")
        client.flush()
        await person.answer("denied")
        assert [question.url for question in person.asked] == [s.url("/waiting")]
        client.writer.close()


@pytest.mark.threat("after-stop")
async def test_a_stop_after_the_decision_sends_nothing(site):
    s = site()
    async with live_gate(s) as gate, gate.client() as client:
        assert (await client.get(s.url("/before"))).status_code == 200
        gate.gate.watchers.append(lambda flow: flow.stage is Stage.ALLOWED and gate.gate.stop(Exception()))
        with pytest.raises(httpx.TransportError):
            await client.get(s.url("/after"))
        await asyncio.sleep(0.1)
    assert [request.path for request in s.requests] == ["/before"]


async def test_a_yes_after_a_stop_sends_nothing(shop):
    s, person, gate, client = shop
    paying = pay(client, s, "10")
    await eventually(lambda: person.open)
    person.open[0].set_result(Answer("approved", Approval("q1", "operator", "now")))
    gate.gate.stop(Exception("stopped"))
    await asyncio.gather(paying, return_exceptions=True)
    assert (gate.denied, s.connections) == ([(s.name, "stopped")], 0)


async def test_a_write_that_has_left_gets_its_outcome_although_the_client_leaves(site):
    s = site()

    @s.route("/note")
    async def slowly(request):
        await asyncio.sleep(0.3)
        return "saved"

    async with live_gate(s, rule=[{"match": f"POST {s}/note", "tier": "write"}]) as gate, gate.client() as client:
        posting = asyncio.create_task(client.post(s.url("/note")))
        await eventually(lambda: s.requests)
        posting.cancel()
    assert gate.events[-1].details == {"request_method": "POST", "sent": True, "status": 200}


async def test_only_opening_a_page_asks_about_a_site_and_the_answer_stands(shop, site):
    _, person, _, client = shop
    welcome, unwelcome = site(), site()
    assert (await client.get(welcome.url("/a.png"))).status_code == 403
    assert (person.asked, welcome.connections) == ([], 0)
    for s, answer, status in ((welcome, "approved", 200), (unwelcome, "denied", 403)):
        opening = asyncio.create_task(client.get(s.url("/"), headers=NAVIGATION))
        await person.answer(answer)
        assert (await opening).status_code == status
        assert (await client.get(s.url("/next"), headers=NAVIGATION)).status_code == status
        assert (await client.get(s.url("/a.png"))).status_code == status
    assert (len(person.asked), unwelcome.connections) == (2, 0)


@pytest.mark.threat("approval-reuse")
async def test_max_counts_requests_that_come_at_once(site):
    s = site()
    rule = [{"match": f"POST {s}/note", "tier": "write", "max": 3}]
    async with live_gate(s, rule=rule) as gate, gate.client() as client:
        await asyncio.gather(*(client.post(s.url("/note")) for _ in range(8)))
    assert (len(s.requests), gate.denied) == (3, [(s.name, "nobody_to_ask")] * 5)
