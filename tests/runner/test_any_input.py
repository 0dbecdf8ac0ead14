"""What must hold for anything that a page, a job or a paste gives the runner to read."""

import ast
import asyncio
import json
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from browser_runner.errors import InputError
from browser_runner.mcp.job_file import locator_code
from browser_runner.mcp.outline import Node, complete_outline, outline
from browser_runner.mcp.search_results import MAX_RESULTS, find_results
from browser_runner.sandbox.packages import inline_packages
from browser_runner.sessions.importers.read import read_login
from browser_runner_guest.protocol.messages import receive
from browser_runner_guest.protocol.pipe import ProtocolError
from browser_runner_proxy.policy.sites import Site
from tests.support.strategies import spliced

quick = settings(max_examples=60)

WORDS = spliced("Save", '"', "\n", "\\", "[ref=e9]", "\ue001", " ", most=3)
NODES = st.lists(
    st.builds(
        Node,
        depth=st.integers(0, 4),
        role=st.sampled_from(
            ["generic", "text", "row", "cell", "link", "heading", "img", "listitem", "menu", "banner"]
        ),
        name=WORDS,
        text=WORDS,
        ref=st.sampled_from(["e1", "e2"]),
        cursor=st.sampled_from(["", "pointer"]),
        url=spliced("https://", "a.test", "/", "?q=", "//[", "javascript:", "#", "\n", ":99999", "%0a", most=4),
    ),
    max_size=8,
)


@quick
@given(NODES, st.booleans())
def test_no_text_of_a_page_starts_a_line_of_its_outline(nodes, full):
    assert len(complete_outline(nodes)) == len(nodes)
    assert not any("\n" in str(line) for line in (*outline(nodes, full=full), *complete_outline(nodes)))


@quick
@given(NODES)
def test_search_results_are_distinct_web_addresses(nodes):
    urls = [result.url for result in find_results(nodes, "https://search.test/?q=a")]
    assert len(set(urls)) == len(urls) <= MAX_RESULTS
    assert all(urlsplit(url).scheme in ("http", "https") and url.isprintable() for url in urls)


@quick
@given(
    spliced('get_by_role("a")', "first", "locator(", "re.compile(", '"a"', "name=", "**", "x", *".(),;\n#\0", most=8)
)
def test_a_locator_from_the_sandbox_names_nothing_but_the_page(code):
    with suppress(ValueError):
        tree = ast.parse(locator_code(code), mode="eval")
        assert {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} <= {"page", "re"}


@quick
@example("lxml", "a = " + "[" * 2000)
@example("lxml", "a = " + "9" * 5000)
@given(
    spliced("lxml", ">=5", "[a]", " ", "-e", "--index-url", "@", "https://a.test/a", "./a", ";", "\n", ".whl", most=4),
    spliced("a = ", "[", "[" * 2000, "]", '"', "9" * 5000, "\n# ", "dependencies = ", most=3),
)
def test_a_jobs_header_gives_plain_requirements_or_a_plain_error(requirement, more):
    source = f"# /// script\n# dependencies = [{json.dumps(requirement)}]\n# {more}\n# ///\n"
    with suppress(InputError):
        for name in found.pip if (found := inline_packages(source, "job.py")) else ():
            assert name[0].isalnum() and " -" not in name and not set(name) & set("/:@\n")


CELLS = spliced(
    "sid", "a.test", ".a.test", "/", "Session", "2030-01-01T00:00:00.000Z", "✓", "Lax", '"', "1e999", most=2
)
HEADS = ["", "name,value,domain,path,expires,secure\n", "Name\tValue\tDomain\tPath\tExpires / Max-Age\tSameSite\n"]


@quick
@given(st.sampled_from(HEADS), st.lists(st.lists(CELLS, max_size=9), min_size=1, max_size=2), CELLS)
def test_any_cookie_table_gives_sound_cookies_or_a_plain_error(head, rows, value):
    text = head + "\n".join(("," if "," in head else "\t").join(["sid", value, "a.test", "/", *row]) for row in rows)
    with suppress(InputError):
        login, _ = read_login(text.encode(), [Site.parse("a.test")])
        assert all(cookie.flaw() is None and cookie.domain == "a.test" for cookie in login.cookies)


@pytest.mark.anyio
@quick
@given(spliced("{", "}", '"a":', "[" * 3000, "9" * 5000, "NaN", '"\\ud800"', "1", most=5), st.integers(-1, 1))
async def test_any_message_on_the_pipe_is_an_object_or_a_protocol_error(text, error_in_size):
    reader, data = asyncio.StreamReader(), text.encode()
    reader.feed_data(max(0, len(data) + error_in_size).to_bytes(4) + data)
    reader.feed_eof()
    with suppress(ProtocolError, ConnectionResetError):
        assert isinstance(await receive(reader), dict)
