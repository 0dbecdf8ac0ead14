import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.errors import InputError
from browser_runner.service.narrowing import is_cut_off, narrow
from browser_runner_proxy.http import Origin
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site

HOSTS = ["example.com", "a.example.com", "b.a.example.com", "a.test"]
SITES = ["*"] + [
    f"{scheme}{wildcard}{host}{port}"
    for scheme in ("", "http://", "https://")
    for wildcard in ("", "*.")
    for host in HOSTS
    for port in ("", ":80", ":3000", ":*")
]
ORIGINS = [
    Origin(scheme, host, port)
    for scheme in ("http", "https")
    for host in [*HOSTS, "c.b.a.example.com", "b.a.test", "other.org"]
    for port in (80, 443, 3000)
]
sites = st.lists(st.sampled_from(SITES).map(Site.parse), max_size=4).map(tuple)


def policy(allow, assets=()):
    return Policy(allow=tuple(map(Site.parse, allow)), assets=tuple(map(Site.parse, assets)))


@pytest.mark.threat("policy-widening")
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(sites, sites)
def test_no_origin_gains_by_narrowing(allow, assets):
    whole = Policy(allow=allow, assets=assets)
    for text in SITES:
        try:
            part = narrow(whole, [text])
        except InputError:
            continue
        for origin in ORIGINS:
            assert whole.allows(origin) or not part.allows(origin)
            assert whole.allows(origin) or whole.serves_assets(origin) or not part.serves_assets(origin)
        assert any(site.scheme == "http" for site in allow) or not any(site.scheme == "http" for site in part.allow)


@pytest.mark.parametrize(
    ("own", "wanted", "kept"),
    [
        ("*.example.com", "A.example.com.", "a.example.com"),
        ("*.example.com", "*.a.example.com", "*.a.example.com"),
        ("*", "example.com", "example.com"),
        ("localhost:*", "localhost:3000", "localhost:3000"),
        ("https://example.com", "example.com", "https://example.com"),
        ("example.com", "http://example.com", "example.com:80"),
    ],
)
def test_a_part_of_a_site_is_kept(own, wanted, kept):
    assert narrow(policy([own, "other.test:1"]), [wanted]).allow == (Site.parse(kept),)


def test_an_assets_host_cannot_be_promoted():
    with pytest.raises(InputError, match="can only narrow"):
        narrow(policy(["*.example.com"], ["cdn.example.com"]), ["cdn.example.com"])


@pytest.mark.threat("reader")
def test_a_host_that_is_narrowed_away_loses_its_pin():
    whole = policy(["mail.example", "wiki.example"], assets=["*"])
    hosts = ["mail.example", "wiki.example", "news.example"]
    assert [host for host in hosts if is_cut_off(host, whole, narrow(whole, ["mail.example"]))] == ["wiki.example"]
    assert not any(is_cut_off(host, whole, narrow(whole, [])) for host in hosts)
