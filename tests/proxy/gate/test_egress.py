"""The gate's own requests pass the same checks as the sandbox's."""

import pytest

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.store import MemoryLoginStore
from tests.support.gate import eventually, live_gate, login_for, resolve_as

pytestmark = pytest.mark.anyio


def post(url):
    return HttpRequest("POST", *parse_url(url))


async def test_own_request_is_logged_without_its_query(site):
    s = site()
    async with live_gate(s) as gate:
        assert (await gate.egress.fetch(post(s.url("/token?secret=1")), "refresh")).status == 200
    assert [(e.action, e.method, e.resource, e.decision) for e in gate.events] == [
        ("gate.refresh", "POST", "/token", "allowed")
    ]


async def test_own_request_is_not_sent_if_the_run_stops_while_it_connects(site):
    s = site()
    async with live_gate(s) as gate:
        connect = gate.sites._dialer.connect

        async def stop_then_connect(*args, **options):
            gate.gate.stop(Exception())
            return await connect(*args, **options)

        gate.sites._dialer.connect = stop_then_connect
        with pytest.raises(ConnectionRefusedError):
            await gate.egress.fetch(post(s.url("/token")), "refresh")
    assert s.requests == []


async def test_own_request_to_a_private_address_is_refused(site, monkeypatch):
    s = site()
    resolve_as(monkeypatch, lambda name: "127.0.0.1")
    name = f"app.example.com:{s.port}"
    async with live_gate(name) as gate:
        with pytest.raises(ConnectionRefusedError):
            await gate.egress.fetch(post(f"http://{name}/token"), "probe")
    assert gate.denied == [(name, "private_address")]
    assert s.connections == 0


@pytest.mark.parametrize("http2", [False, True])
async def test_an_early_connection_sends_nothing_and_serves_the_first_request(site, ca_file, http2):
    s = site(tls=True, http2=http2)
    async with live_gate(s, ca_file=ca_file) as gate, gate.client() as client:
        gate.egress.connect_early([parse_url(s.url("/"))[0]])
        await eventually(lambda: s.open_connections)
        assert s.requests == []
        assert (await client.get(s.url("/"))).status_code == 200
    assert s.connections == 1


async def test_own_request_that_gets_no_answer_is_logged_as_failed(raw_site):
    s = raw_site(b"")
    async with live_gate(s) as gate:
        with pytest.raises(ConnectionResetError):
            await gate.egress.fetch(post(s.url("/token")), "refresh")
    assert [(e.action, e.details.get("sent")) for e in gate.events] == [
        ("gate.refresh", None),
        ("request.failed", True),
    ]


async def test_a_request_reads_its_login_only_a_few_times(site, monkeypatch):
    """Each read is a query, and with PostgreSQL a round trip."""
    s, readers, read = site(), [], MemoryLoginStore.read
    monkeypatch.setattr(MemoryLoginStore, "read", lambda store: (readers.append(store), read(store))[1])
    async with live_gate(s, login=login_for(s, "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf")) as gate, gate.client() as client:
        vault, cookie = readers[0], gate.cookie
        readers.clear()
        assert (await client.get(s.url(), headers=cookie)).status_code == 200
    assert 2 <= readers.count(vault) <= 6
