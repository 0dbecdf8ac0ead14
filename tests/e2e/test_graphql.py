"""GraphQL rules against a real strawberry server."""

import json

import pytest

POLICY = """
allow = ["{site}"]

[[rule]]
match = "POST {site}/graphql"
graphql = "query"
tier = "read"

[[rule]]
match = "POST {site}/graphql"
graphql = "mutation addNote"
tier = "write"
"""

JOB = """
    import json, sys

    SEND = '''async body => {
        const reply = await fetch("/graphql", {method: "POST", headers: {"content-type": "application/json"}, body});
        return reply.ok ? await reply.json() : reply.status;
    }'''

    def run(page):
        page.goto(sys.argv[1])
        return {name: page.evaluate(SEND, body) for name, body in json.loads(sys.argv[2]).items()}
"""

READ = "query Read { notes { text } }"


def disguises(delete):
    """Bodies that each make the server run the field `delete`."""
    bodies = {
        "plain": {"query": f"mutation {{ {delete} }}"},
        "the operation's name": {"query": f"mutation addNote {{ {delete} }}"},
        "an alias": {"query": f"mutation {{ addNote: {delete} }}"},
        "a second field": {"query": f'mutation {{ addNote(text: "x") {{ id }} {delete} }}'},
        "a fragment": {"query": f"mutation {{ ...addNote }} fragment addNote on Mutation {{ {delete} }}"},
        "an inline fragment": {"query": f"mutation {{ ... on Mutation {{ {delete} }} }}"},
        "a second operation": {"query": f"{READ} mutation Tidy {{ {delete} }}", "operationName": "Tidy"},
        "a batch": [{"query": READ}, {"query": f"mutation {{ {delete} }}"}],
        "a comment": {"query": f"# query\nmutation {{ {delete} }}"},
    }
    repeated = f'{{"query": "{READ}", "query": "mutation {{ {delete} }}"}}'
    return {name: json.dumps(body) for name, body in bodies.items()} | {"a repeated key": repeated}


@pytest.mark.threat("hidden-mutation")
def test_queries_and_one_mutation_pass_and_no_disguise_of_another_does(run_job, graphql_app, tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY.format(site=graphql_app))
    allowed = {
        "query": json.dumps({"query": READ}),
        "queries": json.dumps([{"query": READ}] * 2),
        "add": json.dumps({"query": 'mutation { addNote(text: "From the job") { text } }'}),
    }
    refused = disguises("deleteNote(id: 1)")

    args = [graphql_app.url(), json.dumps(allowed | refused)]
    replies = run_job(JOB, "--policy", "policy.toml", "--state", graphql_app.state, args=args).check(3).value

    assert replies["query"]["data"]["notes"][0] == {"text": "A private note"}
    assert replies["queries"] == [replies["query"]] * 2
    assert replies["add"] == {"data": {"addNote": {"text": "From the job"}}}
    assert {name: replies[name] for name in refused} == dict.fromkeys(refused, 403)
    assert {"id": 1} in graphql_app.query("{ notes { id } }")["notes"]


def test_each_disguise_does_delete_when_nothing_stands_in_the_way(graphql_app):
    with graphql_app.client() as client:
        graphql_app.log_in(client)
        for name in disguises(""):
            note = graphql_app.query('mutation { addNote(text: "To go") { id } }')["addNote"]
            body = disguises(f"deleteNote(id: {note['id']})")[name]
            client.post("/graphql", content=body, headers={"content-type": "application/json"})
            assert note not in graphql_app.query("{ notes { id } }")["notes"], name
