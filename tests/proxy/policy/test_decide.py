from collections import Counter
from fnmatch import fnmatchcase

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Reason, Verdict
from browser_runner_proxy.policy.globs import Glob
from browser_runner_proxy.policy.messages import admits_message
from browser_runner_proxy.policy.sites import parse_url
from tests.support.policy import CARELESS, SITE, policy, request, rule, tier

quick = settings(max_examples=200)


def test_defaults():
    assert [tier(policy(), f"{method} /x") for method in ("GET", "HEAD", "OPTIONS")] == ["read"] * 3
    assert [tier(policy(), f"{method} /x") for method in ("POST", "put", "WS", "TRACE", "FOO")] == ["high"] * 5
    assert decide(CARELESS, request("GET /", origin="https://other.example.com")).reason is Reason.SITE_NOT_ALLOWED


def test_the_strictest_rule_wins_in_any_order():
    rules = [rule("POST /**"), rule("POST /a/**", "high"), rule("* /a/b", "deny"), rule("POST /a/b", "read")]
    for under in (policy(*rules), policy(*reversed(rules))):
        assert [tier(under, f"POST {path}") for path in ("/x", "/a", "/a/x", "/a/b")] == [
            "write",
            "high",
            "high",
            "deny",
        ]


DISGUISES = r"""
    /Private/Export /private/export/ //private/export /private//export /private/./export /x/../private/export
    /x/%2e%2E/private/export /private%2Fexport /private%252Fexport /private\export /private%5Cexport /%70rivate/export
    /private/export.json /private/export.csv.gz /private/export;v=1 /private;v=1/export /x/..;/private/export
    /private/export%00.png /private/export%20 /private/export. /x%2F..%2Fprivate/export /index.php/private/export
    /%EF%BD%90rivate/export /private/export%3Fx /x/..%20/private/export
"""


@pytest.mark.threat("path-disguise")
@pytest.mark.parametrize("path", DISGUISES.split())
def test_a_deny_rule_sees_through_a_disguised_path(path):
    assert tier(policy(rule("GET /private/export", "deny")), f"GET {path}") == "deny"


def test_a_deny_rule_leaves_other_paths_alone_and_covers_what_runs_the_same_handler():
    under = policy(rule("GET /private/export", "deny"), rule("WS /**"))
    assert {tier(under, f"GET {path}") for path in ("/private", "/private/exports", "/x/private/export")} == {"read"}
    assert tier(under, "HEAD /private/export") == tier(under, "WS /private/export") == "deny"


@pytest.mark.threat("path-disguise")
@pytest.mark.parametrize("step", ["1%2F..%2F..%2Fx", "a%2Fb", "a%5Cb", "..;", "1;x", "%252e%252e", "%00", "%FF", "1/"])
def test_a_write_rule_needs_a_clear_path(step):
    under = policy(rule("POST /issues/*/comments"))
    assert tier(under, "POST /issues/caf%C3%A9%20100%25/comments") == "write"
    assert tier(under, f"POST /issues/{step}/comments") == "high"


def test_a_write_rule_is_exact_about_case_and_suffix():
    under = policy(rule("POST /issues/*/comments"))
    for path in ("/Issues/1/comments", "/issues/1/comments.json"):
        assert decide(under, request(f"POST {path}")).reason is Reason.CANNOT_TELL


def test_a_rule_can_spell_out_an_encoded_slash():
    under = policy(rule("POST /projects/*%2F*/notes"))
    assert tier(under, "POST /projects/acme%2Fapp/notes") == "write"
    assert tier(under, "POST /projects/acme%2F..%2Fx/notes") == tier(under, "POST /projects/..%2Fx/notes") == "high"


def test_a_rule_can_spell_out_a_name_that_starts_with_an_encoded_slash():
    under = policy(*(rule(f"PUT /queues/{name}/*") for name in ("%2F", "%2Fprod", "%2F..", "*%2Fx")))
    assert tier(under, "PUT /queues/%2F/jobs") == tier(under, "PUT /queues/%2fprod/jobs") == "write"
    for path in ("%2F/a%2Fb", "%2F/..;", "%2F../jobs", "%2Fx/jobs"):
        assert tier(under, f"PUT /queues/{path}") == "high"
    assert tier(policy(rule("PUT /queues/%2F/*"), rule("PUT /queues/jobs", "deny")), "PUT /queues/%2F/jobs") == "deny"


@pytest.mark.threat("path-disguise")
def test_what_was_judged_is_what_is_sent():
    sent = request("post /a/%2e%2e/b/./c?x=/../y", headers={"X-Original-URL": "/admin", "X_Rewrite_Url": "/admin"}).http
    assert (sent.method, sent.target, list(sent.headers)) == ("POST", "/b/c?x=/../y", [])


@pytest.mark.parametrize(
    "line",
    ["GET http://a/", "GET /a b", "GET /a#b", "G@T /", "CONNECT /", "GET " + "/a" * 300, "POST /?_method[]=%20x%20y"],
)
def test_what_no_browser_sends_is_malformed(line):
    with pytest.raises(ValueError, match="URL|method|path"):  # noqa: RUF043
        request(line)


@pytest.mark.threat("method-override")
@pytest.mark.parametrize(
    "how",
    [
        {"headers": {"X-HTTP-Method-Override": "put"}},
        {"headers": {"X_HTTP_Method_Override": "PUT"}},
        {"form": "_method=PUT"},
        {"form": "_METHOD=put"},
        {"form": "_method=POST&.method=PUT"},
        {"json": {"_method": "PUT"}},
        {"parts": [("_method", "PUT")]},
        {"body": "_method=PUT", "type": "text/plain"},
    ],
)
def test_an_override_is_judged_as_both_methods(how):
    assert tier(policy(rule("POST /x")), "POST /x", **how) == "high"
    assert tier(policy(rule("PUT /x")), "POST /x", **how) == "high"
    assert tier(policy(rule("POST|PUT /x")), "POST /x", **how) == "write"
    assert tier(policy(rule("POST /x"), rule("PUT /x", "deny")), "POST /x", **how) == "deny"
    assert tier(policy(), "GET /x", **how) == "high"


def test_max_counts_every_rule_that_matched():
    under = policy(rule("POST /**", max=3), rule("POST /a", max=2), rule("POST /*"))
    used = Counter()

    def send(path):
        decision = decide(under, request(f"POST {path}"), used)
        used.update(decision.counted)
        return decision.reason

    assert [send(path) for path in ("/a", "/a", "/a", "/b", "/b")] == ["rule", "rule", "over_max", "rule", "over_max"]


def test_an_assets_site_takes_plain_reads_without_credentials():
    under = policy(allow=["*.example.com"], assets=["cdn.example.com"])
    at = {"origin": "https://cdn.example.com"}
    decision = decide(under, request("GET /a.js", **at))
    assert (decision.verdict, decision.credentials) == (Verdict.ALLOWED, False)
    assert decide(under, request("GET /a.js")).credentials
    for line in ("POST /a", "OPTIONS /a", "WS /a", "GET /a?_method=POST"):
        assert decide(under, request(line, **at)).reason is Reason.ASSETS_READ_ONLY


def test_a_tunnel_site_is_reachable_only_as_a_tunnel():
    under = policy(tunnel=[SITE])
    assert under.tunnels(parse_url(f"https://{SITE}")[0])
    assert not under.tunnels(parse_url(f"http://{SITE}")[0])
    assert not under.allows(parse_url(f"https://{SITE}")[0])
    assert decide(under, request("GET /")).reason is Reason.TUNNEL_ONLY


def test_a_beacon_is_refused_without_a_question_unless_a_rule_covers_it():
    beacon = {"headers": {"Sec-Fetch-Dest": "empty", "Sec-Fetch-Mode": "no-cors"}}
    assert decide(policy(), request("POST /collect", **beacon)).reason is Reason.BEACON
    assert decide(policy(), request("POST /csp", body="{}", type="application/csp-report")).reason is Reason.BEACON
    assert tier(policy(rule("POST /collect")), "POST /collect", **beacon) == "write"
    assert decide(policy(rule("POST /collect", max=0)), request("POST /collect", **beacon)).verdict == "ask"
    assert decide(policy(), request("POST /collect", body="a" * 70_000, **beacon)).verdict == "ask"
    assert (
        decide(policy(), request("POST /collect", headers=beacon["headers"] | {"Priority": "u=1, i"})).verdict == "ask"
    )


def test_websocket_messages():
    def admitted(under, message):
        return admits_message(decide(under, request("WS /events")), message.encode())

    listening = policy(rule("WS /events", "read", send=['{"type":"ping"*', "2"]))
    assert all(admitted(listening, message) for message in ('{"type":"ping"}', '{"type":"ping","at":1}', "2"))
    for message in ('{"type":"run"}', '{"type":"ping","Type":"run"}', '{"type":"ping"}\n{"type":"run"}', "22", ""):
        assert not admitted(listening, message)
    assert not admitted(policy(rule("WS /events", "read")), "2")
    assert not admitted(policy(rule("WS /events", "deny")), "2")
    assert admitted(policy(rule("WS /events")), "anything")
    assert tier(CARELESS, "WS /events") == "high"


def test_patterns_that_would_backtrack_still_answer():
    under = policy(rule("POST /" + "**/a/" * 30 + "b"), rule("POST /" + "*a" * 40 + "*b"))
    assert tier(under, "POST " + "/a" * 250) == tier(under, "POST /" + "a" * 50_000) == "high"


def test_of_a_thousand_rules_a_request_meets_only_the_near_ones():
    under = policy(*(rule(f"POST /api/*/thing{number}/notes") for number in range(1000)))
    assert len(under.index.near(request("POST /api/1/thing777/notes"))) <= 3
    assert tier(under, "POST /api/1/thing777/notes") == "write"


@quick
@given(st.text("ab*", max_size=7), st.text("ab", max_size=8))
def test_globs_agree_with_fnmatch(pattern, text):
    assert Glob.parse(pattern).matches(text) == fnmatchcase(text, pattern)


def _paths(steps):
    return st.lists(st.sampled_from(steps), max_size=4).map(lambda parts: "/" + "/".join(parts))


rules = st.builds(
    rule,
    st.builds("{} {}".format, st.sampled_from(["GET", "POST", "*"]), _paths(["a", "b", "delete", "*", "**", "a*"])),
    st.sampled_from(["read", "write", "high", "deny"]),
)
lines = st.builds(
    "{} {}".format,
    st.sampled_from(["GET", "POST", "DELETE", "WS"]),
    _paths(["a", "A", "b", "delete", "..", "", "a%2Fb", "a.json", "a;b", "%2e"]),
)
claims = st.dictionaries(
    st.sampled_from(["Origin", "Sec-Fetch-Site", "Sec-Fetch-Mode", "Sec-Fetch-Dest", "Referer"]),
    st.sampled_from(["null", "same-origin", "cross-site", "no-cors", "empty", "image", "document", f"https://{SITE}"]),
)


@quick
@given(st.lists(rules, max_size=4), rules, lines, claims)
@example([], rule("POST /delete"), "GET /delete", {})
def test_invariants(some, another, line, headers):
    under, asked = policy(*some), request(line)
    decision = decide(under, asked)
    assert decide(policy(*reversed(some)), asked) == decision
    assert decide(under, request(line, headers=headers)).tier.strictness >= decision.tier.strictness
    assert decide(under, type(asked).parse(asked.http)) == decision
    near = set(under.index.near(asked))
    assert {r for r in under.rules if r.match_request(asked) and r.match_step(asked.method, None)} <= near
    for strict in ("high", "deny"):
        stricter = policy(*some, another | {"tier": strict})
        # The one thing that a `high` rule lets through is the confirmation page of its POST.
        is_confirmation = strict == "high" and asked.is_safe and stricter.rules[-1].is_posted_from(asked)
        assert is_confirmation or decide(stricter, asked).tier.strictness >= decision.tier.strictness
