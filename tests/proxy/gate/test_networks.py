"""Company proxies, IPv6, HTTP sign-in and unusual but working sites."""

import asyncio
import base64
import ipaddress
from urllib.parse import urlsplit

import pytest
from wsproto.events import TextMessage

from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.transport.company_proxy import CompanyProxy, proxy_for
from browser_runner_proxy.transport.interfaces import ExplainedFailure
from browser_runner_proxy.transport.streams import SocketStream, splice
from tests.support import certificates
from tests.support.gate import eventually, live_gate, resolve_as
from tests.support.site import Response
from tests.support.wire import WebSocket, keep_alive

pytestmark = pytest.mark.anyio

LOGIN = base64.b64encode(b"demo:p@ss/w")


@pytest.fixture
def company(raw_site, monkeypatch):
    """A proxy that wants a login, and the only place where names resolve: all of them to loopback."""

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, rest = head.decode().split(" ", 2)
        proxy.received.append(f"{method} {target}")
        credentials = f"Proxy-Authorization: Basic {LOGIN.decode()}\r\n"
        if credentials not in rest:
            writer.write(b"HTTP/1.1 407 No\r\n\r\n" + head)
            return
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        onward = SocketStream(*await asyncio.open_connection("127.0.0.1", url.port))
        if method == "CONNECT":
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        else:
            onward.write(f"{method} {url.path} {rest.replace(credentials, 'Connection: close\r\n')}".encode())
        try:
            await splice(SocketStream(reader, writer), onward)
        finally:
            onward.close()

    proxy = raw_site(serve, host="127.0.0.1")
    for variable in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(variable, f"http://demo:p%40ss%2Fw@{proxy.name}")
    resolve_as(monkeypatch, {"inside.example.com": "127.0.0.1"}.get)
    return proxy


@pytest.mark.parametrize("kind", [{}, {"tls": True}, {"http2": True}], ids=["plain", "h1", "h2"])
async def test_requests_go_through_the_proxy_and_the_policy_still_holds(company, site, ca_file, kind):
    s, other = site("app.test", **kind), site("other.test", **kind)
    rule = [{"match": f"WS {s}/", "tier": "write"}]
    async with live_gate(s, ca_file=ca_file, rule=rule) as gate, gate.client() as client:
        assert (await client.get(other.url("/"))).status_code == 403
        assert (await client.post(s.url("/"))).status_code == 403
        assert company.connections == 0
        assert "proxy-authorization" not in (await client.get(s.url("/echo"))).json()["headers"]
        socket = await WebSocket.through(gate, s)
        socket.send(TextMessage("hi"))
        assert await socket.receive() == "hi"
        socket.writer.close()
    assert company.received == [f"CONNECT {s}" if kind else f"GET {s.url('/echo')}", f"CONNECT {s}"]


async def test_behind_a_proxy_certificates_and_known_addresses_are_still_checked(company, site, ca_file):
    forged, inside, tunnelled = site("a.test", tls="wrong-name"), site("inside.example.com"), site("b.test", tls=True)
    async with live_gate(forged, inside, ca_file=ca_file, tunnel=[tunnelled.name]) as gate, gate.client() as client:
        assert "certificate is not trusted" in (await client.get(forged.url("/"))).text
        assert (await client.get(inside.url("/"))).headers["runner-refused"] == "private_address"
        async with gate.client(verify=certificates.client_context()) as unopened:
            assert (await unopened.get(tunnelled.url("/"))).status_code == 200
    assert (forged.requests, company.received) == ([], [f"CONNECT {forged}", f"CONNECT {tunnelled}"])


async def test_local_pinned_and_exempt_sites_are_dialled_directly(company, site, monkeypatch):
    monkeypatch.setenv("no_proxy", "exempt.test")
    local, pinned, exempt = site(), site("pinned.test"), site("exempt.test")
    async with live_gate(local, pinned, exempt, pins={pinned.host: "127.0.0.1"}) as gate, gate.client() as client:
        assert [(await client.get(s.url("/"))).status_code for s in (local, pinned)] == [200, 200]
        assert "does not resolve" in (await client.get(exempt.url("/"))).text
    assert company.connections == 0


@pytest.mark.threat("proxy-login")
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_that_fails_is_named_and_its_login_is_not(company, monkeypatch, scheme):
    for setting, problem in [
        (f"demo:hunter2@{company.name}", "wants a valid login (407)"),
        ("demo:hunter2@nowhere.test:3128", "cannot be reached"),
        (f"socks5://demo:hunter2@{company.name}", "is not a proxy that the gate can use"),
    ]:
        monkeypatch.setenv(f"{scheme}_proxy", setting)
        async with live_gate("app.test") as gate, gate.client() as client:
            response = await client.get(f"{scheme}://app.test/")
        assert (response.status_code, f"${scheme}_proxy {problem}" in response.text) == (502, True)
        assert "hunter2" not in response.text
        assert "Basic" not in response.text


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "not_exempt"),
    [
        ("a.test", "www.a.test", "nota.test"),
        ("b.test, .A.test", "a.test", "c.test"),
        ("*.a.test b.test", "www.a.test", "a.test.c.test"),
        ("a.test:8443", "a.test:8443", "a.test"),
        ("10.0.0.0/8,,x", "10.1.2.3", "11.1.2.3"),
        ("fd00::/8", "[fd00::1]", "10.1.2.3"),
        ("[fd00::1]:8443", "[fd00::1]:8443", "[fd00::1]"),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, exempt, not_exempt):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(parse_url(f"https://{exempt}/")[0]) is None
    assert proxy_for(parse_url(f"https://{not_exempt}/")[0]).port == 3128


def test_a_password_with_an_unescaped_slash_is_not_taken_for_a_port():
    with pytest.raises(ExplainedFailure, match="percent-encoded"):
        CompanyProxy.parse("HTTPS_PROXY", "http://demo:123/4@proxy.test:3128")


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_an_ipv6_site(ca_file, monkeypatch, scheme):
    async def serve(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    tls = certificates.server_context("::1") if scheme == "https" else None
    async with await asyncio.start_server(serve, "::1", 0, ssl=tls) as server:
        name = f"[::1]:{server.sockets[0].getsockname()[1]}"
        async with live_gate(name, ca_file=ca_file) as gate:
            reader, writer = await gate.open(name, "::1" if tls else None)
            writer.write(f"GET / HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
            assert f"GET / HTTP/1.1\r\nHost: {name}\r\n".encode() in await reader.read()
            writer.close()


@pytest.mark.threat("private-address")
async def test_an_address_that_changes_is_checked_again(site, monkeypatch):
    monkeypatch.setattr("browser_runner_proxy.transport.dial._ROUTE_LIFETIME", -1)
    s, answers, ours = site("app.test"), ["127.0.0.1", "127.0.0.2"], ipaddress.ip_address("127.0.0.1")
    resolve_as(monkeypatch, lambda name: answers.pop())
    async with live_gate(s, is_ours=lambda address, _: address == ours) as gate, gate.client() as client:
        assert "no run may reach" in (await client.get(s.url("/"))).text
    assert s.connections == 0


@pytest.mark.threat("own-servers")
async def test_a_port_that_becomes_ours_after_the_look_up_is_not_dialled(site):
    s, answers = site("127.0.0.1"), [True, False]
    async with live_gate(s, is_ours=lambda *_: answers.pop()) as gate, gate.client() as client:
        assert "no run may reach" in (await client.get(s.url("/"))).text
    assert s.connections == 0


@pytest.mark.threat("after-stop")
async def test_a_stop_closes_a_tunnel(raw_site):
    s = raw_site(keep_alive, tls=True)
    async with live_gate(tunnel=[s.name]) as gate, gate.client(verify=certificates.client_context()) as client:
        await client.get(s.url("/"))
        assert s.open_connections == 1
        gate.gate.stop(Exception())
        await eventually(lambda: s.open_connections == 0)


@pytest.mark.container
def test_unescaped_urls_and_basic_sign_in_work_from_the_sandbox(run_job, site, raw_site, ca_file):
    s = site(http2=True)
    s.route("/caf%C3%A9", "ok")
    answer = f"HTTP/1.1 302 Found\r\nLocation: {s.url('/café')}\r\n\r\n".encode()
    odd = [raw_site(answer, tls=tls) for tls in (False, True)]
    challenge = Response("", 401, {"WWW-Authenticate": 'Basic realm="app"'})
    s.route("/basic", lambda request: request.headers.get("authorization", challenge))
    unescaped = "/a[0]|b,c;d=@!$*'(e)~%zz?q={x}|[y]^`\\%"
    urls = [*(each.url("/") for each in odd), s.url(unescaped), s.url("/basic").replace("//", "//demo:secret@")]
    job = """
        import sys

        def run(page):
            return [(page.goto(url), page.inner_text("body"))[1] for url in sys.argv[1:]]
    """
    allowed = [part for each in (s, *odd) for part in ("--allow", each.name)]
    result = run_job(job, *allowed, "--ca-file", ca_file, "--timeout", "60", args=urls).check()
    assert result.value == ["ok"] * 3 + ["Basic ZGVtbzpzZWNyZXQ="]
    assert "q={x}|[y]^`\\%" in [request.query_string for request in s.requests]
