import asyncio
from unittest.mock import AsyncMock, Mock

import httpx
import pytest

from browser_runner.run.report import Report
from browser_runner_proxy.gate.flow import Stage
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.transport import limits
from tests.support.gate import ScriptedPerson, eventually, live_gate, login_for
from tests.support.site import Response
from tests.support.wire import Http2

pytestmark = pytest.mark.anyio


@pytest.fixture
async def reported(site):
    s = site()
    report = Report(Policy(allow=(Site.parse(s.name),)))
    rule = [{"match": f"POST {s}/note", "tier": "write"}, {"match": f"POST {s}/never", "tier": "deny"}]
    async with live_gate(s, rule=rule) as gate, gate.client(base_url=s.origin) as client:
        gate.gate.watchers.append(report.watch)
        yield s, client, report


async def test_only_a_write_that_lacked_a_rule_counts_for_the_exit_code(reported):
    s, client, report = reported
    await client.post("/note")
    await client.post("/never")
    await client.post("/ping", headers={"Content-Type": "text/ping"})
    await client.get("http://other.localhost/")
    assert report.outcome == "ok"
    await client.post("/like?key=PRIVATE")
    await client.post("/", data={"_action": "save"})
    assert report.outcome == "refused"
    summary = report.summary("r1", "refused", 1)
    assert "1 allowed (1 write), 5 refused" in summary
    assert f"refused POST {s}/ [_action=save]: " in summary
    assert f"POST {s}/note: answered 200" in summary
    assert f"--write 'POST {s}/like'" in summary
    assert "PRIVATE" not in summary


@pytest.mark.parametrize(("path", "body"), [("/metadata", {"limit": 5}), ("/rpc", {"method": "get_items"})])
async def test_a_hint_to_allow_a_read_says_that_it_is_a_guess(reported, path, body):
    _, client, report = reported
    await client.post("/like")
    assert "guess" not in report.summary("r1", "refused", 1)
    await client.post(path, json=body)
    assert report.summary("r1", "refused", 1).endswith("If it changes anything, use `write`.")


async def test_the_second_of_two_equal_writes_that_share_a_yes_is_a_refused_write(site):
    s, person = site(), ScriptedPerson()
    async with live_gate(s, person=person) as gate, gate.client(base_url=s.origin) as client:
        stages = []
        report = Report(Policy(allow=(Site.parse(s.name),)))
        gate.gate.watchers += [report.watch, lambda flow: stages.append(flow.stage)]
        posts = [asyncio.create_task(client.post("/cart", data={"item": "7"})) for _ in range(2)]
        await eventually(lambda: person.open and stages.count(Stage.HELD) == 2)
        await person.answer("approved")
        await asyncio.wait(posts)
    assert (len(s.requests), report.outcome) == (1, "refused")
    assert [problem["kind"] for problem in report.as_json()] == ["already_sent"]


def test_a_flood_of_lines_is_cut_short_and_loses_its_escapes():
    report = Report(Policy())
    for number in [0, *range(1000)]:
        report.add(Problem("note", f"\x1b[2J{number}"))
    lines = report.summary("r1", "ok", 1).splitlines()
    assert (len(lines), "\x1b" in "".join(lines)) == (22, False)
    assert lines[1].endswith("(2 times)")
    assert "980 more" in lines[-1]


async def test_an_answer_that_is_withheld_or_cut_short_is_reported_with_its_cause(site):
    s, report = site(), Report(Policy())
    login = login_for(s, "a-real-login-of-some-length")
    s.route("/unknown", Response(b"x", headers={"Content-Encoding": "lzma"}))
    s.route("/damaged", Response(b"not gzip at all", headers={"Content-Encoding": "gzip"}))
    async with live_gate(s, login=login) as gate, gate.client(base_url=s.origin, headers=gate.cookie) as client:
        gate.gate.watchers.append(report.watch)
        assert (await client.get("/unknown")).status_code == 502
        with pytest.raises(httpx.RemoteProtocolError):
            await client.get("/damaged")
    summary = report.summary("r1", "ok", 1)
    assert "an encoding that was not asked for" in summary
    assert "compressed answer is damaged" in summary


@pytest.mark.parametrize(
    ("declared", "sent"), [(5_000_000, 2_000_000), (500_000, 500_000)], ids=["arriving", "parsing"]
)
async def test_a_write_whose_page_leaves_before_it_is_judged_is_a_refused_write(site, declared, sent):
    s = site()
    async with live_gate(s, rule=[{"match": f"POST {s}/note", "tier": "write"}]) as gate:
        gate.gate.watchers.append((report := Report(Policy())).watch)
        _, writer = await gate.open()
        head = f"POST {s.url('/note')} HTTP/1.1\r\nHost: {s.name}\r\nContent-Length: {declared}\r\n"
        writer.write(f"{head}Content-Type: application/x-www-form-urlencoded\r\n\r\na={'x' * (sent - 2)}".encode())
        await writer.drain()
        writer.close()
        while not (gate.problems or report.as_json() or s.requests):
            await asyncio.sleep(0.01)
    told = [(each.outcome, each.path) for each in gate.problems] + [
        (each["outcome"], each["path"]) for each in report.as_json()
    ]
    assert told == ([] if s.requests else [("refused", "/note")])
    assert s.requests == [] or declared == sent


@pytest.mark.parametrize("turn", [60, 1e-9], ids=["idle", "busy"])
async def test_an_allowed_write_goes_although_its_page_leaves_before_the_site_is_reached(site, monkeypatch, turn):
    monkeypatch.setattr(limits, "_TURN", turn)
    s, stages = site(), []
    async with live_gate(s, rule=[{"match": f"POST {s}/note", "tier": "write"}]) as gate:
        gate.gate.watchers += [(report := Report(Policy())).watch, lambda flow: stages.append(flow.stage)]
        # One read of the pipe can bring both a request and the end of its connection.
        reader = asyncio.StreamReader()
        reader.feed_data(f"POST {s.url('/note')} HTTP/1.1\r\nHost: {s.name}\r\nContent-Length: 0\r\n\r\n".encode())
        reader.feed_eof()
        await gate.proxy.serve(Mock(read=reader.read, drain=AsyncMock()))
        await eventually(lambda: Stage.DONE in stages)
    assert (len(s.seen("/note")), report.outcome) == (1, "ok")


@pytest.mark.parametrize("is_reset", [True, False])
async def test_a_write_that_is_reset_in_the_read_that_brings_it_is_a_refused_write(site, ca_file, is_reset):
    s = site(tls=True)
    async with live_gate(s, ca_file=ca_file, rule=[{"match": f"POST {s}/note", "tier": "write"}]) as gate:
        client = await Http2.through(gate, s)
        stream = client.request(s, "/note", "POST")
        if is_reset:
            client.h2.reset_stream(stream)
        client.flush()
        await eventually(lambda: gate.problems or s.requests)
    assert [(each.outcome, each.path) for each in gate.problems] == [("refused", "/note")] * is_reset
    assert len(s.requests) == (not is_reset)
