"""Recording and undoing through a real gate, with an HTTP client in the sandbox's place."""

import asyncio
import contextlib
import json

import pytest

from browser_runner.errors import InputError
from browser_runner.policy_tools.load import PolicyDraft
from browser_runner.run.journal import Journal
from browser_runner.run.plan import make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.store import runs
from browser_runner.undo.batch import Batch, Tracker
from browser_runner.undo.rounds import base_plan, into_rounds
from browser_runner.undo.writes import PastRun, plan_lines
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.schema import policy_from_table
from tests.support.gate import ScriptedPerson, live_gate
from tests.support.policy import request
from tests.support.site import Response, redirect
from tests.support.stores import on_disk

pytestmark = pytest.mark.anyio

RUN = "0123456789ab"


@pytest.fixture
def notes(site):
    server = site()
    server.route("/notes", lambda request: {"id": len(server.seen("/notes"))})
    server.rules = [{"match": f"POST {server}/notes", "tier": "write", "undo": "DELETE /notes/{json.id}"}]
    return server


@contextlib.asynccontextmanager
async def recorded(store, *sites, rules, person=None, **options):
    """A client whose writes are those of the run RUN."""
    policy = policy_from_table({"allow": list(map(str, sites)), "rule": rules})
    plan = make_plan(RunSpec(**options), store, draft=PolicyDraft(policy, ("",) * len(rules)))
    with runs.register(store, RUN, "agent", None):
        async with live_gate(*sites, rule=rules, person=person) as live, live.client() as client:
            live.gate.watchers.append(Journal(store, RUN, plan).watch)
            yield client


async def undo(store, site, *rules):
    """Send what is pending as far as the first problem, and return that."""
    past = PastRun.find(store, RUN)
    batch, problems = Batch(past.pending()), []
    only = batch.policy(policy_from_table({"allow": [site.name], "rule": list(rules)}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.gate.policy_from_table", lambda table: only)
        async with live_gate() as live, live.client() as client:
            live.gate.watchers.append(Tracker(past, batch, lambda write, problem: problems.append(problem)).watch)
            for each in json.loads(batch.job().args[0]):
                await client.request(each["method"], each["url"], headers=each["headers"], content=each["body"])
                if any(problems):
                    return problems[-1]
    return None


def shown(store):
    past = PastRun.find(store, RUN)
    return "\n".join(plan_lines(past, past.pending()))


async def test_a_run_that_only_reads_or_is_refused_records_nothing(sqlite_store, notes):
    async with recorded(sqlite_store, notes, rules=notes.rules) as client:
        assert (await client.get(notes.url("/"))).status_code == 200
        assert (await client.post(notes.url("/other"))).status_code == 403
    assert sqlite_store.execute("SELECT * FROM run_records") == []
    assert PastRun.find(sqlite_store, RUN).writes == []


@pytest.mark.threat("lost-undo")
async def test_the_plan_accounts_for_every_write(sqlite_store, notes, raw_site, runner_home):
    silent, person = raw_site(b""), ScriptedPerson()
    notes.route("/full", "no", status=409)
    rules = [
        *notes.rules,
        {"match": f"POST {notes}/full", "tier": "write", "undo": "DELETE /full"},
        {"match": f"POST {notes}/tag", "tier": "write", "undo": {"request": "POST /untag", "form": {"n": "{field.n}"}}},
        {"match": f"POST {silent}/", "tier": "write", "undo": "DELETE /"},
    ]
    async with recorded(sqlite_store, notes, silent, rules=rules, person=person) as client:
        await client.post(notes.url("/notes"))
        await asyncio.gather(client.post(notes.url("/pay")), person.answer("approved"))
        await client.post(silent.url("/"))
        await client.post(notes.url("/full"))
        await client.post(notes.url("/tag"), data={"n": "confidential\x1b[2J"})
        with pytest.raises(InputError, match=f"runner stop {RUN}"):
            PastRun.find(sqlite_store, RUN)

    assert shown(sqlite_store).splitlines() == [
        "To reverse, newest first:",
        f"  5. POST {notes}/tag",
        f"       send POST {notes.url('/untag')}",
        "            n=confidential%1B%5B2J",
        f"  1. POST {notes}/notes",
        f"       send DELETE {notes.url('/notes/1')}",
        "Cannot be reversed:",
        f"  4. POST {notes}/full",
        "       the site answered 409, so it may have changed nothing",
        f"  2. POST {notes}/pay (approved by operator)",
        "       no rule covered it",
        "Outcome unknown:",
        f"  3. POST {silent}/",
        "       it was sent and got no answer, so it may or may not have taken effect: look at the site",
    ]
    assert b"confidential" not in on_disk(runner_home)
    past = PastRun.find(sqlite_store, RUN)
    assert [write.number for write in past.pending(skip=[5])] == [1]
    with pytest.raises(InputError, match="no such write"):
        past.pending(skip=[6])


@pytest.mark.threat("unseen-undo")
async def test_the_gate_lets_through_the_planned_requests_once_each_and_nothing_else(sqlite_store, notes):
    rules = [{**notes.rules[0], "undo": {"request": "POST /notes/{json.id}/delete", "form": {"sure": "yes"}}}]
    async with recorded(sqlite_store, notes, rules=rules) as client:
        await client.post(notes.url("/notes"))
    past = PastRun.find(sqlite_store, RUN)
    (only_round,) = into_rounds(past.pending())
    policy = only_round.plan(base_plan(past, {})).policy

    def reason(line, used=(), **how):
        return decide(policy, request(line, origin=notes.origin, **{"form": "sure=yes"} | how), dict(used)).reason

    assert reason("POST /notes/1/delete") == "planned"
    assert {
        reason("POST /notes/1/delete", used=dict.fromkeys(policy.undo_plan.requests.values(), 1)),
        reason("POST /notes/2/delete"),
        reason("POST /notes/1/delete?all=1"),
        reason("POST /notes/1/delete", form="sure=yes&all=1"),
        reason("POST /notes/1/delete", headers={"X-HTTP-Method-Override": "PURGE"}),
        reason("POST /notes"),
        reason("GET /", form=None),
    } == {"not_planned"}


@pytest.mark.threat("steered-undo")
async def test_the_gate_holds_an_undo_to_the_deny_rules(sqlite_store, notes):
    async with recorded(sqlite_store, notes, rules=notes.rules) as client:
        for _ in range(2):
            await client.post(notes.url("/notes"))
    kept = {"name": "keep", "match": f"DELETE {notes}/notes/1", "tier": "deny"}
    asks = {"match": f"DELETE {notes}/notes/*", "tier": "high"}

    assert await undo(sqlite_store, notes, kept, asks) == 'the rule "keep" is deny'
    assert [each.path for each in notes.seen(method="DELETE")] == ["/notes/2"]


async def test_the_plan_lists_an_undo_that_would_be_refused_as_not_reversible(sqlite_store, notes):
    kept = {"name": "keep", "match": f"DELETE {notes}/notes/2", "tier": "deny"}
    garbled = {"match": f"POST {notes}/tag", "tier": "write", "undo": "POST /untag?_method={field.n}"}
    async with recorded(sqlite_store, notes, rules=[*notes.rules, kept, garbled]) as client:
        for path in ("/notes", "/notes", "/tag"):
            await client.post(notes.url(path), data={"n": "7"})

    assert shown(sqlite_store).splitlines() == [
        "To reverse, newest first:",
        f"  1. POST {notes}/notes",
        f"       send DELETE {notes.url('/notes/1')}",
        "Cannot be reversed:",
        f"  3. POST {notes}/tag",
        "       its undo would be refused: a method override does not name one method",
        f"  2. POST {notes}/notes",
        '       its undo would be refused: the rule "keep" is deny',
    ]


@pytest.mark.threat("lost-undo")
@pytest.mark.parametrize(
    ("reply", "problem", "is_tried_again"),
    [
        (Response("gone", 404), "the site answered 404", True),
        (redirect("/user/login?next=/notes", 303), "the site asked for a sign-in", True),
        (redirect("/notes/2/", 308), "the site answered 308", True),
        (Response("late", 504), "the site answered 504", False),
    ],
)
async def test_only_an_undo_that_surely_did_nothing_is_sent_again(sqlite_store, notes, reply, problem, is_tried_again):
    async with recorded(sqlite_store, notes, rules=notes.rules) as client:
        for _ in range(3):
            await client.post(notes.url("/notes"))
    replies = [reply, redirect("/notes", 303)]
    notes.route("/notes/2", lambda request: replies.pop(0))

    assert await undo(sqlite_store, notes) == problem
    assert await undo(sqlite_store, notes) is None

    sent = [each.path[-1] for each in notes.seen(method="DELETE")]
    assert sent == (["3", "2", "2", "1"] if is_tried_again else ["3", "2", "1"])
    assert ("Outcome unknown:\n  2." in shown(sqlite_store)) != is_tried_again
    assert PastRun.find(sqlite_store, RUN).pending() == []


async def test_a_login_that_was_not_stored_must_be_given_again(sqlite_store, notes, state_file):
    state = state_file(notes, cookies={"sid": "real-login-0123456789abcdef"})
    async with recorded(sqlite_store, notes, rules=notes.rules, state=state, actor="agent") as client:
        await client.post(notes.url("/notes"))
    past = PastRun.find(sqlite_store, RUN)

    assert "real-login" not in repr(past.setup)
    with pytest.raises(InputError, match="Give it again: --state FILE"):
        base_plan(past, {"state": None})
    plan = base_plan(past, {"state": state})
    assert (plan.actor, plan.login.own.read().login.cookies[0].name) == ("agent", "sid")


@pytest.mark.threat("steered-undo")
async def test_a_job_cannot_write_the_header_that_carries_an_undos_key(sqlite_store, notes, monkeypatch):
    monkeypatch.setenv("API_KEY", "real-key-0123456789abcdef")
    async with recorded(sqlite_store, notes, rules=notes.rules, secret=[f"API_KEY={notes}"]) as client:
        for value in ("Bearer stand-in", "Bearer mine, sudo=admin stand-in"):
            await client.post(notes.url("/notes"), headers={"authorization": value})
    keys = [write.undo["key"] for write in PastRun.find(sqlite_store, RUN).writes]
    assert keys == [None, {"variable": "API_KEY", "header": "authorization", "scheme": "Bearer"}]
    assert shown(sqlite_store).count("authorization: Bearer $API_KEY") == 1


def _reason(policy, site, line, used=(), **how):
    return decide(policy, request(line, origin=site.origin, **how), dict(used)).reason


@pytest.mark.threat("unseen-undo")
async def test_only_a_token_may_differ_from_the_plan(sqlite_store, notes):
    undo = {"request": "POST /remove", "form": {"id": "{json.id}"}, "csrf": {"page": "/notes/{json.id}", "name": "_t"}}
    async with recorded(sqlite_store, notes, rules=[notes.rules[0] | {"undo": undo}]) as client:
        await client.post(notes.url("/notes"))
    past = PastRun.find(sqlite_store, RUN)
    (only_round,) = into_rounds(past.pending())
    policy = only_round.plan(base_plan(past, {})).policy

    assert _reason(policy, notes, "GET /notes/1") == "planned"
    assert _reason(policy, notes, "POST /remove", form="id=1&_t=a%2Bb") == "planned"
    for form in ("id=1&_t=a&id=2", "id=1&_t=a;id=2", "id=2&_t=a", "id=1"):
        assert _reason(policy, notes, "POST /remove", form=form) == "not_planned"


@pytest.mark.threat("unseen-undo")
async def test_a_job_may_send_what_its_rule_declares_and_no_other_write(sqlite_store, notes, tmp_path):
    (job := tmp_path / "remove.py").write_text("def run(page): pass")
    sends = ["POST /notes/{json.id}/delete", {"match": "POST /api", "fields": {"id": "{json.id}"}, "max": 2}]
    rules = [
        notes.rules[0] | {"undo": {"job": str(job), "sends": sends}},
        {"match": f"POST {notes}/notes/*/delete", "tier": "high"},
        {"match": f"POST {notes}/api", "tier": "deny", "fields": {"all": "*"}},
    ]
    async with recorded(sqlite_store, notes, rules=rules) as client:
        await client.post(notes.url("/notes"))
    past = PastRun.find(sqlite_store, RUN)
    (only_round,) = into_rounds(past.pending())
    policy = only_round.plan(base_plan(past, {})).policy

    assert f"POST {notes.origin}/notes/1/delete {{ max = 1 }}" in shown(sqlite_store)
    assert _reason(policy, notes, "GET /notes/1") == "safe_method"
    assert (
        _reason(policy, notes, "POST /notes/1/delete") == _reason(policy, notes, "POST /api", form="id=1") == "planned"
    )
    assert _reason(policy, notes, "POST /notes/1/delete", dict.fromkeys(policy.undo_plan.sends, 1)) == "rule"
    assert (
        _reason(policy, notes, "POST /notes/2/delete")
        == _reason(policy, notes, "POST /api", form="id=1&all=1")
        == "rule"
    )
    for line, form in [("POST /notes", ""), ("POST /api", "id=2"), ("POST /api", "id=1&admin=1")]:
        assert _reason(policy, notes, line, form=form) == "no_rule"
