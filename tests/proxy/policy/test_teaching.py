import json
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.drafts import rule_lines
from browser_runner_proxy.policy.facts import Facts, Taught
from browser_runner_proxy.policy.hints import hint
from browser_runner_proxy.policy.messages import admits_message, send_pattern
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.schema import policy_digest, rule_from_table, rule_to_table
from browser_runner_proxy.policy.shape import general_path
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.policy.teaching import CannotTeach, find_background, make_offer, offers_for
from tests.support.policy import CARELESS, SITE, policy, request, rule

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
STORED = {"persistedQuery": {"version": 1, "sha256Hash": "ab" * 32}}


def teach(tier, line, always=False, **how):
    taught = make_offer(policy(), request(line, **how)).rule(tier, always)
    assert rule_from_table(json.loads(json.dumps(rule_to_table(taught)))) == taught
    assert rule_from_table(tomllib.loads("\n".join(rule_lines(rule_to_table(taught))))["rule"][0]) == taught
    return taught


def reason(taught, line, under=None, used=(), **how):
    return decide(under or policy(), request(line, **how), dict(used), Facts(Taught(tuple(taught)))).reason


def test_only_numbers_uuids_and_hashes_are_left_open():
    ids = f"/7/{UUID}/4f3a9c1/xK3mP9qL2vN8rT5wZ7/7.json/PROJ-12/2024-01-31/{{token}}"
    assert general_path(ids) == "/*/*/*/*/*.json/PROJ-*/*/*"
    names = "/v1/oauth2/acme/create_flow_run_from_deployment_v2/getUserByIdList/quarterly-report"
    assert general_path(names) == names


@pytest.mark.threat("stretched-shape")
@pytest.mark.parametrize(
    ("example", "alike", "others"),
    [
        ("POST /notes/7", f"POST /notes/{UUID}?text=a", ["POST /notes/lock", "PUT /notes/7", "POST /notes/7?do=x"]),
        ("POST /?action=save", "POST /?action=save&a=1", ["POST /?action=move", "POST /?action=save&task=x", "POST /"]),
        ("POST /?route=/t/7", "POST /?route=/t/8", ["POST /?route=/t/7/move", "POST /?route=/t/all"]),
        ("POST /u?email=a&role=x", "POST /u?role=y", ["POST /u?role=x&admin=1", "POST /u?role=x&_method=PUT"]),
        ("POST /?actionName=get", "POST /?actionName=get&a=1", ["POST /?actionName=close"]),
        ("POST /?id=1", "POST /?id=2", ["POST /?id=1&action_type=close", "POST /?id=1&methodname=close"]),
        ("POST /keys/7", "POST /keys/8", ["POST /keys/7?password=a"]),
        ("GET /x?_csrf=a", "GET /x?_csrf=b", ["GET /x?_csrf=a&delete=1", "GET /x?_csrf=a&action=hide"]),
    ],
)
def test_a_yes_covers_its_shape_and_nothing_else(example, alike, others):
    taught = [teach(Tier.WRITE, example)]
    assert reason(taught, example) == reason(taught, alike) == "taught"
    assert "taught" not in [reason(taught, other) for other in others]


@pytest.mark.threat("stretched-shape")
def test_a_read_admits_only_the_field_names_that_were_seen():
    first, second = (request("POST /api", json=body) for body in ({"limit": 1}, {"sort": "a"}))
    taught = [make_offer(policy(), first, alike=[second]).rule(Tier.READ, always=True)]
    assert reason(taught, "POST /api", json={"limit": 5, "sort": "b"}) == "taught"
    assert reason(taught, "POST /api", json={"limit": 5, "title": "b"}) == "no_rule"
    assert reason(taught, "POST /api?title=b", json={"limit": 5}) == "no_rule"
    assert reason(taught, "POST /api", body=b"\x00\x01", type="application/x-protobuf") != "taught"


@pytest.mark.threat("stretched-shape")
def test_only_a_path_named_like_a_read_also_admits_paging_and_its_own_criteria():
    def reasons(line):
        taught = [teach(Tier.READ, line, json={})]
        return [reason(taught, line, json={name: {"id": 1}}) for name in ("limit", "orders", "order")]

    assert reasons("POST /orders/count") == ["taught", "taught", "no_rule"]
    assert "taught" not in reasons("POST /orders/rpc") + reasons("POST /orders/list?action=get")


@pytest.mark.threat("stretched-shape")
def test_graphql_and_headers_are_part_of_the_shape():
    def call(text):
        return {"json": {"query": text}}

    taught = [
        teach(Tier.WRITE, "POST /q", **call("mutation { addNote }")),
        teach(Tier.READ, "POST /graphql", json={"extensions": STORED}),
        teach(Tier.READ, "POST /soap", headers={"X-Amz-Target": "Blog.GetPost"}),
    ]
    assert reason(taught, "POST /q", **call("mutation { addNote(a: 1) }")) == "taught"
    assert reason(taught, "POST /q", **call("mutation { addNote editNote }")) == "no_rule"
    assert reason(taught, "POST /graphql", json={"extensions": STORED}) == "taught"
    assert reason(taught, "POST /graphql", json={"extensions": {"persistedQuery": {"sha256Hash": "cd"}}}) == "no_rule"
    assert reason(taught, "POST /graphql", json={"extensions": STORED, "query": "mutation { a }"}) == "no_rule"
    assert reason(taught, "POST /soap", headers={"X-Amz-Target": "Blog.GetPost"}) == "taught"
    assert reason(taught, "POST /soap", headers={"X-Amz-Target": "Blog.PutPost"}) == "no_rule"


@pytest.mark.threat("stretched-shape")
@pytest.mark.parametrize(
    ("line", "how", "why"),
    [
        ("POST /x", {"json": "{"}, "cannot be read"),
        ("POST /x", {"body": "<call/>", "type": "text/xml"}, "cannot be read"),
        ("POST /x", {"json": [{"method": "get"}, {"method": "put"}]}, "batch"),
        ("POST /x", {"json": {"methodCalls": [["Email/get", {}, "0"]]}}, "batch"),
        ("POST /x", {"json": {"m": {"operations": [{"op": "get"}]}}}, "batch"),
        ("POST /graphql", {"json": {"extensions": {"persistedQuery": {}}}}, "no fixed id"),
        ("POST /orders/7/pay", {}, "each time"),
        ("POST /x", {"form": "to=a@example.org"}, "each time"),
        ("POST /held", {}, '"POST app.example.com/held" is high'),
        ("POST /counted", {}, "allows only 0"),
    ],
)
def test_what_cannot_be_taught_says_why(line, how, why):
    offer = make_offer(policy(rule("POST /held", "high"), rule("POST /counted", max=0)), request(line, **how))
    for tier in (Tier.READ, Tier.WRITE):
        with pytest.raises(CannotTeach, match=why):
            offer.rule(tier)


@pytest.mark.threat("stretched-shape")
@pytest.mark.parametrize("line", ["POST /notes/7/delete", "DELETE /notes/7", "POST /q?sql=select+1", "GET /o/7/cancel"])
def test_a_verb_or_sql_is_taught_for_one_run_and_so_many_times(line):
    with pytest.raises(CannotTeach, match="this run only"):
        teach(Tier.WRITE, line, always=True)
    taught = teach(Tier.WRITE, line)
    assert [reason([taught], line, used={taught: n}) for n in (taught.max - 1, taught.max)] == ["taught", "over_max"]
    again = replace(make_offer(policy(), request(line), {taught: taught.max}).rule(Tier.WRITE), max=3)
    assert reason([taught, again], line, used={taught: taught.max}) == "taught"


@pytest.mark.threat("stretched-shape")
def test_a_yes_does_not_lift_a_written_rules_limit():
    under = policy(rule("POST /api/7", name="edit drafts", fields={"action": "edit", "title": "Drafts/*"}))
    assert '"edit drafts"' in make_offer(under, request("POST /api/7?action=edit&title=Home")).why_not(Tier.WRITE)
    taught = [teach(Tier.WRITE, "POST /api/8?action=edit&title=a")]
    assert [reason(taught, f"POST /api/{n}?action=edit&title=Home", under) for n in (7, 8)] == ["no_rule", "taught"]
    for other in ("POST /api/7?action=watch", "POST /api/7"):
        assert make_offer(under, request(other)).why_not(Tier.WRITE) is None


@pytest.mark.threat("stretched-shape")
def test_a_known_write_is_no_lasting_read():
    for asked in (request("DELETE /a"), request("POST /graphql", json={"query": "mutation { addNote }"})):
        assert make_offer(policy(), asked).why_not(Tier.READ)
    for asked in (request("PUT /view"), request("POST /view?_method=PATCH")):
        offer = make_offer(policy(), asked)
        assert (offer.why_not(Tier.READ), bool(offer.why_not(Tier.READ, always=True))) == (None, True)
        assert make_offer(policy(), asked, facts=Facts(granted=True)).why_not(Tier.READ)
        assert offers_for(policy(), [asked])[0].why_not(Tier.READ, always=True) is None


@pytest.mark.threat("stretched-shape")
@pytest.mark.parametrize(
    ("example", "other"),
    [
        ({"form": "action=Show+list"}, {"form": "action=Save+changes"}),
        ({"form": "cmd=1001"}, {"form": "cmd=2002"}),
        ({"form": "req[method]=get"}, {"form": "req[method]=set"}),
        ({"json": {"request": {"op": "get"}}}, {"json": {"request": {"op": "set"}}}),
        ({"json": {"a": {"b": {"action": "get"}}}}, {"json": {"a": {"b": {"action": "set"}}}}),
        ({"json": {"a": {"style": {"role": "x"}}}}, {"json": {"a": {"user": {"role": "x"}}}}),
        ({"json": {"a": 1}}, {"json": {"a": {"admin": True, "pad": [{"a": 1}] * 50_001}}}),
    ],
)
def test_a_read_does_not_cover_another_action_in_the_same_fields(example, other):
    taught = [teach(Tier.READ, "POST /x", always=True, **example)]
    assert reason(taught, "POST /x", **example) == "taught"
    assert reason(taught, "POST /x", **other) != "taught"


@pytest.mark.threat("stretched-shape")
def test_a_word_dressed_as_a_token_is_no_number():
    taught = [teach(Tier.READ, "POST /reports/12"), teach(Tier.READ, "POST /files/xK3mP9qL2vN8rT5wZ7")]
    assert reason(taught, "POST /reports/4f3a9c1") == reason(taught, "POST /files/zQ4nR8tM3wP7sU6yA5") == "taught"
    for word in ("rEcOmPuTeAlLnOw", "sync.Ab1Cd2Ef3Gh4Ij5", "sync." + "a" * 100):
        assert reason(taught, f"POST /reports/{word}") != "taught"


def test_a_yes_to_a_query_does_not_cover_sql_that_writes():
    assert reason([teach(Tier.READ, "POST /q?sql=select+1")], "POST /q?sql=drop+table+a") == "tripwire"


def test_written_rules_beat_a_taught_one_and_a_no_stands():
    yes, no = teach(Tier.WRITE, "POST /a/1"), teach(Tier.DENY, "GET /a?delete=1", always=True)
    for tier in ("high", "deny"):
        assert reason([yes], "POST /a/1", policy(rule("POST /a/*", tier))) == "rule"
    assert [reason([no], line) for line in ("GET /a?delete=2", "GET /a")] == ["standing_no", "safe_method"]


def test_the_facts_of_a_run():
    def under(line, facts, **how):
        decision = decide(
            policy(rule("POST /w"), rule("POST /r", "read"), rule("* /no", "deny")), request(line, **how), {}, facts
        )
        return decision.verdict, decision.reason

    away = {"origin": "https://example.org", "headers": {"Sec-Fetch-Dest": "document"}}
    assert under("GET /", Facts(), **away) == ("denied", "site_not_allowed")
    assert under("GET /", Facts(can_ask=True), **away) == ("ask", "site_not_allowed")
    approved = Facts(approved_sites=frozenset([parse_url(away["origin"])[0]]))
    assert [under(line, approved, **away) for line in ("GET /", "POST /")] == [
        ("allowed", "site_approved"),
        ("ask", "no_rule"),
    ]
    assert under("POST /w", Facts(granted=True)) == ("ask", "granted_session")
    assert under("POST /x", Facts(sign_in_sites=(Site.parse(SITE),))) == ("allowed", "sign_in")
    assert under("POST /token", Facts(is_token_refresh=True)) == ("allowed", "token_refresh")
    assert under("POST /no", Facts(is_token_refresh=True)) == ("denied", "rule")
    misplaced = Facts(misplaced_stand_in=True)
    assert under("POST /w", misplaced) == under("POST /x", misplaced) == ("denied", "misplaced_stand_in")
    assert under("POST /r", misplaced) == ("allowed", "rule")
    assert "lent" in make_offer(policy(), request("POST /x"), facts=Facts(granted=True)).why_not(Tier.WRITE)


def test_looking_around_offers_one_read_for_each_shape():
    socket = request("WS /events")
    seen = [request("GET /"), request("POST /runs/1/count"), request("POST /runs/2/count", form="a=1"), socket]
    count, events = offers_for(policy(), seen, messages={socket: [b'{"type": "auth", "token": "a"}', b"2"]})
    assert (count.suggested, count.rule(Tier.READ).only_fields) == (Tier.READ, ("a", "limit", "offset", "sort"))
    assert list(map(str, events.rule(Tier.READ).send)) == ["2", '{"type": "auth"*']
    assert make_offer(policy(), socket).why_not(Tier.READ)


def test_a_word_that_every_request_carries_is_background_once():
    seen = [request(f"POST /billing/{name}") for name in ("notes", "labels", "tasks")]
    facts = Facts(Taught(background=tuple(find_background(seen))))
    paths = ("/billing/notes", "/billing/billing", "/billing/refund")
    assert [decide(CARELESS, request(f"POST {path}"), {}, facts).tier for path in paths] == ["write", "high", "high"]
    assert find_background([*seen, request("POST /notes")]) == []
    assert find_background([request(f"POST /delete/{name}") for name in "abc"]) == []


def test_the_digest_changes_with_what_is_allowed_and_nothing_else():
    rules = [rule("POST /a"), rule("POST /b")]
    assert policy_digest(policy(*rules)) == policy_digest(policy(*reversed(rules), task="Another"))
    assert policy_digest(policy(*rules)) != policy_digest(policy(rules[0], rules[1] | {"max": 1}))


@pytest.mark.parametrize(
    ("message", "pattern"),
    [
        ('{"type":"ping","at":1}', '{"type":"ping"*'),
        ('{"id":7,"type":"subscribe","payload":"private"}', '{"id":*,"type":"subscribe"*'),
        ('42["typing",{"text":"private"}]', '42["typing"*'),
        ("2probe", "2probe"),
        ("SUBSCRIBE\nid:1\n\n\x00", "SUBSCRIBE\n*"),
        ("SUBSCRIBE\nid:1\n\n\x00SEND\n\n\x00", None),
        ('{"id":7,"type":"subscribe","payload":{"query":"mutation { a }"}}', None),
        ('{"msg":"method","method":"a"}', None),
        ('{"text":"private"}', None),
        ("\x0a\x03private", None),
    ],
)
def test_a_send_pattern_admits_its_message_and_quotes_none_of_its_data(message, pattern):
    assert send_pattern(message.encode()) == pattern
    if pattern:
        opened = decide(policy(rule("WS /e", "read", send=[pattern])), request("WS /e"))
        assert admits_message(opened, message.encode())
        assert not admits_message(opened, b'{"id":{"a":1,"type":"subscribe"},"type":"run"}')


steps = st.sampled_from(["a", "7", UUID, "delete", "users", "a.json", "x-7", "%2F", "é", "*", ":a", "list"])
pairs = st.tuples(st.sampled_from(["action", "a", "a[b]", "role", "route", "type", "_csrf"]), steps)
lines = st.builds(
    lambda method, path, query: f"{method} /{'/'.join(path)}?{'&'.join(map('='.join, query))}".replace("é", "%C3%A9"),
    st.sampled_from(["GET", "POST", "DELETE"]),
    st.lists(steps, max_size=3),
    st.lists(pairs, max_size=2),
)


@settings(max_examples=200)
@given(lines, lines, st.sampled_from([Tier.READ, Tier.WRITE]))
def test_a_taught_rule_admits_no_other_shape_and_no_new_tripwire(example, other, tier):
    first, second = request(example), request(other)
    if decide(policy(), first).verdict == "ask" and make_offer(policy(), first).why_not(tier) is None:
        taught = [teach(tier, example)]
        assert reason(taught, example) == "taught"
        if reason(taught, other) == "taught":
            assert second.shape == first.shape
            assert {trip.word for trip in second.trips} <= {trip.word for trip in first.trips}


@pytest.mark.threat("stretched-shape")
def test_a_taught_read_takes_other_numbers_in_its_field_names_and_no_other_name():
    taught = teach(Tier.READ, "POST /tree", form="n0_path=a")
    assert reason([taught], "POST /tree", form="n0_path=a&n12_path=b") == "taught"
    assert {reason([taught], "POST /tree", form=form) for form in ("nx_path=a", "n_path=a", "n0_name=a")} == {"no_rule"}
    written = policy(rule("POST /tree", "read", only_fields=["n0_path"]))
    assert [reason([], "POST /tree", written, form=f"n{number}_path=a") for number in (0, 1)] == ["rule", "no_rule"]


def test_the_nearest_rule_is_the_one_for_the_same_action():
    poll = rule("POST /", "read", fields={"_action": "refresh"})
    reply = rule("POST /", "write", name="reply", fields={"_action": "send", "_to": {"emails": ["*@client.example"]}})
    mail = request("POST /", form="_action=send&_to=a@stranger.example")
    decision = decide(policy(poll, reply), mail)
    assert 'the rule "reply" says of "_to"' in decision.why and "*@client.example" in hint(mail, decision)
