"""Which addresses the reader opens unasked, and what it takes for a search's results."""

from types import SimpleNamespace

import pytest

from browser_runner.mcp.outline import Node
from browser_runner.mcp.reader import FOLLOWS_A_DAY, WebReader
from browser_runner.mcp.reply import CallRefused
from browser_runner.mcp.search_results import SearchResult, echoes, find_results
from browser_runner.run.login import PlannedLogin
from browser_runner_proxy.policy.schema import policy_from_table
from tests.support.stores import sqlite_store  # noqa: F401

PAGE = "https://search.example/?q=kettle"
SIGNED_IN = PlannedLogin(account="session mail")


def reader(store, login=SIGNED_IN, **policy):
    policy = policy_from_table({"search": "https://search.example/?q={}", **policy})
    plan = SimpleNamespace(login=login, api_keys=(), client_certificates=(), policy=policy)
    made = WebReader(SimpleNamespace(plan=plan, store=store, person=object()))
    made._results = [SearchResult("https://news.example/", "", "")]
    return made


@pytest.mark.threat("reader")
def test_the_cap_on_results_outlasts_a_reconnection_but_not_the_day(sqlite_store, monkeypatch):  # noqa: F811
    now = sqlite_store.now()
    monkeypatch.setattr(type(sqlite_store), "now", lambda _: now)
    asked = [bool(reader(sqlite_store).plan_visit({"result": 1}).why_ask) for _ in range(FOLLOWS_A_DAY + 1)]
    assert asked == [False] * FOLLOWS_A_DAY + [True]
    assert reader(sqlite_store, allow=["narrowed.example"]).plan_visit({"result": 1}).why_ask
    assert not reader(sqlite_store, PlannedLogin()).plan_visit({"url": "https://news.example/any"}).why_ask
    now += 86400
    assert not reader(sqlite_store).plan_visit({"result": 1}).why_ask


@pytest.mark.threat("reader")
@pytest.mark.parametrize("url", ["http://10.0.0.1/", "http://wiki.internal/", "http://localhost/", "about:blank"])
def test_only_public_sites_are_read(url):
    with pytest.raises(CallRefused):
        reader(None, allow=["wiki.internal"], private=["wiki.internal"]).plan_visit({"url": url})


def test_a_query_stays_in_its_place():
    visit = reader(None).plan_visit({"search": "a&b=/#@c.example"})
    assert (visit.url, visit.why_ask) == ("https://search.example/?q=a%26b%3D%2F%23%40c.example", None)
    for template in ("https://{}.example/", "https://search.example{}", "https://search.example/", "file:///{}"):
        with pytest.raises(ValueError, match="search"):
            policy_from_table({"search": template})


@pytest.mark.parametrize(
    ("url", "query", "expected"),
    [
        ("https://kettles.example/best-kettle", "best kettle 2026", False),
        ("https://nodejs.example/docs?v=20", "node.js streams", False),
        ("https://other.example/?q=hush%2520word", "hush word", True),
        ("https://other.example/#hush", "Hush", True),
        ("https://other.example/K7Q2X9", "code k7q2x9", True),
        ("https://evil.example/hushword", "evil.example/hushword", True),
        ("https://hushword.evil.example/", "hushword.evil.example", True),
    ],
)
def test_a_result_that_repeats_the_query_is_found(url, query, expected):
    assert echoes(url, query) == expected


def link(depth, url, name="A link"):
    return Node(depth=depth, role="link", name=name, url=url)


def test_results_are_headings_or_else_links_to_other_sites():
    frame = [Node(depth=0, role="navigation"), link(1, "https://maps.example/"), link(0, "/settings"), link(0, "#top")]
    plain = [link(0, f"https://site{number}.example/") for number in range(12)]
    assert [each.url for each in find_results([*frame, *plain], PAGE)] == [each.url for each in plain[:10]]

    heading = [Node(depth=0, role="heading"), link(1, "/l?u=https%3A%2F%2Fnews.example%2F", "News")]
    nodes = [*frame, *plain[:1], *heading, Node(depth=0, role="text", text="Kettles boil"), link(0, "javascript:x")]
    assert find_results(nodes[:-1], PAGE) == [SearchResult("https://news.example/", "News", "Kettles boil")]
    assert [each.url for each in find_results(frame + nodes[-1:], PAGE)] == ["https://search.example/settings"]
