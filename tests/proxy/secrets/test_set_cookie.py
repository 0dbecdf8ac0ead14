import json
from urllib.parse import urljoin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.cookies.cookie import to_wire
from browser_runner_proxy.secrets.cookies.headers import (
    MAX_LIFETIME,
    format_set_cookie,
    parse_set_cookie,
    parse_set_cookies,
)
from tests.support.policy import public_data

NOW = 1_500_000_000
SECURE = parse_url("https://app.example.com")[0]

# The cases date from RFC 6265. In these, Chromium 156 sends something else: mostly, it keeps a cookie with no name.
# The two with a NUL or a CR in the line are settled by its HTTP parser, before any cookie rule.
CHROMIUM_DIFFERS = {
    "0004": [("", "foo")],
    "0021": [("a", "b"), ("", "x"), ("c", "d")],
    "0023": [("", "foo")],
    "0024": [("", "foo")],
    "0025": [("", "foo")],
    "0026": [("", "foo")],
    "0027": [("", "bar")],
    "0028": [("", "foo")],
    "CHROMIUM0009": [("", "BLAHHH")],
    "CHROMIUM0010": [("", '"BLA\\"HHH"')],
    "CHROMIUM0012": [("", "ABC")],
    "DISABLED_CHROMIUM0022": [],
    "DISABLED_CHROMIUM0023": [],
    "DISABLED_PATH0029": [],
    "MOZILLA0012": [("test", '"fubar! = foo'), ("", "five")],
    "MOZILLA0014": [("", "six")],
    "MOZILLA0015": [("", "seven")],
    "MOZILLA0016": [("", "eight")],
    "MOZILLA0017": [("", "eight"), ("test", "six")],
    "NAME0023": [("", "foo")],
    "NAME0028": [("", "a")],
    "NAME0031": [("", '"foo')],
    "NAME0032": [("", '"foo\\"bar')],
    "NAME0033": [("", "aaa")],
    "OPTIONAL_DOMAIN0042": [("foo", "bar")],
}


def cookies_sent(case):
    start = "http://home.example.org:8888/cookie-parser"
    jar = {}
    for line in case["received"]:
        if cookie := parse_set_cookie(to_wire(line), *parse_url(start), NOW):
            jar[cookie.key] = cookie
    origin, target = parse_url(urljoin(start, case.get("sent-to", "/cookie-parser-result")))
    fitting = [cookie for cookie in jar.values() if cookie.fits(origin, target.partition("?")[0], NOW)]
    return [(cookie.name, cookie.value) for cookie in sorted(fitting, key=lambda cookie: -len(cookie.path))]


def test_the_http_state_cases():
    cases = json.loads(public_data("http-state-parser.json"))
    sent = {case["test"]: cookies_sent(case) for case in cases}
    expected = {case["test"]: [(c["name"], c["value"]) for c in case["sent"]] for case in cases}
    assert len(cases) == 222
    assert {name: pairs for name, pairs in sent.items() if pairs != expected[name]} == CHROMIUM_DIFFERS


@pytest.mark.parametrize(
    ("refused", "accepted"),
    [
        ("__Host-a=1; Secure; Path=/; Domain=app.example.com", "__Host-a=1; Secure; Path=/"),
        ("__host-a=1; Secure; Path=/x", "__host-a=1; Secure; Path=/"),
        ("__Secure-a=1", "__Secure-a=1; Secure"),
        ("__Http-a=1; Secure", "__Http-a=1; Secure; HttpOnly"),
        ("=__Host-a; Secure", "=a; Secure"),
        ("a=1; Domain=com", "a=1; Domain=.EXAMPLE.com"),
        ("a=1; Domain=other.example.com", "a=1; Domain=app.example.com"),
        ("a=1; SameSite=None", "a=1; SameSite=None; Secure"),
        ("a=1; Partitioned", "a=1; Partitioned; Secure"),
        ("a=" + "x" * 4096, "a=" + "x" * 4095),
        ("a=1\x002", "a=1 2"),
        ("a=1; Comment=\x01", "a=1;\tComment=\t"),
        ("__Host-a=1; Secure", "__Host-a=1; Secure; Path=/"),
    ],
    ids=range(13),
)
def test_what_chromium_refuses(refused, accepted):
    assert parse_set_cookie(refused, SECURE, "/", NOW) is None
    assert parse_set_cookie(accepted, SECURE, "/", NOW)


def test_secure_needs_https_or_loopback():
    assert parse_set_cookie("a=1; Secure", *parse_url("http://example.com"), NOW) is None
    assert parse_set_cookie("a=1; Secure", *parse_url("http://app.localhost"), NOW)


def test_a_hosting_suffix_is_not_a_domain():
    assert parse_set_cookie("a=1; Domain=github.io", *parse_url("https://demo.github.io"), NOW) is None
    assert parse_set_cookie("a=1; Domain=127.0.0.1", *parse_url("http://127.0.0.1"), NOW).host_only


def test_life_is_capped():
    assert parse_set_cookie("a=1; Max-Age=" + "9" * 400, SECURE, "/", NOW).expires == NOW + MAX_LIFETIME


def test_an_expiry_date_is_read_by_the_sites_clock():
    lines = ["a=1; Expires=1 Jan 2010 01:00:00", "b=1; Expires=1 Jan 2010 00:00:00", "c=1; Max-Age=60"]
    headers = Headers([("date", "Fri, 01 Jan 2010 00:00:00 GMT"), *(("set-cookie", line) for line in lines)])
    cookies = parse_set_cookies(headers, HttpRequest("GET", SECURE, "/"), NOW)
    assert [cookie.expires - NOW for cookie in cookies] == [3600, 0, 60]


def test_a_url_cannot_give_a_cookie_an_attribute():
    path = "/a;Domain=example.com;/b"
    cookie = parse_set_cookie("a=1", SECURE, path, NOW)
    assert parse_set_cookie(format_set_cookie(cookie, NOW), SECURE, path, NOW) == cookie


@pytest.mark.parametrize(
    ("url", "partition"), [("https://a.example.com:8443", "https://example.com"), ("http://[::1]:81", "http://[::1]")]
)
def test_a_partition_is_a_site(url, partition):
    assert parse_set_cookie("a=1; Secure; Partitioned", *parse_url(url), NOW).partition == partition


PIECES = ["a", "=", ";", " ", '"', "\xe9", "Path=/", "Domain=example.com", "Max-Age=5", "Secure", "HttpOnly"]
PIECES += ["SameSite=Strict", "Partitioned", "Expires=1 Jan 2018 00:00:00", "__Host-", "Domain=", "["]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.sampled_from(PIECES).map("; {}".format)).map("".join))
def test_the_browser_reads_what_we_write_as_the_same_cookie(line):
    if cookie := parse_set_cookie(line, SECURE, "/a/b", NOW):
        assert parse_set_cookie(format_set_cookie(cookie, NOW), SECURE, "/", NOW) == cookie
