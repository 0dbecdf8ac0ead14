import gzip
import zlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.hints import hint
from browser_runner_proxy.policy.parsing.bodies import MAX_READ
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.shown_fields import MASK
from tests.support.policy import CARELESS, FORM, MULTIPART, multipart, policy, request, rule, tier

EDIT = policy(rule("POST /api", fields={"action": "edit", "title": "Drafts/*"}))
NO_MOVE = policy(rule("POST /api", despite=["unreadable"]), rule("POST /api", "deny", fields={"action": "move"}))
GOOD = [("action", "edit"), ("title", "Drafts/One")]
GZIP = {"Content-Encoding": "gzip"}


@pytest.mark.parametrize(
    "how",
    [
        {"form": GOOD},
        {"parts": GOOD},
        {"json": dict(GOOD)},
        {"json": dict(GOOD), "type": "text/plain;charset=UTF-8"},
        {"body": gzip.compress(b"action=edit&title=Drafts/One", mtime=0), "type": FORM, "headers": GZIP},
        {
            "body": zlib.compress(b"action=edit&title=Drafts/1"),
            "type": FORM,
            "headers": {"Content-Encoding": "deflate"},
        },
    ],
)
def test_fields_are_read_from_every_kind_of_body(how):
    assert tier(EDIT, "POST /api", **how) == "write"
    assert tier(NO_MOVE, "POST /api", **how) == "write"
    assert tier(EDIT, "POST /api?action=move", **how) == "high"


def _gzip_named(name, content):
    packed = gzip.compress(content, mtime=0)
    return packed[:3] + b"\x08" + packed[4:10] + name + b"\x00" + packed[10:]


def _multipart_with(old, new):
    return {"body": multipart([*GOOD, ("x", "move")]).replace(old, new), "type": MULTIPART}


SMUGGLED = [
    {"form": [*GOOD, ("action", "move")]},
    {"form": [("action", "move"), *GOOD]},
    *({"form": [*GOOD, (name, "move")]} for name in ("Action", "action[]", " action", "action\0x", "action[a]")),
    {"form": "action=edit&title=Drafts/a;action=move"},
    {"form": [("action", "MOVE "), GOOD[1]]},
    {"form": GOOD, "type": f"{FORM}; charset=ibm037"},
    {"form": GOOD, "type": f"{FORM}, application/json"},
    {"form": '{"action":"move","x":"&action=edit&title=Drafts/a&"}'},
    {"json": '{"action":"edit","title":"Drafts/a","action":"move"}'},
    {"json": '{"action":"edit","title":"Drafts/a","\\u0061ction":"move"}'},
    {"json": '{"action":"edit","title":"Drafts/a"} {"action":"move"}'},
    {"json": {"action": ["edit", "move"], "title": "Drafts/a"}},
    {"json": [dict(GOOD), {"action": "move"}]},
    {"json": {**dict(GOOD), "x": "&action=move&"}, "type": "text/plain"},
    {"body": '{"action":"move"}'.encode("utf-16"), "type": "application/json"},
    {"body": "[" * 100_000, "type": "application/json"},
    {"body": "<action>move</action>", "type": "text/xml"},
    {"body": gzip.compress(b"action=move"), "type": FORM, "headers": GZIP},
    {
        "body": gzip.compress(b"action=edit&title=Drafts/a") + gzip.compress(b"&action=move"),
        "type": FORM,
        "headers": GZIP,
    },
    {"body": _gzip_named(b"&action=move&", b"action=edit&title=Drafts/a"), "type": FORM, "headers": GZIP},
    {"form": GOOD, "headers": {"Content-Encoding": "br"}},
    _multipart_with(b'name="x"', b'name="x"; name="action"'),
    _multipart_with(b'name="x"', b"name*=utf-8''action"),
    _multipart_with(b'name="x"', b'name="\\action"'),
    _multipart_with(b'name="x"', b'name="action"; filename=""'),
    _multipart_with(b'name="x"', b'name="x"\r\nContent-Transfer-Encoding: base64'),
    _multipart_with(b"move", b'\n------Boundary7\nContent-Disposition: form-data; name="action"\n\nmove'),
    _multipart_with(b"7--\r\n", b"7--\r\n" + multipart([("action", "move")])),
    {"parts": GOOD, "type": f"{MULTIPART}; boundary=other"},
]


@pytest.mark.threat("field-smuggling")
@pytest.mark.parametrize("number", range(len(SMUGGLED)))
def test_a_smuggled_field_neither_gains_a_permission_nor_escapes_a_denial(number):
    assert tier(EDIT, "POST /api", **SMUGGLED[number]) == "high"
    assert tier(NO_MOVE, "POST /api", **SMUGGLED[number]) == "deny"


def test_values_must_be_present_and_stay_under_their_pattern():
    for title in ("Payroll", "drafts/One", "Drafts/../Payroll"):
        assert tier(EDIT, "POST /api", form={"action": "edit", "title": title}) == "high"
    assert tier(EDIT, "POST /api", form={"action": "edit"}) == "high"
    either = policy(rule("POST /api", fields={"state": ["open", "closed"], "count": 1, "quiet": True}))
    assert tier(either, "POST /api", json={"state": "closed", "count": 1, "quiet": True}) == "write"


def test_a_compression_bomb_is_not_inflated():
    bomb = request("POST /x", body=gzip.compress(bytes(MAX_READ + 2**20), 1), type=FORM, headers=GZIP)
    assert "over 32 MiB" in bomb.body.problem
    assert decide(CARELESS, bomb).tier == "high"


def spooled(asked, step):
    """The same request, as it arrives when its body is on the disk."""
    whole = asked.http.body
    large = SimpleNamespace(
        size=len(whole), chunks=lambda: (whole[at : at + step] for at in range(0, len(whole), step))
    )
    return Request.parse(replace(asked.http, body=whole[:8], large_body=large))


@pytest.mark.threat("field-smuggling")
@pytest.mark.parametrize("step", [1, 7, 64, 10_000])
def test_a_spooled_form_is_read_as_it_would_be_whole(step):
    upload = request("POST /api", parts=[("scan", ("a.pdf", "\r\n--x" * 500)), *GOOD])
    assert spooled(upload, step).fields == upload.fields
    assert upload.fields[0].value.size == 2500
    for how in SMUGGLED:
        asked = spooled(request("POST /api", **how), step)
        assert (decide(EDIT, asked).tier, decide(NO_MOVE, asked).tier) == ("high", "deny")


def test_a_spooled_body_that_is_no_form_is_a_file_or_unreadable():
    bodies = [
        (b"PK\x03\x04" * 9, "application/zip"),
        (b" " * 20 + b"{}", "application/zip"),
        (b"a" * 20, "text/csv"),
        (bytes(20), None),
    ]
    kinds = [spooled(request("PUT /x", body=body, type=type), 5).body.kind for body, type in bodies]
    assert kinds == ["file", "unreadable", "unreadable", "file"]


def test_uploads_need_a_rule_that_says_so():
    uploads = policy(rule("POST /x", uploads=True))
    for how in (
        {"parts": [("file", ("a.txt", "hello"))]},
        {"body": b"\x89PNG", "type": "image/png"},
        {"json": {"format": "base64", "content": "AAAA"}},
    ):
        assert (tier(CARELESS, "POST /x", **how), tier(uploads, "POST /x", **how)) == ("high", "write")
    assert tier(CARELESS, "POST /x", parts=[("title", "a"), ("file", ("", ""))]) == "write"


def test_a_person_sees_decoded_fields_with_secrets_masked():
    parts = [("passenger", "Zoë"), ("user[password]", "hunter2"), ("_csrf", "abc"), ("scan", ("bill.pdf", "12345"))]
    assert request("POST /pay?amount=1%2C000", parts=parts).shown_fields() == (
        ("amount", "1,000"),
        ("passenger", "Zoë"),
        ("user[password]", MASK),
        ("_csrf", MASK),
        ("scan", "file bill.pdf (5 bytes)"),
    )
    nested = '{"items":[{"amount":1.10,"auth":{"newPassword":"hunter2"}}],"note":"\\ud800","gift":null}'
    assert request("POST /pay", json=nested).shown_fields() == (
        ("items[0].amount", "1.10"),
        ("items[0].auth.newPassword", MASK),
        ("note", "\\ud800"),
        ("gift", "null"),
    )


@pytest.mark.threat("misleading-question")
@pytest.mark.parametrize(
    "how",
    [
        {"json": {"query": 'mutation { signIn(password: "hunter2") { ok } }'}},
        {"form": '{"password": "hunter2"}'},
        {"form": "u=demo&p=hunter2"},
        {"form": "userpass=hunter2&passchk=hunter2&pass1=hunter2&user_pwd=hunter2"},
        {"form": {"variables": '{"password": "hunter2"}'}},
        {"json": {"password": {"first": "hunter2"}}},
        {"json": '{"password": "hunter2",'},
        {"body": "<password>hunter2</password>", "type": "text/xml"},
    ],
)
def test_a_password_is_masked_wherever_it_is(how):
    shown = str(request("POST /x", **how).shown_fields())
    assert "hunter2" not in shown
    assert MASK in shown


def test_the_mask_cannot_be_used_to_hide_an_amount():
    query = 'mutation { pay(note: "password:" amount: 9000 memo: "") }'
    assert "amount: 9000" in request("POST /x", json={"query": query}).shown_fields()[0][1]


def test_nothing_is_cut_in_silence():
    assert "not shown" in request("POST /x", form={"a": "x" * 9000}).shown_fields()[0][1]
    assert request("POST /x", form=[("a", "1")] * 600).shown_fields()[-1] == ("(not shown)", "100 more fields")


@pytest.mark.threat("misleading-question")
def test_padding_cannot_push_an_amount_out_of_sight():
    padded = request("POST /x", form=[*[("a", "1")] * 600, ("amount", "9000")])
    assert ("amount", "9000") in padded.shown_fields()


def test_audit_details_hold_no_value_but_a_plain_action():
    form = {"action": "edit", "do": "s3cr3t-4711", "title": "private words", "password": "hunter2", "S3CR3T": ""}
    details = request("POST /x?q=private", form=form, headers={"Sec-Fetch-Dest": "document"}).audit_details()
    assert details == {"destination": "document", "actions": {"action": "edit", "do": "*"}, "tripwires": ["password"]}


BITS = [b"{", b"}", b"[", b"]", b'"query"', b'"action"', b":", b",", b"=", b"&", b";", b"_method", b"\xff", b"null"]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*BITS, b'"\\ud800"', *multipart(GOOD).partition(b"\r\n")]) | st.binary(max_size=3)),
    st.sampled_from([None, FORM, MULTIPART, "application/json", "text/plain", "application/graphql", "image/png"]),
    st.sampled_from(["POST /api", "GET /graphql", "POST /graphql"]),
)
def test_any_body_is_judged_and_shown(bits, type, line):
    try:
        parsed = request(line, body=b"".join(bits), type=type)
    except ValueError as error:
        assert "override" in str(error)
        return
    decision = decide(EDIT, parsed)
    assert decision.tier != "write"
    "".join([*map("".join, parsed.shown_fields()), hint(parsed, decision) or ""]).encode()


@pytest.mark.threat("misleading-question")
@pytest.mark.parametrize(
    "how",
    [
        {"form": "amount%00password=9000"},
        {"form": "items[pass][amount]=9000"},
        {"form": "to[password]=9000"},
        {"json": {"tokenAmount": 9000}},
        {"json": '{"data": "' + " " * 300 + '{\\"amount\\": 9000, \\"password\\": \\"hunter2\\"}"}'},
    ],
)
def test_a_name_cannot_be_dressed_up_as_a_secrets(how):
    shown = str(request("POST /x", **how).shown_fields())
    assert "9000" in shown
    assert "hunter2" not in shown


@pytest.mark.threat("misleading-question")
def test_a_person_sees_the_headers_that_say_what_is_done():
    unseen = ["Accept", "Sec-Fetch-Mode", "Cookie", "Authorization", "X-Api-Key", "X-CSRF-Token", "X-WP-Nonce"]
    headers = {"Destination": "/dav/b.txt", "Dropbox-API-Arg": '{"path": "/a"}', **dict.fromkeys(unseen, "a")}
    assert request("MOVE /dav/a.txt", headers=headers).shown_fields() == (
        ("(header) destination", "/dav/b.txt"),
        ("(header) dropbox-api-arg", '{"path": "/a"}'),
    )


def test_padding_cannot_push_a_mutation_out_of_sight():
    query = "mutation { addLabel { id }" + " " * 5000 + "closeAll { id } }"
    shown = request("POST /graphql", json={"query": query}).shown_fields()
    assert ("(GraphQL)", "mutation addLabel, mutation closeAll") in shown


@pytest.mark.threat("slow-decision")
@pytest.mark.parametrize(
    "how",
    [
        {"json": {f"{number}{'aB' * 250}": 1 for number in range(1100)}},
        {"json": {"a": {f"{number}{'aB' * 45}": 1 for number in range(6000)}}},
        {"json": {"a": [{"action": [f"{i}_{j}{'aB' * 250}" for j in range(100)]} for i in range(11)]}},
        {"json": "[{" + '"a":1,' * 20_001 + '"a":1}]'},
        {"parts": [("a", '{"a":[' + "1," * 70_000 + "1]}")] * 3},
    ],
)
def test_a_body_that_would_be_slow_to_search_asks_instead(how):
    decision = decide(CARELESS, request("POST /x", **how))
    assert (decision.verdict, decision.reason) == ("ask", "tripwire")
    assert decision.why.endswith("too many fields to search") or "cannot be read for certain" in decision.why


def test_a_large_ordinary_body_is_still_searched():
    rows = {f"form-{number}-quantity": "1" for number in range(10_000)}
    assert tier(CARELESS, "POST /x", form=rows) == "write"


def test_a_value_too_long_to_fold_is_not_taken_for_a_mismatch():
    under = policy(rule("POST /x"), rule("POST /x", "deny", fields={"kind": "secret"}))
    assert [tier(under, "POST /x", json={"kind": "\ufdfa" * size}) for size in (9, 5000)] == ["write", "deny"]
