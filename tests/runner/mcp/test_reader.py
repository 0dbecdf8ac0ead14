"""Which addresses the reader opens unasked, and what it takes for a search's results."""

from base64 import urlsafe_b64encode
from ipaddress import ip_address
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner.mcp.outline import Node
from browser_runner.mcp.questions import Questions
from browser_runner.mcp.reader import FOLLOWS_A_DAY, WebReader
from browser_runner.mcp.reply import CallRefused, Outcome
from browser_runner.mcp.search_results import SearchResult, find_results, is_plain_words
from browser_runner.run.login import PlannedLogin
from browser_runner.run.plan import make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.service.narrowing import narrow
from browser_runner_proxy.policy.schema import policy_from_table
from tests.support.stores import sqlite_store  # noqa: F401

pytestmark = pytest.mark.anyio

PAGE = "https://search.example/?q=kettle"
MAIL, WIKI = PlannedLogin("mail"), PlannedLogin("wiki")


def reader(store, *logins, provider=lambda query: "https://news.example/", **policy):
    """`provider` gives the one link on the page of results. `searches` lists what it was asked."""

    async def open_page(visit, links):
        made.searches.append(visit.query)
        return Outcome(), SimpleNamespace(nodes=[link(0, provider(visit.query))], url=visit.url), None

    policy = policy_from_table({"search": "https://search.example/?q={}", **policy})
    plan = SimpleNamespace(logins=logins or (MAIL,), api_keys=(), client_certificates=(), policy=policy)
    made = WebReader(SimpleNamespace(plan=plan, store=store, person=object()), Questions())
    made._open, made.searches = open_page, []
    return made


async def asks(reader, query="kettle"):
    await reader.read(await reader.plan_visit({"search": query}), links=False)
    return bool((await reader.plan_visit({"result": 1})).why_ask)


@pytest.mark.threat("reader")
async def test_the_cap_on_results_outlasts_a_reconnection_and_another_mix_of_sessions(sqlite_store, monkeypatch):  # noqa: F811
    now = sqlite_store.now()
    monkeypatch.setattr(type(sqlite_store), "now", lambda _: now)
    asked = [await asks(reader(sqlite_store, MAIL, WIKI)) for _ in range(FOLLOWS_A_DAY + 1)]
    assert asked == [False] * FOLLOWS_A_DAY + [True]
    for logins in ((MAIL,), (WIKI,), (WIKI, MAIL), (PlannedLogin("other"), WIKI)):
        assert await asks(reader(sqlite_store, *logins, allow=["narrowed.example"]))
    assert not await asks(reader(sqlite_store, PlannedLogin("other")))
    now += 86400
    assert not await asks(reader(sqlite_store, MAIL, WIKI))


@pytest.mark.threat("reader")
async def test_any_login_or_a_takeover_makes_a_url_a_question():
    url, signed_out = {"url": "https://news.example/any"}, reader(None, PlannedLogin())
    assert (await reader(None, PlannedLogin(), WIKI).plan_visit(url)).why_ask
    assert not (await signed_out.plan_visit(url)).why_ask
    signed_out._questions.had_takeover = True
    assert (await signed_out.plan_visit(url)).why_ask


@pytest.mark.threat("reader")
@pytest.mark.parametrize("url", ["http://10.0.0.1/", "http://wiki.internal/", "http://localhost/", "about:blank"])
@pytest.mark.parametrize("wanted", [[], ["mail.example"]])
async def test_only_public_sites_are_read_however_a_client_narrows_the_policy(url, wanted):
    made = reader(None, allow=["mail.example", "wiki.internal"], private=["wiki.internal"])
    made._run.plan.policy = narrow(made._run.plan.policy, wanted)
    with pytest.raises(CallRefused):
        await made.plan_visit({"url": url})
    assert made._policy_for(await made.plan_visit({"url": "https://news.example/"})).private == ()


@pytest.mark.threat("reader")
async def test_the_reader_gets_no_pin_of_a_site_that_the_policy_names(sqlite_store):  # noqa: F811
    pins = [f"{name}.example=127.0.0.1" for name in ("mail", "cdn", "wiki", "news")]
    spec = RunSpec(allow=["mail.example"], assets=["cdn.example"], private=["wiki.example"], resolve=pins)
    made = WebReader(SimpleNamespace(plan=make_plan(spec, sqlite_store), id="run"), Questions())
    visit = await made.plan_visit({"url": "https://news.example/"})
    assert made._plan_for(visit).pins == {"news.example": ip_address("127.0.0.1")}


async def test_a_query_stays_in_its_place():
    visit = await reader(None).plan_visit({"search": "a&b=/#@c.example"})
    assert (visit.url, visit.why_ask) == ("https://search.example/?q=a%26b%3D%2F%23%40c.example", None)
    for template in ("https://{}.example/", "https://search.example{}", "https://search.example/", "file:///{}"):
        with pytest.raises(ValueError, match="search"):
            policy_from_table({"search": template})


@pytest.mark.threat("reader")
@given(
    before=st.text(max_size=8),
    dot=st.sampled_from([".", "\u3002", "\uff0e", "\uff61", "\u2024", "%2e", ".\t", ".\n", "\u00ad.", "[.]"]),
    suffix=st.sampled_from(["example", "xn--p1ai", "\u0440\u0444", "16777215"]),
    after=st.text(max_size=8),
)
def test_a_query_that_names_a_site_is_not_plain_words(before, dot, suffix, after):
    assert not is_plain_words(f"{before}evil{dot}{suffix}{after}")


@pytest.mark.parametrize(
    "query",
    [
        "What's new in Python 3.12?",
        '"C++" vs. C#, (e-mail) -ads',
        "caf\u00e9 & th\u00e9",
        "\u0939\u093f\u0902\u0926\u0940",
    ],
)
def test_ordinary_questions_are_plain_words(query):
    assert is_plain_words(query)


@pytest.mark.threat("reader")
@pytest.mark.parametrize(
    ("query", "provider"),
    [
        ("https://evil.example:443/secret-words", lambda query: f"/images?q={quote(query)}"),
        ("evil.example\\secret", lambda query: "https://evil.example/secret"),
        ("http://16843009/secret", lambda query: "http://1.1.1.1/secret"),
        ("hush word", lambda query: f"https://other.example/wiki/{query.title().replace(' ', '_')}"),
        ("hush word", lambda query: f"https://{query.split()[0]}.other.example/"),
        ("h u s h", lambda query: f"https://other.example/{quote(query)}"),
        ("hush word", lambda query: f"https://other.example/#{urlsafe_b64encode(query.encode()).decode()}"),
        ("hush word", lambda query: f"/go/{query.encode().hex()}"),
        ("parcel k7q-2x9", lambda query: "https://other.example/track/K7Q2X9"),
    ],
)
async def test_a_result_that_was_made_from_the_query_is_a_question(query, provider):
    assert await asks(reader(None, provider=provider), query)


@pytest.mark.parametrize(
    ("url", "searches"),
    [("https://news.example/boil", 1), ("https://kettles.example/best-kettle", 2), ("https://news.example/?id=7", 2)],
)
async def test_a_result_from_the_index_opens_unasked(sqlite_store, url, searches):  # noqa: F811
    made = reader(sqlite_store, provider=lambda query: url)
    assert not await asks(made, "best kettle 2026")
    assert not (await made.plan_visit({"result": 1})).why_ask
    assert len(made.searches) == searches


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
