"""Each finding, beside a set-up that passes. No sandbox is started."""

from dataclasses import replace
from pathlib import Path

import pytest

from browser_runner.check.isolation import Seen, judge
from browser_runner.check.login import login_items
from browser_runner.check.reach import reach_items
from browser_runner.check.trial import Trial
from browser_runner.policy_tools.load import PolicyDraft
from browser_runner.run.plan import Caller, make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.importers.read import read_login
from browser_runner.sessions.vault import Vault
from browser_runner.settings import Settings
from browser_runner_proxy.policy.sites import Site
from tests.support.policy import SITE, policy, rule
from tests.support.state import cookie, write_state

POLICIES = Path(__file__).parents[3] / "examples/policies"
UNDO = "POST /undo"


@pytest.fixture
def look(sqlite_store):
    def look(under=None, **options):
        draft = under and PolicyDraft(under, ("",) * len(under.rules))
        plan = make_plan(RunSpec(**options), sqlite_store, draft=draft, caller=Caller.ATTENDED_PROGRAM)
        return [*login_items(plan, sqlite_store), *reach_items(plan, sqlite_store)]

    return look


@pytest.fixture
def state(tmp_path):
    cookies = [cookie(SITE, "sid", "real-login-0123456789abcdef"), cookie(SITE, "csrftoken", "visible-value")]
    return write_state(tmp_path / "state.json", {"cookies": cookies, "origins": []})


def flagged(items):
    assert all(finding.fix for item in items for finding in item.findings if finding.status != "pass")
    return {item.id: item.status for item in items if item.status != "pass"}


def text(items):
    return "\n".join(line for item in items for line in item.lines())


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (rule("POST /*/issues/*/comments", undo=UNDO), {}),
        (rule("POST /**/comments", undo=UNDO), {}),
        (rule("POST /graphql", "read", graphql="query"), {}),
        (rule("DELETE /notes/*", "high"), {}),
        (rule("POST /*/comments"), {"recovery": "confirm"}),
        (rule("POST /search", "read"), {"actions": "confirm"}),
        (rule("PUT /api/contents/**", undo=UNDO), {"actions": "confirm"}),
        (rule("POST /api/v1/**", undo=UNDO), {"actions": "fail"}),
        (rule("* /**", undo=UNDO), {"actions": "fail"}),
        (rule("POST|DELETE /notes/*", undo=UNDO), {"high-impact": "fail"}),
        (rule("POST /orders/*/pay", undo=UNDO), {"high-impact": "fail"}),
        (rule("POST /api.php", fields={"action": ["edit", "delete"]}, undo=UNDO), {"high-impact": "fail"}),
        (rule("GET /api.php", "read", fields={"action": "delete"}), {"high-impact": "fail"}),
        (rule("POST /graphql", graphql="mutation addNote publish*", undo=UNDO), {"high-impact": "fail"}),
        (rule("POST /notes", despite=["recipient"], undo=UNDO), {"high-impact": "fail"}),
        (rule("POST /graphql", graphql="mutation", undo=UNDO), {"high-impact": "confirm"}),
        (rule("POST /orders/*/pay", max=1, undo=UNDO), {"high-impact": "confirm"}),
        (rule("POST /pay", fields={"amount": {"max": 100}}, undo=UNDO), {"high-impact": "confirm"}),
        (rule("POST /send", fields={"to": "*"}, undo=UNDO), {"high-impact": "fail"}),
        (rule("DELETE /api/**", max=5, undo=UNDO), {"actions": "fail", "high-impact": "fail"}),
        (rule("POST /notes", uploads=True, undo=UNDO), {"high-impact": "confirm"}),
    ],
)
def test_rules(look, written, expected):
    assert flagged(look(policy(written))) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"allow": ["mailchimp.com", "localhost:3000"], "assets": ["cdn.example.com"]}, {}),
        ({"allow": ["*"]}, {"sites": "fail"}),
        ({"allow": ["*.example.com"]}, {"sites": "fail"}),
        ({"allow": ["localhost:*"]}, {"sites": "fail"}),
        ({"allow": ["outlook.office.com"]}, {"sites": "fail"}),
        ({"allow": ["webmail.example.com"]}, {"sites": "fail"}),
        ({"assets": ["*.example.com"]}, {"sites": "confirm"}),
        ({"tunnel": ["shop.example.com"]}, {"sites": "confirm"}),
        ({"private": [SITE]}, {"sites": "confirm"}),
        ({"tools": ["browser_evaluate"]}, {"tools": "confirm"}),
    ],
)
def test_sites_and_tools(look, keys, expected):
    assert flagged(look(policy(**keys))) == expected


def test_a_task_in_a_mailbox_passes_once_its_author_has_narrowed_it(look):
    fields = {"_action": "send", "_to": {"emails": ["*@client.example"]}}
    reply = {"match": "POST mail.example.com/", "tier": "write", "fields": fields}
    found = flagged(look(policy(reply, allow=["mail.example.com"])))
    assert found == dict.fromkeys(["high-impact", "sites", "recovery"], "confirm")
    assert flagged(look(policy(reply, allow=["mail.example.com", SITE])))["sites"] == "fail"


@pytest.mark.parametrize("name", ["gitea", "django-admin", "jupyterlab"])
def test_no_example_policy_fails(look, name):
    items = look(policy=POLICIES / f"{name}.toml")
    assert "fail" not in flagged(items).values(), text(items)


@pytest.mark.parametrize(
    ("name", "value", "fails"),
    [
        ("GITHUB_TOTP", "anything", True),
        ("X", "JBSWY3DPEHPK3PXP", True),
        ("X", "otpauth://totp/a?secret=JBSWY3DP", True),
        ("SHOP_PASSWORD", "hunter2hunter2", True),
        ("OPENAI_API_KEY", "sk-0123456789", True),
        ("HOTPOT_KEYBOARD", "INTERNATIONALISATION", False),
        ("MAX_TOKENS", "2000", False),
    ],
)
def test_the_environment_is_named_and_never_quoted(look, name, value, fails):
    items = look(env={name: value})
    assert flagged(items) == ({"environment": "fail"} if fails else {})
    assert value not in text(items)


def test_a_login_is_described_by_name(look, state, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "real-key-0123456789abcdef")
    items = look(policy(), state=state, secret=("MODEL_KEY=api.example.com",))
    assert flagged(items) == {"account": "confirm", "expiry": "confirm", "secrets": "confirm"}
    assert "stand-ins: cookie sid, $MODEL_KEY\n" in text(items)
    assert "as they are: cookie csrftoken\n" in text(items)
    assert not any(value in text(items) for value in ("real-", "visible-value"))


def test_state_that_others_or_a_repository_can_get_fails(look, state, runner_home):
    state.chmod(0o644)
    assert f"chmod go= {state}" in text(look(policy(), state=state))
    assert flagged(look()) == {}
    (runner_home.parent / ".git").mkdir()
    assert flagged(look()) == {"state": "fail"}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({}, {}),
        ({"ttl": 90 * 86400}, {"expiry": "confirm"}),
        ({"granted": True}, {"profile": "fail"}),
        ({"account": "site-admin@example.com"}, {"account": "fail"}),
        ({"actor": "another"}, {"account": "fail"}),
    ],
)
def test_sessions(look, sqlite_store, state, terms, expected):
    Vault(sqlite_store).save("app", read_login(state, [Site.parse(SITE)])[0], **{"ttl": 3600} | terms)
    assert flagged(look(session=("app",), actor="agent")) == {"account": "confirm", "secrets": "confirm"} | expected


def test_a_policy_that_the_job_could_replace_fails(look, tmp_path):
    (file := tmp_path / "policy.toml").write_text("")
    assert flagged(look(policy=file, out=tmp_path / "out")) == {}
    assert flagged(look(policy=file, out=tmp_path)) == {"page-text": "fail"}


JOB = {"CapEff": "0000", "CapPrm": "0000", "CapBnd": "0000", "NoNewPrivs": "1", "Seccomp": "2"}
JOB |= {"NSpid": "9", "Seccomp_filters": "1"}
ROOT = {"at": "/", "type": "overlay", "read_only": True}
SEEN = {
    "interfaces": ["lo", "sit0"],
    "routes": 0,
    "mounts": [ROOT, {"at": "/tmp", "type": "tmpfs", "read_only": False}],
    "uid": 0x7000_0001,
    "job": JOB,
    "renderers": [{"NSpid": "30\t1", "Seccomp_filters": "2"}],
    "memory": 1 << 30,
}
TRIAL = Trial("id", "", True, False, 0, True, False)


@pytest.mark.parametrize(
    ("seen", "trial", "fails"),
    [
        ({}, {}, None),
        ({"interfaces": ["lo", "eth0"]}, {}, "network"),
        ({"routes": 1}, {}, "network"),
        ({}, {"forbidden_connections": 1}, "network"),
        ({"mounts": [ROOT | {"read_only": False}]}, {}, "files"),
        ({"mounts": [ROOT, {"at": "/home", "type": "ext4", "read_only": True}]}, {}, "files"),
        ({"mounts": [ROOT, {"at": "/run/docker.sock", "type": "tmpfs", "read_only": False}]}, {}, "files"),
        ({"uid": 0}, {}, "privileges"),
        ({"job": JOB | {"CapBnd": "0020"}}, {}, "privileges"),
        ({"job": JOB | {"Seccomp": "0"}}, {}, "privileges"),
        ({"job": JOB | {"NoNewPrivs": "0"}}, {}, "privileges"),
        ({"renderers": []}, {}, "chromium"),
        ({"renderers": [JOB]}, {}, "chromium"),
        ({}, {"login_entered": True}, "stand-ins"),
        ({}, {"login_arrived": False}, "stand-ins"),
        ({}, {"log_has_secret": True}, "audit"),
        ({}, {"log_is_intact": False}, "audit"),
    ],
)
def test_each_missing_wall_fails(seen, trial, fails):
    items = list(judge(replace(TRIAL, **trial), Seen(**SEEN | seen), Settings()))
    assert flagged(items) == ({fails: "fail"} if fails else {})
