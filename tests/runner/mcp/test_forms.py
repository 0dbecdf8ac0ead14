"""What a returned form counts as."""

from types import SimpleNamespace

import pytest
from mcp_types import ElicitResult

from browser_runner.approvals.queue import Question
from browser_runner.mcp import forms
from browser_runner.mcp.questions import OpenQuestion
from browser_runner_proxy.interfaces import RuleChoices

TIERS = ("read", "write", "deny")
CHOICES = RuleChoices({tier: {"match": "POST app.test/rows", "tier": tier} for tier in TIERS}, TIERS)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(forms, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def waiting(replies, id="question-id", **more):
    about = (id, "run-id", "agent", None, None, "request", "POST", "https://app.test/rows", "why", (), 0, 1)
    question = Question(*about, choices=CHOICES, session="work", policy="digest", **more)
    return OpenQuestion(question, SimpleNamespace(done=lambda: False, set_result=replies.append), 0, console_at=10**9)


@pytest.mark.threat("form-approval")
@pytest.mark.parametrize(
    ("seconds", "action", "content", "counts_as"),
    [
        (5, "accept", {"approve": True}, (True, None, "write")),
        (5, "accept", {"approve": False}, (False, None, "write")),
        (5, "decline", None, (False, None, "write")),
        (0.1, "decline", None, None),
        (0.1, "accept", {"covers": "only this request"}, None),
        (0.1, "accept", {"approve": True}, (True, None, "write")),
        (0.1, "accept", {"approve": True, "covers": "all like it from now on, as reads"}, (True, "run", "read")),
        (5, "cancel", {"approve": True}, None),
        (5, "accept", {}, None),
        (5, "accept", {"approve": "yes"}, None),
        (5, "accept", {"approve": True, "covers": "all like it from now on, as reads"}, (True, "always", "read")),
        (5, "accept", {"approve": True, "covers": "all like it in this run, as writes"}, (True, "run", "write")),
        (5, "accept", {"approve": False, "covers": "all like it in this run, as writes"}, (False, None, "write")),
        (5, "accept", {"approve": True, "covers": "refuse all like it in this run"}, (False, "run", "write")),
        (5, "accept", {"approve": True, "covers": "all like it from now on, as writes"}, (True, None, "write")),
    ],
)
def test_only_a_persons_reply_is_an_answer(clock, seconds, action, content, counts_as):
    replies = []
    [form] = forms.forms_for([question := waiting(replies)])
    clock.now += seconds
    form.settle(ElicitResult(action=action, content=content))
    assert [(reply.approved, reply.like, reply.tier) for reply in replies] == ([counts_as] if counts_as else [])
    assert all(("automatic" in reply.by) == (seconds < 1) for reply in replies)
    assert not any(reply.from_operator for reply in replies)
    assert (question.console_at == 0) == (counts_as is None)


def test_a_burst_is_one_form_that_shows_its_rules_and_offers_no_lasting_write():
    replies = []
    [form] = forms.forms_for([waiting(replies, f"question-{number}", listable=True) for number in range(3)])
    assert "3 kinds of request" in form.message and 'match = "POST app.test/rows"' in form.message
    assert "question-" not in form.message
    assert [label for label in form.schema["properties"]["covers"]["enum"] if "writes" in label] == [
        "all like it in this run, as writes"
    ]
    form.settle(ElicitResult(action="accept", content={"approve": True}))
    assert len(replies) == 3
