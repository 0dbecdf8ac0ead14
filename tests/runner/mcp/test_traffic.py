"""Which requests a step waits for, on a clock that the test turns."""

from types import SimpleNamespace

import pytest

from browser_runner.mcp import traffic as module
from browser_runner.mcp.traffic import StepTraffic
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.decision import Decision, Reason, Tier, Verdict
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import parse_url


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def start(traffic, target, body=b"", tier=Tier.READ, **headers):
    origin, target = parse_url(f"https://app.test{target}")
    http = HttpRequest(
        method="POST" if body else "GET",
        origin=origin,
        target=target,
        headers=Headers(list(headers.items())),
        body=body,
    )
    decision = Decision(Verdict.ALLOWED, tier, Reason.RULE)
    flow = Flow(Request.parse(http), decision, decision, None, [traffic.watch])
    flow.reach(Stage.ARRIVED)
    return flow


@pytest.mark.parametrize(
    ("target", "options", "waits"),
    [
        ("/api/report", {}, True),
        ("/polls/3/results", {}, True),
        ("/poll", {"body": b"vote=1", "tier": Tier.WRITE}, True),
        ("/socket.io/?transport=polling", {}, False),
        ("/longpolling/x", {}, False),
        ("/sync?timeout=30000", {}, False),
        ("/feed", {"accept": "text/event-stream"}, False),
    ],
)
def test_a_slow_answer_is_waited_for_and_a_poll_is_not(clock, target, options, waits):
    traffic = StepTraffic()
    start(traffic, target, **options)
    clock.now += 2
    assert traffic.is_busy() == waits


def test_a_poll_that_has_shown_itself_costs_nothing_again(clock):
    traffic = StepTraffic()
    start(traffic, "/rpc?since=1", b'{"next": 1}')
    clock.now += 6
    assert (traffic.is_busy(), traffic.end_step()) == (False, 1)
    traffic.begin_step()
    start(traffic, "/rpc?since=2", b'{"next": 27}')
    clock.now += 0.2
    assert not traffic.is_busy()
    start(traffic, "/rpc", b'{"search": "x"}')
    clock.now += 2
    assert traffic.is_busy()


def test_a_silent_stream_is_waited_for_again_only_once_it_has_answered(clock):
    traffic = StepTraffic()
    start(traffic, "/feed", accept="text/event-stream")
    assert traffic.is_busy()
    clock.now += 0.2
    assert traffic.end_step() == 0

    traffic.begin_step()
    stream = start(traffic, "/feed", accept="text/event-stream")
    assert not traffic.is_busy()
    fetch = start(traffic, "/feed")
    clock.now += 2
    assert traffic.is_busy()
    fetch.reach(Stage.DONE)

    stream.response = SimpleNamespace(headers=Headers([("content-type", "text/event-stream")]))
    stream.reach(Stage.ANSWERED)
    start(traffic, "/feed", accept="text/event-stream")
    assert traffic.is_busy()


def test_a_request_of_an_earlier_step_is_not_waited_for(clock):
    traffic = StepTraffic()
    flow = start(traffic, "/api")
    traffic.begin_step()
    flow.reach(Stage.ALLOWED)
    assert not traffic.is_busy()
