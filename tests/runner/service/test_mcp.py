"""MCP over streamable HTTP, with the official client."""

import asyncio
from uuid import uuid4

import pytest

from tests.support.containers import assert_no_container
from tests.support.mcp import Person, connect_to_service, ref_in
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.anyio, pytest.mark.container]


def live(service):
    return [run["run_id"] for run in service.approver.get("/v1/runs").json()]


@pytest.mark.threat("client-approves")
async def test_each_client_has_its_own_browser_and_cannot_approve(service, world):
    world.app.route("/form", '<title>Form</title><form method="post" action="/sent"><button>Send</button></form>')
    wait_until(lambda: not live(service))
    person = Person(True)
    async with (
        connect_to_service(service, "policy=work", person) as one,
        connect_to_service(service, "policy=work") as other,
    ):
        page = (await one("navigate", url=world.app.url("/form"))).page
        assert world.app.seen("/form")[0].cookies == {"sid": world.login}
        assert "Send" not in (await other("snapshot")).page

        click = asyncio.create_task(one("click", target=ref_in(page, 'button "Send"')))
        [question] = await asyncio.to_thread(wait_until, lambda: service.approver.get("/v1/approvals").json())
        assert not world.app.seen("/sent")
        service.approver.post(f"/v1/approvals/{question['id']}/approve").raise_for_status()
        assert question["id"] not in (await click).notes
        assert (len(world.app.seen("/sent")), person.asked) == (1, [])
        assert service.client.get(f"/v1/runs/{question['run_id']}").status_code == 404
        run_ids = live(service)
    for run_id in run_ids:
        assert service.approver.get(f"/v1/runs/{run_id}?wait=30").json()["outcome"] == "ok"
        assert_no_container(run_id)
    wait_until(lambda: service.metric("runner_runs_live") == 0)


async def test_a_named_browser_needs_no_session_and_a_stop_lasts(service, world):
    wait_until(lambda: not live(service))
    query = f"policy=plain&approvals=deny&browser={uuid4()}"
    async with connect_to_service(service, query, mode="2026-07-28") as call:
        await call("close")
        assert not (await call("navigate", url=world.app.url("/named"))).failed
        [run_id] = live(service)
        assert service.approver.post(f"/v1/runs/{run_id}/stop").json()["outcome"] == "stopped"
        assert "A person stopped" in (await call("navigate", url=world.app.url("/after-stop"))).notes
    assert (len(world.app.seen("/named")), len(world.app.seen("/after-stop"))) == (1, 0)
    assert_no_container(run_id)
    assert service.client.delete(f"/mcp?{query}").status_code == 204
    wait_until(lambda: service.metric("runner_runs_live") == 0)


def test_a_request_for_no_browser_starts_none(service):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert "?browser=UUID" in service.client.post("/mcp?policy=plain", json=call).text
    assert "random characters" in service.client.post("/mcp?policy=plain&browser=default", json=call).text
    assert service.client.post("/mcp", json=call, headers={"mcp-session-id": "guess"}).status_code == 404
    assert "has no job" in service.client.post("/mcp?policy=plain&parallel=2", json=call).text
    wider = service.client.post("/mcp?policy=plain&allow=other.test", json=call | {"method": "initialize"})
    assert "can only narrow" in wider.text
