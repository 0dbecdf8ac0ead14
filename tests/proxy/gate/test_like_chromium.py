"""Debian's full Chromium visits the same servers direct and through the gate, and each side must see the same.

Where a difference is expected, docs/browser.md gives its reason.
"""

import gzip
import shlex
import shutil
import ssl
import sys

import pytest
from playwright.async_api import async_playwright

from tests.support import steady_network
from tests.support.gate import live_gate, login_for
from tests.support.wire import Http2

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def chromium(tmp_path_factory):
    program = tmp_path_factory.mktemp("chromium") / "chromium"
    command = shlex.join([sys.executable, "-I", steady_network.__file__, shutil.which("chromium")])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    flags = ["--host-resolver-rules=MAP * 127.0.0.1", "--ignore-certificate-errors", "--no-proxy-server"]
    flags.append("--disable-web-security")  # So that one page can read every server's answer.
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        await browser.close()


async def both_ways(chromium, gate, visit):
    """What `visit(page)` returns direct, and what it returns through the gate."""
    results = []
    for proxy in (None, {"server": f"http://127.0.0.1:{gate.port}", "bypass": "<-loopback>"}):
        async with await chromium.new_context(proxy=proxy) as context:
            results.append(await visit(await context.new_page()))
    return results


PAGE = b'<link rel="icon" href="data:,"><img src="/image">'
ANSWER = [
    ("content-type", "text/html"),
    ("set-cookie", "theme=dark"),
    ("set-cookie", "lang=en"),
    ("accept-ch", "sec-ch-ua-arch, sec-ch-prefers-color-scheme"),
]
REQUESTS = """async () => {
    await fetch("/get", {headers: {"X-Requested-With": "fetch", "Range": "bytes=0-"}, cache: "no-store"});
    await fetch("/post", {method: "POST", body: new URLSearchParams("a=1")});
    await fetch("/post", {method: "POST"});
    await new Promise(done => new WebSocket(location.origin.replace("http", "ws") + "/socket").onclose = done);
}"""


def recording_site(raw_site, protocol):
    """A site that keeps each request's header fields as they came."""
    heads = []

    async def serve(reader, writer):
        if protocol == "h2" and writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2":
            server = Http2(reader, writer, client=False)
            server.h2.config.normalize_inbound_headers = False
            while request := await server.next_request():
                heads.append(list(request.headers))
                server.answer(request.stream_id, PAGE, ANSWER)
            return
        while head := (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[:-1]:
            heads.append(fields := [(":line", head[0]), *(tuple(line.split(": ", 1)) for line in head[1:])])
            await reader.readexactly(int(dict(fields).get("Content-Length", 0)))
            lines = "".join(f"{name}: {value}\r\n" for name, value in [*ANSWER, ("content-length", len(PAGE))])
            writer.write(f"HTTP/1.1 200 OK\r\n{lines}\r\n".encode() + PAGE)

    return raw_site(serve, tls=protocol != "http", http2=protocol == "h2"), heads


def without_expected_differences(fields):
    names, kept = dict(fields), []
    for name, value in fields:
        if name.lower() == "cookie" and kept[-1][0] == name:
            value = f"{kept.pop()[1]}; {value}"  # HTTP/2 may split the field.
        is_expected = name == "Connection" and names.get("Content-Length", "0") != "0"
        if not is_expected and name not in ("Sec-WebSocket-Extensions", "Sec-WebSocket-Key"):
            kept.append((name, value))
    return kept


@pytest.mark.parametrize("signed_in", [False, True])
@pytest.mark.parametrize("protocol", ["http", "https", "h2"])
async def test_a_site_gets_the_same_headers_in_the_same_order(chromium, raw_site, ca_file, protocol, signed_in):
    s, heads = recording_site(raw_site, protocol)

    secret = "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf"

    async def visit(page):
        heads.clear()
        if signed_in:
            await page.context.add_cookies(
                [{"name": "sid", "value": values.pop(0), "url": s.url("/"), "httpOnly": True}]
            )
        await page.goto(s.url("/"))
        await page.evaluate(REQUESTS)
        return [without_expected_differences(fields) for fields in heads]

    login = login_for(s, secret) if signed_in else None
    rules = [
        {"match": f"{method} {s}/{path}", "tier": "write"} for method, path in [("POST", "post"), ("WS", "socket")]
    ]
    async with live_gate(s, ca_file=ca_file, rule=rules, login=login) as gate:
        values = [secret, gate.cookie["Cookie"].removeprefix("sid=")]
        direct, gated = await both_ways(chromium, gate, visit)
    assert len(direct) == 6
    assert "sec-ch-ua-arch" in dict(direct[2])
    for through_the_gate, plain in zip(gated, direct, strict=True):
        assert through_the_gate == plain


async def differences(chromium, ca_file, start, sites):
    """The names of the sites that show "ok" only one way, or neither way."""

    async def visit(page):
        await page.goto(start.url("/"))
        fetch_all = "urls => Promise.all(urls.map(url => fetch(url).then(answer => answer.text()).catch(() => '')))"
        texts = await page.evaluate(fetch_all, [s.url("/") for s in sites.values()])
        return {name: text == "ok" for name, text in zip(sites, texts, strict=True)}

    async with live_gate(start, *sites.values(), ca_file=ca_file) as gate:
        direct, gated = await both_ways(chromium, gate, visit)
    words = {(True, False): "only direct", (False, True): "only through the gate", (False, False): "neither"}
    return {name: words[direct[name], gated[name]] for name in sites if not (direct[name] and gated[name])}


OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
ZIPPED = gzip.compress(b"ok")
ODD_ANSWERS = {
    "no reason phrase, a repeated length": b"HTTP/1.1 200\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
    "loose lines": b"http/1.1  200 Tr\xe8s bien\r\nno colon\r\nContent-Length : 02, 02\r\nX: caf\xe9\r\n\r\nok",
    "interim answers": b"\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\nHTTP 200 OK\r\n\r\nok",
    "a length that is no number": OK + b"Content-Length: x\r\n\r\nok",
    "bare line feeds": b"HTTP/1.0 200 OK\nContent-Type: text/plain\n\nok",
    "a folded header": OK + b"X: a\r\n b\r\n\r\nok",
    "a byte order mark first": b"\xef\xbb\xbf" + OK + b"\r\nok",
    "a long header": OK + b"X: " + b"x" * 200_000 + b"\r\n\r\nok",
    "more than its length": OK + b"Content-Length: 2\r\n\r\nok and more",
    "an unknown status": b"HTTP/1.1 999 No\r\n\r\nok",
    "chunks and a length": OK + b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "chunk extensions, blanks and trailers": CHUNKED + b"1;a=b\r\no\r\n1 \r\nk\r\n0\r\nX: y\r\n\r\n",
    "chunks with bare line feeds": CHUNKED + b"2\nok\n0\n\n",
    "a trailer with no colon": CHUNKED + b"2\r\nok\r\n0\r\nnonsense\r\n\r\n",
    "chunked twice": OK + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n2\r\nok\r\n0\r\n\r\n",
    "chunked, in HTTP/1.0": b"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nok",
    "gzip with no length": OK + b"Content-Encoding: gzip\r\n\r\n" + ZIPPED,
    "an unknown transfer coding": OK + b"Transfer-Encoding: binary\r\nContent-Length: 2\r\n\r\nok",
    "a compressing transfer coding": OK + b"Transfer-Encoding: gzip\r\n\r\nok",
    "two lengths": OK + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\nok",
}


async def test_odd_answers_that_work_in_chromium_work(chromium, site, raw_site, ca_file):
    sites = {name: raw_site(answer, tls=number % 2 == 0) for number, (name, answer) in enumerate(ODD_ANSWERS.items())}
    assert await differences(chromium, ca_file, site(), sites) == {
        "a compressing transfer coding": "only direct",
        "two lengths": "neither",
    }


def offering(ciphers=None, version=ssl.TLSVersion.TLSv1_2, curve=None):
    def configure(context):
        context.set_ciphers(f"{ciphers or 'ALL'}:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        if curve:
            context.set_ecdh_curve(curve)

    return configure


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
async def test_the_same_tls_versions_and_suites_connect(chromium, site, raw_site, ca_file):
    offers = {version.name: offering(version=version) for version in ssl.TLSVersion if version.name.startswith("TLS")}
    offers |= {curve: offering(curve=curve) for curve in ("prime256v1", "secp384r1", "X25519")}
    suites = ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "AES128-SHA", "AES256-SHA"]
    suites += [f"ECDHE-RSA-{suite}" for suite in (*suites, "CHACHA20-POLY1305", "AES128-SHA256")]
    offers |= {suite: offering(suite) for suite in suites}
    sites = {name: raw_site(OK + b"\r\nok", tls="rsa", configure_tls=offer) for name, offer in offers.items()}
    assert await differences(chromium, ca_file, site(), sites) == {
        "TLSv1": "neither",
        "TLSv1_1": "neither",
        "ECDHE-RSA-AES128-SHA256": "only through the gate",
    }
