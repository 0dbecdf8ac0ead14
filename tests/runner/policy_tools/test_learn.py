import re
import tomllib

import pytest
from click.testing import CliRunner

from browser_runner.audit.log import open_log
from browser_runner.cli.policy import policy as policy_command
from browser_runner.settings import load_settings
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner_proxy.interfaces import Event
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.near_miss import logged_limits
from browser_runner_proxy.policy.schema import policy_from_table
from tests.support.policy import SITE, policy, request, rule, tier


def learn_from(under, approved, refused=()):
    """Log the requests as a run would in which a person says yes to the first group, and draft a policy."""
    run_id = new_id()
    with (
        Store.open(load_settings()) as store,
        runs.register(store, run_id, "agent", None, 'Say "hi"\n[[rule]]'),
        open_log(store, run_id, "agent", None) as log,
    ):
        for asked in [*approved, *refused]:
            decision = decide(under, asked)
            went = decision.verdict == "allowed" or (decision.verdict == "ask" and asked in approved)
            facts = {"method": asked.method, "tier": decision.tier, "reason": decision.reason}
            action = (decision.rule and decision.rule.name) or "write"
            word = "allowed" if went else "denied"
            details = asked.audit_details() | logged_limits(decision, asked)
            log.write(Event(asked.http.origin.site, action, asked.http.path, word, details=details, **facts))
    text = CliRunner().invoke(policy_command, ["learn", run_id[:6]], catch_exceptions=False).stdout
    return text, policy_from_table(tomllib.loads(text))


def test_the_draft_covers_what_went_and_little_else():
    under = policy(rule("POST /files", name="attach", uploads=True), allow=[SITE, "cdn.example.org", "api.example.org"])
    went = [
        request("GET /", headers={"Sec-Fetch-Dest": "document"}),
        request("GET /logo.png", headers={"Sec-Fetch-Dest": "image"}),
        request("GET /a.js", origin="https://cdn.example.org", headers={"Sec-Fetch-Dest": "script"}),
        request("GET /me", origin="https://api.example.org", headers={"Sec-Fetch-Dest": "empty"}),
        request("POST /issues/7/comments", form="body=private+words"),
        request("POST /issues/8/comments"),
        request("POST /api.php", form="action=edit"),
        request("POST /notes/0f8fad5b-d9cb-469f-a165-70867728950e", form="_method=patch"),
        request("POST /graphql", json={"query": "{ me }"}),
        request("POST /graphql", json={"query": "mutation { addLabel }"}),
        request("POST /files", parts=[("file", ("a.txt", "a"))]),
    ]
    text, draft = learn_from(under, went)
    assert [str(site) for site in draft.allow] == ["api.example.org", SITE]
    assert [str(site) for site in draft.assets] == ["cdn.example.org"]
    assert (draft.actor, draft.task) == ("agent", 'Say "hi"\n[[rule]]')
    assert {decide(draft, asked).verdict for asked in went} == {"allowed"}
    assert len(draft.rules) == 5
    assert str(decide(draft, went[-1]).rule) == "attach"
    assert "private words" not in text
    assert tier(draft, "POST /issues/99/comments") == "write"
    assert tier(draft, "POST /api.php", form="action=move") == "high"
    assert tier(draft, "POST /graphql", json={"query": "mutation { close }"}) == "high"


def test_what_was_refused_or_tripped_is_commented_out_and_works_once_uncommented():
    tripped = [request("POST /issues/7/delete"), request("POST /repo", form="private=on"), request("GET /logout")]
    refused = [request("POST /star"), request("GET /", origin="https://example.org")]
    text, draft = learn_from(policy(), tripped, refused)
    assert (draft.rules, [str(site) for site in draft.allow]) == ((), [SITE])
    opened = policy_from_table(tomllib.loads(re.sub(r'(?m)^( *)# (?=\[\[|\w+ = |")', r"\1", text)))
    assert {decide(opened, asked).verdict for asked in tripped + refused} == {"allowed"}


@pytest.mark.threat("hint-injection")
def test_a_job_cannot_write_its_own_rules_into_the_draft():
    hostile = [
        request('POST /**/*/a"%0Atier%20=%20%22read%22%1B[2J'),
        request("GET /", origin="https://*.example.org"),
        request("POST /a//b"),
    ]
    text, draft = learn_from(policy(allow=[SITE, "*.example.org"]), hostile)
    assert "\x1b" not in text
    assert [str(site) for site in draft.allow] == [SITE]
    assert [rule.path.wildcards for rule in draft.rules] == [0]


def test_where_one_script_does_everything_the_everyday_work_stays_switched_on():
    edit = request("POST /index.php?title=Notes&action=submit")
    delete = request("POST /index.php?title=Special:RevisionDelete&action=submit")
    _, draft = learn_from(policy(rule("* /**")), [request("GET /logo.svg"), edit, delete])
    assert [found.match for found in draft.rules] == [f"POST {SITE}/index.php"]
    assert [decide(draft, asked).verdict for asked in (edit, delete)] == ["allowed", "ask"]


def test_a_draft_suggests_reads_and_keeps_the_limits_of_the_rule_that_was_near():
    under = policy(rule("POST /acme/app/notes", name="note", max=5, fields={"board": "drafts-*"}))
    text, draft = learn_from(
        under, [request("POST /api/runs/filter"), request("POST /acme/web/notes", form="board=drafts-1")]
    )
    assert [(found.tier, found.max) for found in draft.rules] == [("read", None), ("write", 5)]
    assert 'the limits of the rule "note"' in text
    assert [tier(draft, "POST /acme/web/notes", form=f"board={name}") for name in ("drafts-2", "live")] == [
        "write",
        "high",
    ]
