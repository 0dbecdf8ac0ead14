import hashlib
import json
from urllib.parse import urlencode

import pytest

from browser_runner_proxy.policy.decide import decide
from tests.support.policy import CARELESS, policy, request, rule, tier

READS = rule("POST /graphql", "read", graphql="query")
COMMENTS = rule("POST /graphql", graphql="mutation addComment")
UNDER = policy(READS, COMMENTS)
NO_CLOSING = policy(rule("* /**", despite=["unreadable"]), rule("POST /graphql", "deny", graphql="mutation close"))
CLOSE = "mutation { close(id: 1) }"


def stored(text):
    return {"persistedQuery": {"version": 1, "sha256Hash": hashlib.sha256(text.encode()).hexdigest()}}


def test_named_operations_pass():
    assert tier(UNDER, "POST /graphql", json={"query": "{ me { id } }", "variables": {"role": "admin"}}) == "read"
    assert tier(UNDER, "POST /graphql", json={"query": "{ me }", "extensions": stored("{ me }")}) == "read"
    assert tier(UNDER, "POST /graphql", body="query Q { me }", type="application/graphql") == "read"
    comment = "mutation close { __typename ...F } fragment F on Mutation { close: addComment { close } }"
    batch = [{"query": "{ me }"}, {"query": comment}]
    assert tier(UNDER, "POST /graphql", json=batch) == tier(NO_CLOSING, "POST /graphql", json=batch) == "write"


@pytest.mark.threat("hidden-mutation")
@pytest.mark.parametrize(
    ("line", "how"),
    [
        *(
            ("POST /graphql", {"json": {"query": text, "operationName": "A"}})
            for text in (
                "mutation addComment { close }",
                "mutation { addComment: close }",
                "mutation { addComment close }",
                "mutation { ...F } fragment F on Mutation { ...F ... on Mutation { close } }",
                "mutation { ...F } fragment F on M { addComment } fragment F on M { close }",
                "mutation { addComment ...Elsewhere }",
                "query A { me } mutation B { close }",
                "# query\n,mutation{close @skip(if: true)}",
                "{ me",
                "{a" * 5000 + "}" * 5000,
            )
        ),
        ("POST /graphql", {"json": [{"query": "{ me }"}, {"query": CLOSE}]}),
        ("POST /graphql", {"json": [{"query": "{ me }"}, {"extensions": stored(CLOSE)}]}),
        ("POST /graphql", {"json": f'{{"query": "{{ me }}", "Query": "{CLOSE}"}}'}),
        ("POST /graphql", {"json": {"query": "{ me }", "extensions": stored(CLOSE)}}),
        ("POST /graphql", {"json": {"query": "{ me }", "doc_id": "7"}}),
        ("POST /graphql", {"json": {"extensions": stored(CLOSE)}}),
        ("POST /graphql", {"form": {"query": CLOSE}}),
        ("POST /graphql", {"parts": [("query", "{ me }"), ("operations", json.dumps({"query": CLOSE}))]}),
        ("POST /graphql?query={me}", {"body": CLOSE, "type": "application/graphql"}),
        ("POST /graphql?query={me}", {"body": CLOSE, "type": "text/plain"}),
        ("POST /graphql?" + urlencode({"query": CLOSE}), {"json": {"query": "{ me }"}}),
        ("GET /graphql?" + urlencode({"query": CLOSE}), {}),
        ("PUT /graphql", {"json": {"query": CLOSE}}),
    ],
    ids=lambda value: str(value)[:60],
)
def test_another_mutation_cannot_hide(line, how):
    assert tier(UNDER, line, **how) == "high"
    assert tier(NO_CLOSING, line, **how) == "deny"


def test_a_mutation_in_a_get_is_a_write_on_any_path():
    assert tier(policy(), "GET /api?" + urlencode({"query": CLOSE})) == "high"
    assert tier(policy(), "GET /graphql?" + urlencode({"query": CLOSE + "# " + "x" * 9 + "\n{"})) == "high"
    for text in ("{ me }", 'up{job="api"}', '{app="web"} |= "error"', "mutation testing"):
        assert tier(policy(), "GET /api?" + urlencode({"query": text})) == "read"


def test_each_root_field_needs_a_rule_and_counts_towards_max():
    under = policy(COMMENTS | {"max": 2}, rule("POST /graphql", graphql="mutation addLabel"))

    def reason(fields):
        return decide(under, request("POST /graphql", json={"query": f"mutation {{ {fields} }}"})).reason

    assert reason("a: addComment b: addComment addLabel") == "rule"
    assert reason("a: addComment b: addComment c: addComment") == "over_max"


def test_a_mutation_trips_by_its_name_and_arguments_unless_a_rule_names_it():
    remove = {"json": {"query": "mutation { removeLabel }"}}
    assert tier(policy(rule("POST /graphql", graphql="mutation")), "POST /graphql", **remove) == "high"
    assert tier(policy(rule("POST /graphql", graphql="mutation removeLabel")), "POST /graphql", **remove) == "write"
    assert tier(CARELESS, "POST /graphql", json={"query": "mutation { edit(input: {isAdmin: true}) }"}) == "high"
    assert tier(CARELESS, "POST /graphql", json={"extensions": stored(CLOSE)}) == "high"


def test_a_query_beside_other_fields_switches_off_no_tripwire():
    assert tier(CARELESS, "POST /x", json={"query": "{ me }", "variables": {"action": "delete"}}) == "high"


@pytest.mark.threat("hidden-mutation")
def test_only_plain_queries_at_a_known_path_are_a_read_with_no_rule():
    plain = {
        "query": "query Q($role: String) { users(role: $role) }",
        "variables": {"role": "admin"},
        "operationName": "Q",
    }
    assert decide(policy(), request("POST /graphql", json=plain)).reason == "graphql_query"
    assert tier(policy(), "POST /api/graphql/", json=plain) == "read"
    assert tier(policy(rule("POST /graphql", "high")), "POST /graphql", json=plain) == "high"
    for line, how in [
        ("POST /orders/graphql", {"json": plain}),
        ("POST /GraphQL", {"json": plain}),
        ("POST /graphql?id=1", {"json": plain}),
        ("PUT /graphql", {"json": plain}),
        ("POST /graphql", {"json": plain | {"title": "a"}}),
        ("POST /graphql", {"json": [plain]}),
        ("POST /graphql", {"form": {"query": "{ me }"}}),
        ("POST /graphql", {"json": {"query": "{ me } mutation B { close }"}}),
        ("POST /graphql", {"json": {"query": "subscription { me }"}}),
        ("POST /graphql", {"json": plain, "headers": {"X-HTTP-Method-Override": "PUT"}}),
    ]:
        assert tier(policy(), line, **how) == "high", (line, how)
