"""The manual keeps up with the code: its links resolve, the tests that it names exist, and it omits no option."""

import re
from functools import cache
from itertools import chain
from pathlib import Path

import click
import pytest

from browser_runner.cli import runner
from browser_runner_proxy.policy.decision import Reason
from tests import threats

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
RUN = ROOT / "docs/run.md"
PAGES = [ROOT / "README.md", *MANUAL, *sorted(ROOT.glob("examples/*/README.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def text_of(path):
    return path.read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def is_a_test(reference):
    path, _, name = reference.partition("::")
    return (ROOT / path).is_file() and (not name or f"def {name}(" in text_of(ROOT / path))


def commands(name="runner", command=runner):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from commands(f"{name} {word}", command.get_command(context, word))


def options_of(command):
    """The spellings of each."""
    return [param.opts for param in command.params if isinstance(param, click.Option) and not param.hidden]


def mentions(text, words):
    return re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", text) is not None


@each_page
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(page, link)] == []


@each_page
def test_the_tests_that_a_page_names_exist(page):
    named = re.findall(r"\btests/[\w/]+\.py(?:::\w+)?", text_of(page))
    assert [reference for reference in named if not is_a_test(reference)] == []


def test_each_threat_has_a_test_and_each_marker_a_threat():
    listed = [name for area in threats.areas().values() for name in area]
    assert sorted(listed) == sorted(threats.marked_tests())


def test_each_option_is_on_a_page_that_names_its_command_or_among_those_of_run():
    missing = []
    for name, command in commands():
        pages = "\n".join(text_of(page) for page in MANUAL if page == RUN or mentions(text_of(page), name))
        for spellings in ([name], *options_of(command)):
            if not any(mentions(pages, words) for words in spellings):
                missing.append((name, spellings))
    assert missing == []


def test_the_reference_of_run_lists_exactly_its_options():
    listed = re.findall(r"^\| `(--[\w-]+)", text_of(RUN), re.MULTILINE)
    assert sorted(listed) == sorted(chain.from_iterable(options_of(dict(commands())["runner run"])))


def test_each_reason_is_explained():
    page = text_of(ROOT / "docs/policy-reference.md")
    assert [reason for reason in Reason if f"`{reason}`" not in page] == []
