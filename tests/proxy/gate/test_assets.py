"""An `assets` site can be read from, but gets little of what the job knows."""

import pytest

from tests.support.gate import live_gate

pytestmark = [pytest.mark.anyio, pytest.mark.threat("assets-carry-data")]


async def test_long_urls_and_own_headers_do_not_reach_an_assets_site(site):
    cdn, app = site(), site()
    async with live_gate(app, assets=[cdn.name]) as gate, gate.client(headers={"x-data": "private"}) as client:
        urls = [cdn.url(f"/a.png?{'x' * 9000}"), cdn.url("/a.png"), app.url(f"/a.png?{'x' * 9000}")]
        assert [(await client.get(url)).status_code for url in urls] == [403, 200, 200]
    assert [request.headers.get("x-data") for request in cdn.requests + app.requests] == [None, "private"]
    assert 9000 < gate.events[-1].details["bytes_out"] < 9500


@pytest.mark.parametrize("place", ["url", "header"])
async def test_a_run_has_a_budget_for_all_its_assets_sites(site, monkeypatch, place):
    monkeypatch.setattr("browser_runner_proxy.gate.assets.ASSETS_BUDGET", 10_000)
    sites = site(), site()
    async with live_gate(assets=[s.name for s in sites]) as gate, gate.client() as client:

        async def carry(number):
            data = f"{number}{'x' * 4000}"
            url, referer = (f"/?{data}", "") if place == "url" else ("/", data)
            return (await client.get(sites[number % 2].url(url), headers={"referer": referer})).status_code

        assert [await carry(number) for number in (0, 1, 0, 1, 2, 3)] == [200, 200, 200, 200, 403, 403]
    assert [len(s.requests) for s in sites] == [2, 2]
