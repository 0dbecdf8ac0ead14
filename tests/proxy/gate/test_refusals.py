"""What the gate refuses never reaches a site, whatever a client says to the proxy."""

import socket

import httpx
import pytest

from tests.support.certificates import client_context
from tests.support.gate import live_gate

pytestmark = pytest.mark.anyio


@pytest.mark.threat("unlisted-site")
@pytest.mark.parametrize("tls", [False, True])
async def test_a_site_that_is_not_allowed_gets_no_look_up_and_no_connection(site, ca_file, monkeypatch, tls):
    allowed, other = site(tls=tls), site(tls=tls)
    looked_up = []

    def getaddrinfo(host, *args, real=socket.getaddrinfo, **options):
        looked_up.append(host)
        return real("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    async with live_gate(allowed, ca_file=ca_file) as gate, gate.client() as client:
        assert (await client.get(allowed.url("/"))).status_code == 200
        refused = await client.get(other.url("/"))
        await client.get(other.url("/").replace(other.host, "other.test"))
    assert (refused.status_code, refused.headers["runner-refused"]) == (403, "site_not_allowed")
    assert gate.denied == [(other.name, "site_not_allowed"), (f"other.test:{other.port}", "site_not_allowed")]
    assert other.connections == 0
    assert "other.test" not in looked_up


@pytest.mark.threat("site-impostor")
@pytest.mark.parametrize("certificate", ["wrong-name", "expired", "unknown-ca"])
async def test_a_bad_certificate_gets_no_request(site, ca_file, certificate):
    good, bad = site(tls=True), site(tls=certificate)
    async with live_gate(good, bad, ca_file=ca_file) as gate, gate.client() as client:
        assert (await client.get(good.url("/"))).status_code == 200
        response = await client.get(bad.url("/"))
    assert response.status_code == 502
    assert "certificate is not trusted" in response.text
    assert bad.requests == []


@pytest.mark.threat("host-mismatch")
async def test_target_tls_name_and_host_must_agree(site, ca_file):
    a, b = site(tls=True), site(tls=True)

    def get(host):
        return f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()

    async with live_gate(a, b, ca_file=ca_file) as gate:
        assert b" 403 " in await gate.raw(get(b.name), a.name, a.host)
        assert b" 403 " in await gate.raw(get(a.name), a.name, b.host)
        assert b" 403 " in await gate.raw(get(f"{a.name}\r\nHost: {b.name}"), a.name, a.host)
        assert b" 403 " in await gate.raw(
            f"GET {b.url('/')} HTTP/1.1\r\nHost: {a.name}\r\n\r\n".encode(), a.name, a.host
        )
        assert b" 403 " in await gate.raw(f"GET http://{b}/ HTTP/1.1\r\nHost: {a.name}\r\n\r\n".encode())
        assert [reason for _, reason in gate.denied] == ["host_mismatch"] * 5
        assert a.connections == b.connections == 0
        assert b" 200 " in await gate.raw(get(a.name), a.name, a.host)


@pytest.mark.threat("smuggling")
@pytest.mark.parametrize(
    "request_text",
    [
        "GET {url} HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "GET {url} HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: 5\r\n\r\n12345",
        "GET {url} HTTP/1.1\r\nTransfer-Encoding : chunked\r\n\r\n",
        "GET {url} HTTP/1.1\r\nX: a\r\n Transfer-Encoding: chunked\r\n\r\n",
        "GET {url} HTTP/1.1\r\nX: a\rTransfer-Encoding: chunked\r\n\r\n",
        "get {url} HTTP/1.1\r\n\r\n",
        "TRACE {url} HTTP/1.1\r\n\r\n",
        "GET {url}#/x HTTP/1.1\r\n\r\n",
        "GET {url}\x7f HTTP/1.1\r\n\r\n",
        "GET ftp://{name}/ HTTP/1.1\r\n\r\n",
        "GET {url} HTTP/1.1\r\nX: " + "a" * 1_000_000,
        "SSH-2.0-client\r\n\r\n",
    ],
    ids=lambda text: text[:60],
)
async def test_an_ambiguous_request_is_not_sent(site, request_text):
    s = site()
    async with live_gate(s) as gate:
        assert b" 200 " not in await gate.raw(request_text.format(url=s.url("/a"), name=s.name).encode())
        assert s.connections == 0
        assert b" 200 " in await gate.raw(f"GET {s.url('/a')} HTTP/1.1\r\n\r\n".encode())


@pytest.mark.threat("smuggling")
async def test_a_body_cannot_become_a_second_request(raw_site):
    s = raw_site(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    rule = [{"match": f"POST {s.name}/search", "tier": "read"}]
    async with live_gate(s.name, rule=rule) as gate, gate.client() as client:
        await client.post(s.url("/search"), data={"q": "x"}, headers={"Connection": "keep-alive"})
    assert b"\r\nConnection: close\r\n" in b"".join(s.received)


@pytest.mark.threat("unlogged-request")
async def test_nothing_is_sent_without_its_audit_event(site):
    s = site()
    async with live_gate(s) as gate, gate.client() as client:
        assert (await client.get(s.url("/logged"))).status_code == 200
        gate.log_failure = OSError("disk full")
        for path in ("/unlogged", "/after"):
            with pytest.raises(httpx.TransportError):
                await client.get(s.url(path))
            gate.log_failure = None
    assert [request.path for request in s.requests] == ["/logged"]


@pytest.mark.threat("unlogged-request")
async def test_an_error_while_deciding_sends_nothing(site, monkeypatch):
    s = site()
    async with live_gate(s) as gate, gate.client() as client:
        with monkeypatch.context() as patch, pytest.raises(httpx.TransportError):
            patch.setattr("browser_runner_proxy.gate.enforcer.decide", lambda *_: 1 / 0)
            await client.get(s.url("/"))
        assert s.connections == 0
        assert "ZeroDivisionError at gate/test_refusals.py:" in gate.problems.pop().message
        assert (await client.get(s.url("/"))).status_code == 200


@pytest.mark.threat("own-servers")
async def test_the_runners_own_port_is_refused_whatever_the_policy_allows(site):
    ours, other = site("localhost"), site("localhost")
    async with live_gate("localhost:*", is_ours=lambda _, port: port == ours.port) as gate, gate.client() as client:
        assert [(await client.get(s.url("/"))).status_code for s in (ours, other)] == [403, 200]
    assert (gate.denied, ours.connections) == ([(ours.name, "forbidden_address")], 0)


@pytest.mark.threat("private-address")
async def test_a_public_name_with_a_private_address_needs_listing_and_is_looked_up_once(site, monkeypatch):
    s = site("app.example.com")
    answers = iter(["127.0.0.1", "127.0.0.1", "127.0.0.2"])

    def getaddrinfo(host, *args, real=socket.getaddrinfo, **options):
        return real(next(answers) if host == s.host else host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    async with live_gate(s) as gate, gate.client() as client:
        await client.get(s.url("/"))
    assert (gate.denied, s.connections) == ([(s.name, "private_address")], 0)
    async with live_gate(s, private=[s.name]) as gate, gate.client() as client:
        assert (await client.get(s.url("/"))).status_code == 200
    assert next(answers) == "127.0.0.2"


@pytest.mark.threat("tunnel-fronting")
async def test_a_tunnel_passes_tls_unopened_only_under_its_own_name(site):
    tunnelled, other = site(tls=True), site(tls=True)
    async with live_gate(tunnel=[tunnelled.name]) as gate:
        with pytest.raises(OSError):
            await gate.open(tunnelled.name, other.host)
        assert (gate.denied, tunnelled.connections) == ([(tunnelled.name, "host_mismatch")], 0)
        async with gate.client(verify=client_context()) as client:
            assert (await client.post(tunnelled.url("/"))).status_code == 200
    assert (gate.events[-1].action, gate.events[-1].decision) == ("tunnel", "allowed")


async def test_a_post_is_logged_as_what_its_rule_calls_it(site):
    s = site()
    rules = [{"match": f"POST {s}/{tier}", "tier": tier} for tier in ("read", "write")]
    async with live_gate(s, rule=rules) as gate, gate.client() as client:
        for path in ("/read", "/write"):
            await client.post(s.url(path))
    assert [event.action for event in gate.events if event.tier] == ["read", "write"]
