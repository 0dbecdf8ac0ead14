import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.policy.sites import Site, canonical_host, is_public_suffix, parse_url, registrable_domain
from tests.support.policy import public_data


def origin(url):
    return parse_url(url)[0]


@pytest.mark.parametrize(
    ("site", "inside", "outside"),
    [
        ("example.com", "https://example.com http://EXAMPLE.com.", "https://www.example.com https://example.com:8443"),
        ("example.com", "wss://example.com", "https://example.com.evil.org https://example.com@evil.org"),
        ("*.example.com", "https://a.example.com https://a.b.example.com", "https://example.com https://aexample.com"),
        ("example.com:*", "https://example.com:1 http://example.com", "https://a.example.com:1"),
        ("localhost:3000", "http://localhost:3000 https://localhost:3000", "http://localhost http://127.0.0.1:3000"),
        ("HTTPS://Example.com./", "https://example.com", "http://example.com https://example.com:80"),
        ("bücher.de", "https://xn--bcher-kva.de https://BÜCHER.de", "https://bucher.de"),
        ("127.0.0.1:80", "http://0x7f.1 http://2130706433", "http://127.0.0.2"),
        ("[::1]:8080", "http://[0:0::1]:8080", "http://[::2]:8080"),
        ("https://s3.amazonaws.com", "https://s3.amazonaws.com", "https://bucket.s3.amazonaws.com"),
        ("*", "https://example.org http://8.8.8.8", "http://localhost http://10.0.0.1 http://a.internal http://nas"),
    ],
)
def test_site_matches_only_its_own_origins(site, inside, outside):
    assert all(Site.parse(site).matches(origin(url)) for url in inside.split())
    assert not any(Site.parse(site).matches(origin(url)) for url in outside.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((suffix, "public suffix") for suffix in ("com", "co.uk", "*.github.io", "*.com", "https://co.uk", "公司.cn")),
        ("githubcom", "githubcom:3000"),
        ("https://example.com/issues?x=1", 'Write "https://example.com"'),
        (".example.com", '"*.example.com"'),
        ("a.com, b.com", "several sites"),
        ("ftp://example.com", "not a web scheme"),
        ("example.com:0", "port"),
        ("example.com:http", "port"),
        ("git*.example.com", "* may stand only"),
        ("*.10.0.0.1", "no subdomains"),
        ("a..com", "not a site"),
        ("", "not a site"),
    ],
)
def test_a_slip_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Site.parse(text)


def test_a_password_in_a_site_is_not_repeated():
    with pytest.raises(ValueError, match="user name or password") as error:
        Site.parse("https://demo:hunter2@example.com")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("*.example.com", "a.example.com", True),
        ("*.example.com", "*.a.example.com", True),
        ("*.example.com", "example.com", False),
        ("example.com", "example.com:443", True),
        ("example.com", "example.com:8443", False),
        ("example.com:*", "example.com:8443", True),
        ("example.com:*", "example.com:*", True),
        ("http://example.com", "https://example.com", False),
        ("*", "*.example.com", True),
        ("*", "localhost", False),
    ],
)
def test_overlap(one, other, expected):
    assert Site.parse(one).overlaps(Site.parse(other)) is expected
    assert Site.parse(other).overlaps(Site.parse(one)) is expected


PIECES = ["https://", "http://", "*.", "*", "a", "é", ".", ".com", "example", "localhost", ":", "80", "[::1]", "/", "%"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=6).map("".join))
def test_any_text_is_refused_or_round_trips(text):
    try:
        site = Site.parse(text)
    except ValueError:
        return
    assert Site.parse(str(site)) == site


def test_public_suffix_cases():
    cases = [line.split() for line in public_data("psl-tests.txt").splitlines() if line and not line.startswith("//")]
    assert len(cases) > 70
    for host, expected in cases[1:]:
        assert registrable_domain(canonical_host(host)) == (None if expected == "null" else canonical_host(expected))
    assert is_public_suffix("github.io")
    assert not is_public_suffix("10.0.0.1")


def _or_none(function, text):
    try:
        return function(text)
    except ValueError:
        return None


def test_host_cases():
    cases = [case for case in json.loads(public_data("toascii.json")) if isinstance(case, dict)]
    assert len(cases) > 80
    for case in cases:
        assert _or_none(canonical_host, case["input"]) == (case["output"] and case["output"].removesuffix("."))


def test_url_cases():
    """The proxy sees only absolute URLs, so those are the cases that apply."""
    checked = 0
    for case in json.loads(public_data("urltestdata.json")):
        if isinstance(case, str) or (case["base"] and not re.match(r"\s*\w+://", case["input"])):
            continue
        checked += 1
        parsed = _or_none(parse_url, case["input"])
        if case.get("failure") or case["protocol"] not in ("http:", "https:", "ws:", "wss:"):
            assert parsed is None, case["input"]
            continue
        assert parsed, case["input"]
        host = case["hostname"].strip("[]")
        assert parsed[0].host == (host.removesuffix(".") or host)
        assert parsed[0].port == int(case["port"] or (443 if case["protocol"] in ("https:", "wss:") else 80))
        assert parsed[1].removesuffix("?") == (case["pathname"] + case["search"]).removesuffix("?")
    assert checked > 600
