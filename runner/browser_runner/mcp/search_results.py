"""Finds the results on any search provider's page, and tells whether one would carry the query to its site."""

import re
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


def echoes(url: str, query: str) -> bool:
    """Whether the address may have been made from the query, as by "did you mean to go to" or "search there too".

    A plain word in a host or a path is no sign: that is how a result comes to be relevant.
    """
    parts = urlsplit(unquote_plus(unquote_plus(url)).casefold())
    location, rest = parts.netloc + parts.path, f"{parts.query} {parts.fragment}"
    words = re.findall(r"[^\W_]{3,}", query.casefold())
    names = re.findall(r"[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,}(?=/\S)|[\w-]+(?:\.[\w-]+){2,}", query.casefold())
    has_code = any(word in location for word in words if len(word) > 4 and re.search(r"\d", word))
    return has_code or any(word in rest for word in words) or any(name in parts.netloc for name in names)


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
