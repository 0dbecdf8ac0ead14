import json

import pytest

from browser_runner_proxy.http import Headers, HttpResponse
from browser_runner_proxy.policy.undo.reversal import needs_body, reversal
from tests.support.policy import policy, request, rule


def reverse(undo, reply=None, *, status=201, location=None, line="POST /acme/my%20app/issues/7/notes", **how):
    (written,) = policy(rule("POST /**/issues/*/notes", undo=undo)).rules
    headers = Headers([("Location", location)] if location else [])
    found = reversal(written, request(line, **how), HttpResponse(status, headers, json.dumps(reply).encode()))
    assert needs_body(written) == ("{json." in str(undo))
    return json.loads(json.dumps(found))


def test_a_request_is_filled_from_the_path_and_the_response():
    assert reverse("DELETE /api/{1}/notes/{json.notes.0.id}?issue={2}", {"notes": [{"id": 41}]}) == {
        "kind": "request",
        "method": "DELETE",
        "url": "https://app.example.com/api/acme/my%20app/notes/41?issue=7",
        "headers": {},
        "body": None,
        "csrf": None,
    }


def test_ids_come_from_a_location_or_from_within_a_text():
    assert reverse("DELETE /n/{location}", location="/notes/abc/?x=1")["url"].endswith("/n/abc")
    assert reverse("DELETE /n/{location:number}", location="/issues/7#note-52")["url"].endswith("/n/52")
    assert reverse("DELETE /n/{json.to:number}", {"to": "/issues/7#note-53"})["url"].endswith("/n/53")
    assert reverse("DELETE /n/{location:number}", location="http://app1:3000/login")["kind"] == "none"


def test_what_follows_a_marker_is_never_taken_from_a_text_without_it():
    undo = "DELETE /n/{json.to:after=#note-}"
    assert reverse(undo, {"to": "/issues/7#note-53"})["url"].endswith("/n/53")
    assert reverse("DELETE /n/{location:after=#note-}", location="/issues/7#note-52")["url"].endswith("/n/52")
    for text in ("/issues/7", "/issues/7#note-", "/#note-1/7#note-2", "/7#note-1/../2"):
        assert reverse(undo, {"to": text})["kind"] == "none"


@pytest.mark.threat("hint-injection")
def test_filled_values_stay_text():
    hostile = 'a&admin=1","b":"{2} #?'
    form = reverse({"request": "POST /x/{json.id}?q={json.id}", "form": {"id": "{json.id}"}}, {"id": hostile})
    escaped = "a%26admin%3D1%22%2C%22b%22%3A%22%7B2%7D%20%23%3F"
    assert form["url"] == f"https://app.example.com/x/{escaped}?q={escaped}"
    assert form["body"] == f"id={escaped.replace('%20', '+')}"
    undo = {"request": "POST /x", "json": {"id": "{json.id}", "n": ["{json.n}"], "was": "{field.label}"}}
    body = reverse(undo, {"id": hostile, "n": 5}, form="label=3")["body"]
    assert json.loads(body) == {"id": hostile, "n": [5], "was": "3"}


@pytest.mark.parametrize(
    ("undo", "value"),
    [
        *(("DELETE /notes/{json.id}", value) for value in ("..", "../../repo", "", None, [1], "%2e%2e", "a" * 3000)),
        ({"request": "POST /x", "headers": {"If-Match": "{json.id}"}}, "a\r\nCookie: b"),
        ({"request": "POST /x", "json": {"query": 'mutation { drop(id: "{json.id}") }'}}, '1") wipe(id: "2'),
        ({"job": "undo.py", "args": ["{json.id}"]}, "--all"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_would_change_the_meaning_gives_no_reversal(undo, value):
    assert reverse(undo, {"id": value})["kind"] == "none"
    assert reverse(undo, {"id": "41"})["kind"] != "none"


def test_a_job_gets_its_arguments():
    found = reverse({"job": "undo.py", "args": ["{1}", "--issue={2}"]})
    assert found == {"kind": "job", "job": "undo.py", "args": ["acme/my app", "--issue=7"], "sends": []}


def test_each_missing_reversal_says_why():
    assert "answered 422" in reverse("DELETE /x", status=422)["why"]
    assert "has no undo" in reverse(None)["why"]
    assert "{json.id}" in reverse("DELETE /x/{json.id}", {})["why"]


@pytest.mark.threat("steered-undo")
@pytest.mark.parametrize(
    ("status", "location", "kind"),
    [(303, "/notes/7", "request"), (303, "/user/login?to=/", "none"), (307, "/notes", "none"), (308, "/notes", "none")],
)
def test_a_write_that_the_site_turned_away_has_no_undo(status, location, kind):
    assert reverse("DELETE /issues/{2}", status=status, location=location)["kind"] == kind
