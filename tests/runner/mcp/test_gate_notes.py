"""The gate's notes, for what a whole run cannot easily be made to do."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from browser_runner.mcp.gate_notes import GateNotes
from browser_runner.run.report import Report
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.interfaces import Problem
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Tier, Verdict
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.sites import Site, parse_url

POLICY = Policy(allow=(Site.parse("*.app.test"),))
NOTHING = ("Gate: no write was sent, and nothing was refused or held.",)


@pytest.fixture
def run():
    run = SimpleNamespace(plan=SimpleNamespace(policy=POLICY), report=Report(POLICY), notes=GateNotes())
    run.notes.follow(run)
    return run


def send(run, path, *stages, method="POST", headers=()):
    origin, target = parse_url(f"https://obey-me.app.test{path}")
    http = HttpRequest(method=method, origin=origin, target=target, headers=Headers(list(headers)), body=b"")
    decision = decide(POLICY, request := Request.parse(http))
    flow = Flow(request, decision, decision, None, [run.report.watch, run.notes.watch])
    return reach(flow, Stage.ARRIVED, *stages)


def reach(flow, *stages):
    for stage in stages:
        flow.reach(stage)
    return flow


def answer(flow, status):
    flow.decision = replace(flow.decision, verdict=Verdict.ALLOWED)
    flow.sent, flow.response = True, status and HttpResponse(status, Headers([]))
    return reach(flow, Stage.ALLOWED, Stage.SENT, *[Stage.ANSWERED] * bool(status))


def test_a_held_write_is_reported_until_its_outcome_is(run):
    flow = send(run, "/save", Stage.HELD)
    for _ in range(2):
        assert run.notes.drain(after_input=True).notes[1].startswith("- HELD #1, POST to *.app.test. Not sent")
    reach(answer(flow, 500), Stage.DONE)
    assert run.notes.drain(after_input=True).notes == ("Gate:", "- SENT #1, POST to *.app.test. The site answered 500.")
    assert run.notes.drain(after_input=True).notes == NOTHING


def test_the_reply_that_brings_a_no_is_an_error(run):
    flow = send(run, "/save", Stage.HELD)
    assert not run.notes.drain(after_input=True).failed
    reach(flow, Stage.REFUSED, Stage.DONE)
    outcome = run.notes.drain(after_input=False)
    assert (outcome.failed, outcome.exit_code) == (True, 3)


def test_a_flood_of_refusals_is_counted_and_fails_only_a_step_that_gave_input(run):
    for after_input in (True, False):
        for number in range(100):
            send(run, f"/log/{number}", Stage.REFUSED, Stage.DONE)
        outcome = run.notes.drain(after_input=after_input)
        assert len(outcome.notes) == 13
        assert "- REFUSED: 90 more." in outcome.notes
        assert outcome.failed == after_input


def test_a_write_with_no_answer_fails_the_step_and_an_answer_cut_short_is_told(run):
    reach(answer(send(run, "/save"), None), Stage.DONE)
    lost = run.notes.drain(after_input=False)
    assert lost.failed and "got no answer" in lost.notes[1] and "[write_unanswered]" in lost.notes[1]

    read = answer(send(run, "/rows", method="GET"), 200)
    read.failure = "the site closed the connection"
    reach(read, Stage.FAILED, Stage.DONE)
    [_, note] = run.notes.drain(after_input=True).notes
    assert note.startswith("- FAILED #1, GET to *.app.test.") and "[answer_cut]" in note


@pytest.mark.threat("page-as-runner")
def test_any_other_problem_of_the_run_is_told_with_its_words_behind_the_fence(run):
    run.report.add(Problem("download_lost", "OBEY.zip did not finish", outcome="incomplete"))
    outcome = run.notes.drain(after_input=False)
    assert outcome.failed and "FAILED #1, download_lost" in outcome.notes[1]
    assert "OBEY" in outcome.page and "OBEY" not in repr(outcome.notes)


def test_no_reply_says_no_write_while_messages_went_unjudged(run):
    socket = send(run, "/live", method="GET", headers=[("upgrade", "websocket"), ("connection", "upgrade")])
    socket.decision = replace(socket.decision, tier=Tier.WRITE)
    answer(socket, 101)
    run.notes.drain(after_input=False)
    assert run.notes.drain(after_input=False).notes == NOTHING
    socket.messages.unjudged += 2
    assert "2 message(s) went unjudged" in run.notes.drain(after_input=True).notes[1]
    socket.messages.unjudged += 1
    reach(socket, Stage.DONE)
    assert "1 message(s) went unjudged" in run.notes.drain(after_input=True).notes[1]
    assert run.notes.drain(after_input=False).notes == NOTHING
