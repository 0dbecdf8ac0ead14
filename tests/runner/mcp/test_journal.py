"""The gate's notes, for what a whole run cannot easily be made to do."""

from dataclasses import replace

from browser_runner.mcp.journal import Journal
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Verdict
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import Site, parse_url

POLICY = Policy(allow=(Site.parse("*.app.test"),))


def post(journal, path, *stages):
    origin, target = parse_url(f"https://obey-me.app.test{path}")
    request = Request.parse(HttpRequest(method="POST", origin=origin, target=target, headers=Headers([]), body=b""))
    decision = decide(POLICY, request)
    flow = Flow(request, decision, decision, None, [journal.watch])
    for stage in (Stage.ARRIVED, *stages):
        flow.reach(stage)
    return flow


def test_a_held_write_is_reported_until_its_outcome_is():
    journal = Journal(POLICY)
    flow = post(journal, "/save", Stage.HELD)
    for _ in range(2):
        assert journal.drain(after_input=True).notes[1].startswith("- HELD #1, POST to *.app.test. Not sent")
    flow.decision = replace(flow.decision, verdict=Verdict.ALLOWED)
    flow.reach(Stage.ALLOWED)
    flow.sent, flow.response = True, HttpResponse(500, Headers([]))
    for stage in (Stage.SENT, Stage.ANSWERED, Stage.DONE):
        flow.reach(stage)
    assert journal.drain(after_input=True).notes == ("Gate:", "- SENT #1, POST to *.app.test. The site answered 500.")
    assert journal.drain(after_input=True).notes == ("Gate: no write was sent, and nothing was refused or held.",)


def test_a_flood_of_refusals_is_counted_and_fails_only_a_step_that_gave_input():
    journal = Journal(POLICY)
    for after_input in (True, False):
        for number in range(100):
            post(journal, f"/log/{number}", Stage.REFUSED, Stage.DONE)
        outcome = journal.drain(after_input=after_input)
        assert len(outcome.notes) == 13
        assert "- REFUSED: 90 more." in outcome.notes
        assert outcome.failed == after_input
