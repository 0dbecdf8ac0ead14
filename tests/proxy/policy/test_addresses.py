"""Pure functions only: no test aims at any of these addresses."""

from ipaddress import ip_address

import pytest

from browser_runner_proxy.policy.addresses import refuse_address
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.sites import parse_url
from tests.support.policy import SITE, policy, request

FORBIDDEN = """
    169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255
    :: fe80::1 fe80::1%eth0 ff02::1 fd00:ec2::254 fd20:ce::254 ::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0.0.0.0
    64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe:: ::ffff:0:a9fe:a9fe 2001:0:1:1::5601:5601
    2600::5efe:a9fe:a9fe
"""
PRIVATE = """
    127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 192.0.0.8 192.0.0.100 240.0.0.1 ::1
    fc00::1 fec0::1 ::ffff:127.0.0.1 ::ffff:100.64.0.1 64:ff9b::a00:1 64:ff9b:1::808:808 2002:7f00:1::
"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"


def refusal(under, url, address, pinned=False):
    return refuse_address(under, parse_url(url)[0], ip_address(address), pinned=pinned)


@pytest.mark.threat("private-address")
def test_metadata_and_link_local_addresses_are_never_reachable():
    for address in FORBIDDEN.split():
        assert refusal(policy(private=[SITE]), f"https://{SITE}", address, True) is Reason.FORBIDDEN_ADDRESS, address


def test_a_public_name_reaches_a_private_address_only_if_listed_or_pinned():
    for address in PRIVATE.split():
        assert refusal(policy(), f"https://{SITE}", address) is Reason.PRIVATE_ADDRESS, address
        assert refusal(policy(private=[SITE]), f"https://{SITE}", address) is None
        assert refusal(policy(), f"https://{SITE}", address, pinned=True) is None


def test_public_addresses_pass():
    for address in PUBLIC.split():
        assert refusal(policy(), f"https://{SITE}", address) is None, address


@pytest.mark.parametrize("site", ["localhost:1", "app:1", "a.localhost:1", "a.test:1", "a.internal:1", "10.0.0.1:1"])
def test_local_names_and_literals_need_no_listing(site):
    assert refusal(policy(allow=[site]), f"http://{site}", "10.0.0.1") is None


def test_the_open_web_does_not_reach_private_addresses():
    everything = policy(allow=["*"])
    assert refusal(everything, "http://[64:ff9b::a00:1]", "64:ff9b::a00:1") is Reason.PRIVATE_ADDRESS
    assert refusal(everything, "http://example.org", "10.0.0.1") is Reason.PRIVATE_ADDRESS


@pytest.mark.parametrize(
    "host", ["169.254.169.254", "0xa9fea9fe", "0251.0376.0251.0376", "[::ffff:a9fe:a9fe]", "metadata.google.internal."]
)
def test_allowing_a_metadata_host_changes_nothing(host):
    decision = decide(policy(allow=[host]), request("GET /", origin=f"http://{host}"))
    assert decision.reason is Reason.FORBIDDEN_ADDRESS
