"""A real gate on a loopback port, with no container, for tests that speak to it as any HTTP client would."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl

import httpx

from browser_runner_proxy.gate.egress import Egress
from browser_runner_proxy.gate.gate import Gate
from browser_runner_proxy.gate.history import History
from browser_runner_proxy.interfaces import Answer, Approval
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.schema import policy_from_table
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.injectors import Injectors
from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import LoginEnded, MemoryLoginStore
from browser_runner_proxy.transport.authority import Authority
from browser_runner_proxy.transport.dial import Dialer
from browser_runner_proxy.transport.pool import ConnectionPool
from browser_runner_proxy.transport.proxy import Proxy
from browser_runner_proxy.transport.streams import SocketStream


class ScriptedPerson:
    """Questions wait in `open` until the test answers them."""

    def __init__(self):
        self.asked = []
        self.open = []

    async def ask(self, question):
        answer = asyncio.get_running_loop().create_future()
        self.asked.append(question)
        self.open.append(answer)
        try:
            return await answer
        finally:
            self.open.remove(answer)

    async def answer(self, outcome):
        await eventually(lambda: self.open)
        self.open[0].set_result(Answer(outcome, Approval("q1", "operator", "now")))


class _GracefulStream(SocketStream):
    def close(self):
        self.writer.close()


class LiveGate:
    def __init__(self, policy, ca_file, login, person, pins, is_ours, signs_in_at, client_certificates, cache):
        self.events = []
        self.problems = []
        self.log_failure = None
        self.authority = Authority()
        pins = {name: ipaddress.ip_address(address) for name, address in pins.items()}
        self.sites = ConnectionPool(
            Dialer(
                policy,
                pins=pins,
                extra_ca=ca_file and ca_file.read_text(),
                is_ours=is_ours,
                client_certificates=client_certificates,
            ),
            self.problems.append,
        )
        store = login and MemoryLoginStore(login)
        self.egress = Egress(self.sites, self, [store] if store else [], lambda origin: cache)
        self.injector = CredentialInjector(store, policy=policy, upstream=self.egress, report=self.problems.append)
        self.gate = Gate(
            policy,
            Injectors([self.injector]),
            self.egress,
            self.problems.append,
            approver=person,
            await_sign_in=_nobody_signs_in,
            history=History(),
            facts=lambda: Facts(sign_in_sites=tuple(signs_in_at)),
        )
        self.proxy = Proxy(self.gate, self.authority)

    def write(self, event):
        if self.log_failure:
            raise self.log_failure
        self.events.append(event)

    @property
    def denied(self):
        return [(event.site, event.reason) for event in self.events if event.decision == "denied"]

    @property
    def cookie(self):
        """The header with which a browser would send the login's stand-ins."""
        return {"Cookie": "; ".join(f"{c['name']}={c['value']}" for c in self.injector.storage_state()["cookies"])}

    def trust(self):
        return ssl.create_default_context(cadata=self.authority.pem)

    def client(self, http2=False, **options):
        options = {"verify": self.trust(), "timeout": 30, **options}
        return httpx.AsyncClient(proxy=f"http://127.0.0.1:{self.port}", http2=http2, trust_env=False, **options)

    async def raw(self, data, connect=None, tls_name=None):
        """Send bytes, inside a CONNECT and TLS if those are named, and return the answer's head."""
        reader, writer = await self.open(connect, tls_name)
        writer.write(data)
        try:
            return await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)
        except (asyncio.IncompleteReadError, ConnectionError):
            return b""
        finally:
            writer.close()

    async def open(self, connect=None, tls_name=None, alpn="http/1.1"):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        if connect:
            writer.write(f"CONNECT {connect} HTTP/1.1\r\n\r\n".encode())
            await reader.readuntil(b"\r\n\r\n")
        if tls_name:
            context = self.trust()
            context.check_hostname = False
            context.set_alpn_protocols([alpn])
            await writer.start_tls(context, server_hostname=tls_name)
        return reader, writer


@contextlib.asynccontextmanager
async def live_gate(
    *allow,
    ca_file=None,
    login=None,
    person=None,
    pins=None,
    is_ours=lambda *_: False,
    signs_in_at=(),
    client_certificates=(),
    cache=None,
    **table,
):
    policy = policy_from_table({"allow": [str(site) for site in allow], **table})
    live = LiveGate(policy, ca_file, login, person, pins or {}, is_ours, signs_in_at, client_certificates, cache)
    server = await asyncio.start_server(lambda *ends: live.proxy.serve(_GracefulStream(*ends)), "127.0.0.1", 0)
    live.port = server.sockets[0].getsockname()[1]
    try:
        yield live
    finally:
        server.close()
        await live.proxy.aclose()
        await live.sites.aclose()
    assert not [problem for problem in live.problems if problem.kind == "internal_error"]


def resolve_as(monkeypatch, answer):
    """Stand in for DNS with `answer(name)`: an address, or None for no such name. Gives the names looked up."""
    looked_up = []

    def getaddrinfo(host, *args, real=socket.getaddrinfo, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            looked_up.append(host)
            if (host := answer(host)) is None:
                raise socket.gaierror
        return real(host, *args, **{**options, "flags": socket.AI_NUMERICHOST})

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return looked_up


def login_for(site, secret):
    return Login((Site.parse(site.name),), (Cookie("sid", secret, site.host, http_only=True),))


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def _nobody_signs_in(injector, since):
    raise LoginEnded("signed out")
