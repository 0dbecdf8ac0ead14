"""The real routes and guard, in this process. A made-up worker takes the place of the sandboxes."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest

from browser_runner.errors import InputError
from browser_runner.run.result import Result
from browser_runner.run.spec import RunSpec
from browser_runner.service.admission import Slots
from browser_runner.service.app import create_app
from browser_runner.service.commands import MAX_SOURCE, RunCommand, plan_command
from browser_runner.service.config import Config, Limits
from browser_runner.service.core import Service
from browser_runner.service.feed import Feed
from browser_runner.service.live import LiveRun
from browser_runner.service.models import RunRequest
from browser_runner.service.policies import Policies
from browser_runner.service.wire import MCP_REQUESTS, RESULT_RECORD, result_message
from browser_runner.store import records, runs
from browser_runner.web.tokens import Role, Tokens
from tests.support.service import about
from tests.support.stores import sqlite_store  # noqa: F401

pytestmark = pytest.mark.anyio

RUN = "0123456789ab"


class Worker:
    """It never answers: a stream stays open until `may_fail` is set, and then breaks."""

    def __init__(self):
        self.ops, self.may_fail = [], asyncio.Event()
        self.gone = asyncio.get_running_loop().create_future()

    async def open(self, op, **request):
        self.ops.append(op)
        return SimpleNamespace(read=self._read, close=lambda: None)

    async def _read(self, *size):
        await self.may_fail.wait()
        raise ConnectionResetError


@pytest.fixture
async def rig(sqlite_store):  # noqa: F811
    store, spec = sqlite_store, RunSpec(allow=("app.localhost",))
    config = Config(store.settings, spec, (), Limits(0, 1, 0, 2**20, 0))
    service = Service(
        config, Policies((), spec), store, None, Tokens({Role.CLIENT: "client", Role.APPROVER: "approver"})
    )
    service.runs[RUN] = run = LiveRun(RUN, Worker(), Feed(has_owner=False), None)

    async def start(command, place):
        return run

    service.start = start
    transport = httpx.ASGITransport(create_app(service, ()))
    headers = {"authorization": "Bearer client"}
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as http:
        with runs.register(store, RUN, "agent", None):
            yield SimpleNamespace(http=http, service=service, worker=run.worker, store=store, config=config)


@pytest.mark.threat("other-clients-run")
async def test_a_runs_id_gives_another_client_nothing(rig):
    paths = (await rig.http.get("/openapi.json")).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if "{run_id}" in path]
    assert len(routes) >= 7
    for method, path in routes:
        for key in ("", "é", rig.service.key_of("ba9876543210")):
            reply = await rig.http.request(method, path.format(run_id=RUN, name="a"), params={"key": key})
            assert (reply.status_code, "with this key" in reply.text) == (404, True), path
    assert rig.worker.ops == []


async def test_only_the_client_that_started_a_run_is_told_how_to_drive_it(rig):
    started = await rig.http.post("/v1/runs", json={})
    assert started.headers["location"] == about(started.json())
    assert (await rig.http.get(about(started.json()))).json()["cdp_url"] == started.json()["cdp_url"]
    state = (await rig.http.get(f"/v1/runs/{RUN}", headers={"authorization": "Bearer approver"})).json()
    assert (state["live"], state["cdp_url"]) == (True, None)


async def test_a_run_is_live_until_its_result_is_stored(rig):
    path = (await rig.http.post("/v1/runs", json={})).headers["location"]
    assert (await rig.http.get(path)).json()["live"]
    records.add(rig.store, RUN, RESULT_RECORD, result_message(Result(RUN, "ok", 0, value_json="7")))
    assert (await rig.http.get(path)).json().items() >= {"live": False, "value": 7}.items()


@pytest.mark.threat("service-memory")
async def test_only_so_many_large_results_are_held_at_once(rig):
    records.add(rig.store, RUN, RESULT_RECORD, result_message(Result(RUN, "ok", 0, value_json=f'"{"x" * 2**20}"')))
    rig.service.large_answers = Slots(1, "busy")
    path = (await rig.http.post("/v1/runs", json={})).headers["location"]
    for _ in range(2):
        assert len((await rig.http.get(path)).json()["value"]) == 2**20
    with rig.service.large_answers.take():
        assert (await rig.http.get(path)).status_code == 429


@pytest.mark.threat("service-memory")
async def test_a_browser_bounds_the_mcp_bodies_that_are_held_for_it(rig):
    assert (await rig.http.post("/mcp", content=bytes(100_000))).status_code == 413
    path = f"/mcp?browser={uuid4()}"
    calls = [asyncio.create_task(rig.http.post(path, content=bytes(100_000))) for _ in range(MCP_REQUESTS + 1)]
    assert (await next(asyncio.as_completed(calls, timeout=30))).status_code == 429
    rig.worker.may_fail.set()
    await asyncio.gather(*calls)
    assert rig.worker.ops == ["mcp"] * MCP_REQUESTS


async def test_an_initialize_that_fails_gives_its_place_back(rig):
    rig.worker.may_fail.set()
    assert (await rig.http.post("/mcp", json={"method": "initialize"})).status_code == 409
    assert rig.worker.ops == ["mcp", "leave"]


@pytest.mark.threat("service-memory")
async def test_a_job_too_large_to_parse_safely_is_refused(rig):
    def plan(size):
        command = RunCommand(request=RunRequest(source="#" * size))
        return plan_command(command, rig.service.policies.offer(None), rig.config, rig.store, RUN)

    assert plan(MAX_SOURCE).spec.job
    with pytest.raises(InputError, match="256 KiB"):
        plan(MAX_SOURCE + 1)


async def test_an_error_about_the_operators_file_does_not_say_where_it_is(rig, tmp_path):
    spec = replace(rig.config.spec, ca_file=tmp_path / "gone.pem")
    with pytest.raises(InputError, match=r"--ca-file \(on the server\): No such file"):
        plan_command(RunCommand(), Policies((), spec).offer(None), rig.config, rig.store, RUN)
