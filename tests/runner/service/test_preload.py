"""`runner serve --preload`."""

import asyncio
import json
from dataclasses import replace
from unittest.mock import AsyncMock, MagicMock

import pytest

from browser_runner.errors import RunnerError
from browser_runner.run.head_start import Connections
from browser_runner.run.plan import make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.service.core import Service
from browser_runner.settings import load_settings
from browser_runner.store.database import Store
from tests.support.service import running_service
from tests.support.state import storage_state
from tests.support.waiting import wait_until

START_PAGE = """<script src="/app.js"></script><script>
    localStorage.left = sessionStorage.left = "behind"; document.cookie = "left=behind";
    name = "left"; if (opener) opener.name = "reached";
    fetch("/save", {method: "POST"}).then(() => alert("Not saved"))
</script>"""
JOB = """
import sys

def run(page):
    was_at = page.evaluate("[location.href, history.length, name]")
    page.goto(sys.argv[1])
    stored = page.evaluate("[document.cookie, {...localStorage}, sessionStorage.length]")
    return [was_at, len(page.context.pages), stored]
"""


@pytest.mark.container
@pytest.mark.threat("preloaded-sandbox")
def test_a_waiting_sandbox_reads_its_start_page_and_keeps_only_caches_and_connections(runner, site):
    app = site()
    app.route("/", START_PAGE)
    app.route("/other", '<script src="/app.js"></script>')
    # The gate's own cache keeps no private file.
    app.route("/app.js", "1", headers={"content-type": "text/javascript", "cache-control": "private, max-age=600"})

    def sign_in(value):
        state = json.dumps(storage_state(app, {"sid": value}, {"theme": "dark"}))
        service.approver.put("/v1/sessions/app", params={"site": app.name}, content=state).raise_for_status()
        wait_until(lambda: [seen for seen in app.seen("/") if seen.cookies == {"sid": value}], 90)
        service.wait_warm()

    options = ["--session", "app", "--write", f"POST {app.name}/save", "--preload", "--pool", 1]
    with running_service(runner, *options) as service:
        sign_in("the-first-login-0123456789")
        sign_in("the-second-login-0123456789")
        preload = service.approver.get("/v1/runs?recent=1").json()[0]
        log = service.approver.get(f"/v1/runs/{preload['run_id']}/audit").text
        refused = [event["resource"] for event in map(json.loads, log.splitlines()) if event["decision"] == "denied"]
        assert (preload["task"], refused, app.seen("/save")) == ("Preload: default", ["/save"], [])

        def loads(**narrowing):
            """How often the job's own browser asks for the script, and whether its page needs a new connection."""
            ports = {seen.client_port for seen in app.requests}
            events = service.run(JOB, args=[app.url("/other")], **narrowing)
            assert events.value == [["about:blank", 1, ""], 1, ["", {"theme": "dark"}, 0]]
            asked = sum(event["resource"] == "/app.js" for event in events.audit)
            return asked, app.seen("/other")[-1].client_port not in ports

        assert loads(allow=[app.name]) == (1, True)
        sign_in("the-third-login-0123456789")
        assert loads() == (0, False)
        assert app.seen("/other")[-1].cookies == {"sid": "the-third-login-0123456789"}


@pytest.mark.anyio
async def test_a_run_whose_preloaded_sandbox_is_lost_asks_next_for_one_that_loads_nothing():
    # With a real page that hangs the browser, this takes half a minute.
    service = MagicMock()
    service.pool.__len__.return_value = 1
    service._preloads.wanted_by.return_value = "the start page"
    lost = MagicMock(open=AsyncMock(side_effect=ConnectionError), gone=asyncio.create_task(asyncio.sleep(0)))
    service.pool.take.return_value = lost
    with pytest.raises(RunnerError):
        await Service._hand_over(service, MagicMock(), None)
    assert [call.args for call in service.pool.take.call_args_list] == [("the start page",), (None,)]


@pytest.mark.anyio
@pytest.mark.threat("preloaded-sandbox")
async def test_a_preloads_connections_go_only_to_a_run_that_would_dial_alike(ca_file):
    spec = RunSpec(allow=("app.localhost",), ca_file=ca_file)
    with Store.open(load_settings()) as store:
        preload = Connections(make_plan(spec, store), store, print, None).keep()

        def takes_over(**changes):
            return Connections(make_plan(replace(spec, **changes), store), store, print, preload).pool is preload.pool

        assert takes_over(task="another")
        assert not takes_over(ca_file=None)
        assert not takes_over(resolve=("app.localhost=127.0.0.2",))
        assert not takes_over(allow=("other.localhost",))
