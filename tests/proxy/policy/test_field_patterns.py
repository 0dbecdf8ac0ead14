import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.recording import recorded_fields
from browser_runner_proxy.policy.schema import policy_from_table, policy_to_table
from tests.support.gate import live_gate
from tests.support.policy import policy, request, rule, tier

CLIENT = {"emails": ["*@client.example"]}


def passes(fields, **how):
    under = policy(rule("POST /x", fields=fields))
    assert policy_from_table(policy_to_table(under)) == under
    return tier(under, "POST /x", **how) == "write"


def is_denied(fields, **how):
    return tier(policy(rule("POST /x", "deny", fields=fields)), "POST /x", **how) == "deny"


@pytest.mark.parametrize("pattern", ["*@client.example", CLIENT])
@pytest.mark.parametrize(
    "to", ["c@client.example", "C@Client.Example, ", '"Lee, Ann" <a@client.example>; Zoë <z@client.example>']
)
def test_addresses_that_all_match_pass(pattern, to):
    assert passes({"to": pattern}, form={"to": to})
    assert passes({"to": pattern}, json={"to": [to, "b@client.example"]})
    assert passes({"to": pattern}, form=[("to[]", to), ("to[]", "b@client.example")])


@pytest.mark.threat("hidden-item")
@pytest.mark.parametrize("pattern", ["*@client.example", CLIENT, ["*@client.example", "boss"]])
@pytest.mark.parametrize(
    "to",
    [
        *(f"s@else.example{between}c@client.example" for between in (", ", ";", " ", "\n", "\r\nBcc: ", "|", "，", "")),
        "c@client.example, s@else.example",
        "s@else.example <c@client.example>",
        '"s@else.example"@client.example',
        "c@client.example <s@else.example>",
        "s@else.example (c@client.example",
        "team: s@else.example, c@client.example",
        "root, c@client.example",
        "c@client.example.else.example",
    ],
)
def test_no_other_address_rides_along(pattern, to):
    assert not passes({"to": pattern}, form={"to": to})
    assert not passes({"to": pattern}, json={"to": ["c@client.example", to]})
    assert not passes({"to": pattern}, form=[("to", "c@client.example"), ("to", to)])


@pytest.mark.threat("hidden-item")
def test_a_rule_that_limits_one_recipient_field_does_not_leave_another_open():
    under = policy(rule("POST /send", fields={"to": CLIENT, "cc": CLIENT | {"absent": True}}))
    forms = ["", "&cc=&bcc=", "&cc=d@client.example", "&cc=s@else.example", "&bcc=s@else.example"]
    tiers = [tier(under, "POST /send", form=f"to=c@client.example{more}") for more in forms]
    assert tiers == ["write", "write", "write", "high", "high"]


@pytest.mark.threat("hidden-item")
def test_a_pattern_holds_for_each_item_of_a_list_and_one_item_is_enough_to_deny():
    for labels in ("bug-1,admin", "bug-1|admin", "bug-1 admin", ["bug-1", "admin"], ["bug-1", ["admin"]]):
        assert not passes({"labels": "bug*"}, json={"labels": labels})
        assert is_denied({"labels": "admin"}, json={"labels": labels})
    assert passes({"labels": ["bug", "ui"]}, form="labels=bug,ui")
    assert not is_denied({"labels": "admin"}, json={"labels": ["bug", "ui"]})
    assert is_denied({"to": {"emails": ["*@else.example"]}}, form={"to": "c@client.example, s@Else.example"})
    assert passes({"subject": "Re: *"}, form={"subject": "Re: one, two; three"})


def test_addresses_in_objects():
    assert not passes({"to": CLIENT}, json={"to": [{"username": "stranger", "email": None}]})

    def to(*addresses):
        return {"message": {"to": [{"mailbox": {"name": "Ann", "address": each}} for each in addresses]}}

    for name in ("message.to", "message.to.mailbox.address"):
        under = policy(rule("POST /x", fields={name: CLIENT}, despite=["to"]))
        assert tier(under, "POST /x", json=to("a@client.example", "b@client.example")) == "write"
        assert tier(under, "POST /x", json=to("a@client.example", "s@else.example")) == "high"


def test_max():
    most = {"total": {"max": 100}}
    assert all(passes(most, form={"total": total}) for total in ("100", "0", "99.99", "100.00"))
    assert passes(most, json={"total": 1.125})
    for total in ("100.01", "-5", "1e3", "1,000", "1.000", "0x10", "NaN", "", "5 000", "٥", "5\n"):
        assert not passes(most, form={"total": total}), total
    assert not passes(most, form="total=99&total=99")
    assert not passes({"items.count": {"max": 3}}, form="items[0][count]=1&items[k][count]=9")
    assert not passes({"items.count": {"max": 3}}, json={"items": {"0": {"count": 1}, "k": {"count": 9}}})
    assert not passes({"extra_list": {"absent": True}}, json={"extraList": 1})
    assert not passes(most, form="other=5")
    assert passes({"total": {"min": -10, "max": 0.5}}, json={"total": -5})
    each = {"items": {"count": {"max": 3}}}
    assert [passes(each, json={"items": [{"count": 1}, {"count": n}]}) for n in (3, 4)] == [True, False]
    assert [passes(each, form=f"items[0][count]=1&items[1][count]={n}") for n in (3, 4)] == [True, False]


@pytest.mark.threat("field-smuggling")
@pytest.mark.parametrize("name", ["issue[project_id]", "issue.project_id"])
def test_absent_means_in_any_spelling(name):
    absent = {name: {"absent": True}}
    assert passes(absent, form="issue[title]=a")
    assert passes(absent, json={"issue": {"title": "a"}})
    for how in (
        *({"form": f"{sent}=2"} for sent in ("issue[project_id]", "issue[project_id][]", "Issue[Project_ID]")),
        {"form": "issue[project_id]="},
        {"form": {"issue": '{"project_id": 2}'}},
        {"json": {"issue": {"project_id": None}}},
        {"json": [{"issue": {"project_id": 2}}]},
        {"json": {"project_id": 2}},
        {"body": "<issue/>", "type": "text/xml"},
    ):
        assert not passes(absent, **how), how


def test_a_nested_field_must_be_the_one_that_the_server_reads():
    board = {"card.board": "7"}
    assert passes(board, json={"card": {"board": 7}})
    assert passes(board, form="card[board]=7")
    assert not passes({"card[board]": "7"}, form="card.board=7")
    assert not passes({"card.board": {"absent": True}}, json={"card": [{}] * 60_000 + [{"board": 8}]})
    assert not passes(board, json='{"card": {"board": 7}, "card": {"board": 8}}')
    assert not passes(board, json={"card": {"board": 7, "Board": 8}})
    assert not passes(board, json={"card.board": 7, "card": {"board": 8}})
    assert not passes(board, json={"card": [{"board": 7}, {"board": 8}]})


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["a@client.example", "s@else.example", *' ,;<>"()\n:x@']), max_size=6).map("".join))
def test_a_value_that_passes_never_holds_a_strangers_address(to):
    assert not ("else" in to and passes({"to": CLIENT}, form={"to": to}))


def test_record_keeps_named_values_but_no_password_or_file():
    (kept,) = policy(rule("POST /x", record=["to", "user", "scan", "text"])).rules
    asked = request(
        "POST /x", json={"to": ["a", "b"], "user": {"name": "n", "password": "p"}, "text": "x" * 3000, "z": 1}
    )
    assert recorded_fields(kept, asked) == [("to", "a"), ("to", "b"), ("user.name", "n"), ("text", "x" * 1999 + "…")]
    assert recorded_fields(kept, request("POST /x", parts=[("scan", ("a.pdf", "content"))])) == []
    with pytest.raises(ValueError, match="never kept"):
        policy(rule("POST /x", record=["password"]))


@pytest.mark.anyio
@pytest.mark.threat("hidden-item")
async def test_a_mail_with_a_second_recipient_never_reaches_the_site(site):
    mail = site()
    rules = [{"match": f"POST {mail}/", "tier": "write", "fields": {"_action": "send", "_to": "*@client.example"}}]
    async with live_gate(mail, rule=rules) as live, live.client() as client:
        for to in ("stranger@else.example, c@client.example", "Customer 0 <c@client.example>, "):
            await client.post(mail.url("/?_task=mail"), data={"_action": "send", "_to": to, "_bcc": ""})
    assert [b"stranger" in each.body for each in mail.requests] == [False]
