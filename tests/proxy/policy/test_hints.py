import shlex
import tomllib

import pytest

from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.hints import hint
from tests.support.policy import policy, request, rule


def hint_for(line, under=None, **how):
    asked = request(line, **how)
    return hint(asked, decide(under or policy(), asked))


def test_a_site_is_offered_as_what_it_was_used_for():
    assert hint_for("GET /", origin="https://example.org") == "--allow example.org"
    assert hint_for("GET /", origin="http://nas") == "--allow http://nas:80"
    assert hint_for("GET /", origin="http://[::1]:81", headers={"Sec-Fetch-Dest": "font"}) == "--assets '[::1]:81'"


def test_no_hint_for_what_cannot_or_should_not_be_allowed():
    assert hint_for("GET /", origin="https://*.example.org") is None
    assert hint_for("GET /", origin="https://$(id).example.org") is None
    assert hint_for("POST /x", policy(rule("POST /x", "deny"))) is None
    assert hint_for("POST /a//b") is None
    assert hint_for("GET /") is None


@pytest.mark.threat("hint-injection")
def test_ids_tokens_and_query_values_stay_out():
    found = hint_for("POST /issues/7/0f8fad5b-d9cb-469f-a165-70867728950e/xK3mP9qL2vN8rT5wZ7/note?q=secret")
    assert found == "--write 'POST app.example.com/issues/*/*/*/note'"


@pytest.mark.parametrize(
    ("line", "how"),
    [
        ("POST /it's/$(id)/a*b/%22/:x/caf%C3%A9/", {}),
        ("DELETE /posts/7.json", {}),
        ("WS /events", {}),
        ("GET /logout", {}),
        ("GET /x?action=delete&_csrf=a", {}),
        ("POST /x", {"form": "_method=patch&do[x]=save&user[admin]=1"}),
        ("POST /x", {"parts": [("file", ("a", "b"))], "headers": {"Origin": "https://example.org"}}),
        ("POST /x", {"json": "{"}),
        ("POST /projects/acme%2Fapp/notes", {}),
        ("PUT /queues/%2F/jobs", {}),
        ("POST /graphql", {"json": [{"query": "{ me }"}, {"query": "mutation { removeLabel }"}]}),
        ("POST /graphql", {"json": {"doc_id": "7"}}),
    ],
)
def test_following_the_hint_lets_the_request_through(line, how):
    text = hint_for(line, **how)
    if text.startswith("--"):
        flag, match = shlex.split(text)
        rules = [{"match": match, "tier": flag.removeprefix("--")}]
    else:
        rules = tomllib.loads(text)["rule"]
    assert decide(policy(*rules), request(line, **how)).verdict == "allowed"


@pytest.mark.threat("broad-hint")
@pytest.mark.parametrize(
    ("wanted", "alike", "other"),
    [
        (
            "GET /wp-admin/users.php?paged=1&_wpnonce=a&action=-1&new_role=",
            "GET /wp-admin/users.php?paged=2&_wpnonce=b&action=-1&new_role=",
            "GET /wp-admin/users.php?s=&_wpnonce=a&action=-1&new_role=administrator&users[]=2",
        ),
        (
            "GET /wp-admin/users.php?_wpnonce=a&action=-1",
            "GET /wp-admin/users.php?_wpnonce=a&action=-1&paged=2",
            "GET /wp-admin/users.php?_wpnonce=a&action=promote",
        ),
        (
            "POST /index.php?rest_route=%2Fwp%2Fv2%2Fposts%2F13",
            "POST /index.php?rest_route=/wp/v2/posts/14",
            "POST /index.php?rest_route=/wp/v2/templates/4",
        ),
        (
            "POST /index.php?title=Special:MovePage&action=submit",
            "POST /index.php?action=submit&title=Special:MovePage",
            "POST /index.php?title=Special:Undelete&action=submit",
        ),
    ],
)
def test_where_one_script_does_everything_a_hint_covers_one_thing(wanted, alike, other):
    followed = policy(*tomllib.loads(hint_for(wanted))["rule"])
    assert [decide(followed, request(line)).verdict for line in (wanted, alike, other)] == ["allowed", "allowed", "ask"]


@pytest.mark.parametrize(
    ("path", "offered"),
    [
        ("/tickets/INC0012345/notes", "/tickets/INC*/notes"),
        ("/arrays/scan1798921363.csv", "/arrays/scan*.csv"),
        ("/v2/rfc3339/iso8601", "/v2/rfc3339/iso8601"),
        ("/caf%C3%A9123456x", "/caf%C3%A9123456x"),
    ],
)
def test_a_serial_number_after_a_name_is_left_open(path, offered):
    assert hint_for(f"PUT {path}") == f"--write 'PUT app.example.com{offered}'"


def test_a_hint_does_not_cite_a_rule_of_which_it_keeps_nothing():
    other = rule("POST /json", "read", fields={"method": "web.list"})
    call = {"json": {"method": "core.remove"}}
    assert hint_for("POST /json", policy(other), **call) == hint_for("POST /json", **call)
    assert "with the limits of" in hint_for("POST /json", policy(other | {"max": 3}), **call)


def test_a_name_that_reads_is_offered_as_a_read():
    assert hint_for("POST /api/flow_runs/filter") == "--read 'POST app.example.com/api/flow_runs/filter'"
    assert hint_for("POST /api/filter/save").startswith("--write ")
    assert hint_for("GET /orders/7/cancel").startswith("--write ")


@pytest.mark.parametrize("path", ["/api/metadata/", "/chart/data", "/docs/7/version", "/user-info", "/data_source"])
def test_a_post_to_a_noun_is_offered_as_a_read_only_if_it_brings_no_data(path):
    assert hint_for(f"POST {path}", json={"id": "scan", "title": "New"}).startswith("--write ")
    assert hint_for(f"POST {path}", json={"id": "scan", "page_title": "New"}).startswith("--write ")
    assert hint_for(f"POST {path}", json={"id": "scan", "queries": []}).startswith("--read ")
    assert hint_for(f"POST {path}").startswith("--read ")
    assert hint_for(f"POST {path}", body=b"id,title\nscan,New", headers={"content-type": "text/csv"}).startswith(
        "--write "
    )


def test_saving_a_search_is_not_offered_as_a_read():
    assert hint_for("POST /api/saved_query/", json={"query": "a"}).startswith("--write ")


@pytest.mark.threat("broad-hint")
@pytest.mark.parametrize(
    ("line", "form"),
    [
        ("POST /acme/app/share", "to=a@client.example&password=a"),
        ("POST /acme/web/share", "to=a@client.example"),
        ("PUT /acme/app/share", "to=a@client.example"),
        ("POST /acme/app/share", "to=stranger@else.example"),
    ],
)
def test_a_hint_names_the_rule_that_nearly_matched_and_keeps_its_limits(line, form):
    near = rule("POST /acme/app/share", name="to clients", max=3, fields={"to": {"emails": ["*@client.example"]}})
    text = hint_for(line, policy(near), form=form)
    (offered,) = tomllib.loads(text)["rule"]
    assert 'the rule "to clients"' in text
    assert (offered["max"], offered["fields"]) == (3, near["fields"])
    assert "stranger" not in text
    followed = decide(policy(near, offered), request(line, form=form))
    assert followed.verdict == ("ask" if "stranger" in form else "allowed")


@pytest.mark.threat("broad-hint")
def test_a_hint_gives_a_second_recipient_field_the_first_ones_limit():
    near = rule("POST /send", fields={"to": {"emails": ["*@client.example"]}})
    forms = [f"to=a@client.example&bcc={address}" for address in ("b@client.example", "s@else.example")]
    followed = policy(*tomllib.loads(hint_for("POST /send", policy(near), form=forms[0]))["rule"])
    assert [decide(followed, request("POST /send", form=form)).verdict for form in forms] == ["allowed", "ask"]
