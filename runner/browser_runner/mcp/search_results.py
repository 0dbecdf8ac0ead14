"""Finds the results on any search provider's page, and tells which may have been made from the query."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from urllib.parse import parse_qsl, unquote_plus, urljoin, urlsplit

from browser_runner.mcp.outline import Node

MAX_RESULTS = 10
_LONGEST_URL = 1000
_LONGEST_TEXT = 300
_FRAME_OF_THE_PAGE = ("navigation", "banner", "contentinfo", "search")
# A word or a version number, with a sentence's punctuation around it. Nothing of this form holds both a site and data.
_PLAIN_WORD = re.compile(
    r"""[-+&("'\u2018\u201c]*(?:\w+(?:['\u2019-]\w+)*|\d\d?(?:\.\d\d?){1,2})?[-+#)"'\u2019\u201d,.?!:]*"""
)


@dataclass(frozen=True, slots=True)
class SearchResult:
    url: str
    title: str
    snippet: str


@dataclass(frozen=True, slots=True)
class _Link:
    place: int
    url: str
    is_heading: bool


def find_results(nodes: Sequence[Node], page_url: str) -> list[SearchResult]:
    """The links that are headings; failing that, those to other sites; failing that, all but the page's own frame."""
    links = list(_links(nodes, page_url))
    host = urlsplit(page_url).netloc
    headings = [link for link in links if link.is_heading]
    elsewhere = [link for link in links if urlsplit(link.url).netloc != host]
    chosen = [link for link in headings if link in elsewhere] or (headings[1:] and headings) or elsewhere or links
    firsts = list({link.url: link for link in reversed(chosen)}.values())
    firsts = sorted(firsts, key=lambda link: link.place)[: MAX_RESULTS + 1]
    results = []
    for link, end in zip(firsts[:MAX_RESULTS], [*(link.place for link in firsts[1:]), len(nodes)], strict=False):
        title = [nodes[link.place], *_inside(nodes, link.place)]
        results.append(SearchResult(link.url, _words(title), _words(nodes[link.place + len(title) : end][:30])))
    return results


def lists(nodes: Sequence[Node], page_url: str, url: str) -> bool:
    return any(link.url == url for link in _links(nodes, page_url))


def is_plain_words(query: str) -> bool:
    """Whether the query is only words. Any other may spell an address, which a provider could offer as a result."""
    return all(_PLAIN_WORD.fullmatch(word) for word in _folded(query).split(" "))


def repeats_code(url: str, query: str) -> bool:
    """Whether the address holds a long word of the query that has a digit: providers link such codes to other sites."""
    address = _letters(url)
    codes = (_letters(word) for word in query.split() if re.search(r"\d", _folded(word)))
    return any(len(code) > 4 and code in address for code in codes)


def may_come_from(url: str, query: str) -> bool:
    """Whether the address has a word of the query, or parameters, which could hold it in any encoding."""
    address = _letters(url.partition("//")[2])
    words = [word for word in re.findall(r"[^\W_]+", _folded(query)) if len(word) > 2] or [_letters(query)]
    return "?" in url or "#" in url or any(word in address for word in words)


def reworded(query: str) -> str:
    """A query with the same results, but with another start and end: a link that is made from it comes out changed."""
    return f"the {query} the"


def _folded(text: str) -> str:
    """In lower case, with no accents or variant forms."""
    return "".join(
        each for each in unicodedata.normalize("NFKD", text).casefold() if unicodedata.category(each)[0] != "M"
    )


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", _folded(unquote_plus(unquote_plus(text))))


def _links(nodes: Sequence[Node], page_url: str) -> Iterator[_Link]:
    ancestors: list[Node] = []
    for place, node in enumerate(nodes[:5000]):
        del ancestors[node.depth :]
        roles = {each.role for each in ancestors}
        ancestors.append(node)
        if node.url and roles.isdisjoint(_FRAME_OF_THE_PAGE) and (url := _destination(node.url, page_url)):
            yield _Link(place, url, "heading" in roles | {each.role for each in _inside(nodes, place)})


def _destination(href: str, page_url: str) -> str | None:
    """Providers send clicks through an address of their own, with the real one as a parameter."""
    with suppress(ValueError):
        parts = urlsplit(url := urljoin(page_url, href))
        if parts.netloc == urlsplit(page_url).netloc:
            url = next((value for _, value in parse_qsl(parts.query) if re.match("https?://", value)), url)
        is_web = urlsplit(url).scheme in ("http", "https") and url.isprintable() and len(url) <= _LONGEST_URL
        if is_web and url.partition("#")[0] != page_url.partition("#")[0]:
            return url
    return None


def _inside(nodes: Sequence[Node], place: int) -> list[Node]:
    return list(takewhile(lambda node: node.depth > nodes[place].depth, nodes[place + 1 : place + 50]))


def _words(nodes: Sequence[Node]) -> str:
    return " ".join(dict.fromkeys(filter(None, (node.name or node.text for node in nodes))))[:_LONGEST_TEXT]
