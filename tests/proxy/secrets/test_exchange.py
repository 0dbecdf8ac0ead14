import gzip
import re
import sys
import zlib

import brotli
import pytest

from browser_runner_proxy.http import Headers
from browser_runner_proxy.secrets.scrubbing.codings import PIECE, Withheld
from tests.support.injectors import APP, SECRET, Browser, cookie, response, store_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.anyio

FILE = b"-" * 200 + SECRET.encode() + b"." * 200
CODINGS = {
    "gzip": gzip.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "GZIP": lambda data: gzip.compress(data) + b"\n<!-- cached -->",
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-zlib.MAX_WBITS),
    "zstd": lambda data: zstd.compress(data[:210]) + zstd.compress(data[210:]),
    "aws-chunked, gzip": gzip.compress,
    "x-gzip": lambda data: gzip.compress(data[:210]) + gzip.compress(data[210:]),
    "gzip, br": lambda data: brotli.compress(gzip.compress(data)),
}


@pytest.fixture
def browser():
    return Browser(store_of(cookie()))


def scrubbed(browser):
    return FILE.replace(SECRET.encode(), browser.cookies["sid"].encode())


@pytest.mark.parametrize("coding", CODINGS)
async def test_a_compressed_echo_is_scrubbed(browser, coding):
    headers = {"content-encoding": coding, "content-length": "1", "location": f"/?s={SECRET}"}
    site = response(CODINGS[coding](FILE), 500, headers)
    answer = await browser.go(APP, {"accept-encoding": "gzip, deflate, br, zstd"}, site=site)
    assert browser.seen[-1].headers.get("accept-encoding") == "gzip, deflate, br, zstd"
    assert answer.body == scrubbed(browser)
    assert list(answer.headers) == [("location", f"/?s={browser.cookies['sid']}")]


@pytest.mark.threat("secret-echo")
@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (200, {"content-encoding": "zstd"}),
        (200, {"content-encoding": "gzip"}),
        (200, {"content-encoding": "compress"}),
        (200, {"transfer-encoding": "gzip, chunked"}),
        (206, {"content-range": "bytes 210-423/424"}),
    ],
)
async def test_what_cannot_be_searched_is_withheld(browser, status, headers):
    with pytest.raises(Withheld):
        await browser.go(site=response(FILE, status, headers))
    assert (await browser.go("https://other.example.com")).body == FILE


@pytest.mark.threat("gate-exhaustion")
@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
async def test_a_compression_bomb_comes_out_in_small_pieces(browser, coding):
    exchange = await browser.injector.prepare(browser.request(), credentials=True)
    exchange.head(200, Headers([("content-encoding", coding)]))
    sizes = [len(piece) for piece in exchange.body(CODINGS[coding](bytes(20_000_000)))]
    assert sum(sizes) + len(exchange.end()) == 20_000_000
    assert max(sizes) <= 2 * PIECE


async def test_a_static_text_file_keeps_its_length():
    browser = Browser(store_of(cookie(value=SECRET + "/+")))
    body = f"{SECRET}%2F%2B".encode()
    headers = {"content-type": "text/plain", "accept-ranges": "bytes", "content-length": str(len(body))}
    answer = await browser.go(site=response(body, headers=headers))
    assert answer.headers.get("content-length") == str(len(answer.body))
    assert answer.body.startswith(browser.cookies["sid"].encode())


@pytest.mark.threat("secret-echo")
@pytest.mark.parametrize(
    "headers",
    [
        {"content-type": "text/csv", "content-disposition": "attachment; filename=a.csv"},
        {"content-type": "application/zip"},
        {"content-type": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"},
        {"content-type": "application/connect+json"},
    ],
)
async def test_a_file_is_never_altered_but_broken_off_before_a_secret(browser, headers):
    assert (await browser.go(site=response(FILE[:220], headers=headers))).body == FILE[:220]
    exchange, passed = await browser.injector.prepare(browser.request(), credentials=True), b""
    exchange.head(200, Headers(headers.items()))
    with pytest.raises(Withheld, match="holds cookie sid"):
        for at in range(len(FILE)):
            passed += b"".join(exchange.body(FILE[at : at + 1]))
    assert set(passed) == {ord("-")}


@pytest.mark.parametrize("kind", ["text/html", "application/vnd.api+json", "image/svg+xml", "application/x-ndjson"])
async def test_each_replacement_is_reported_by_name(browser, kind):
    await browser.go(site=response(b"nothing"))
    answer = await browser.go(f"{APP}/a", site=response(FILE * 2, headers={"content-type": kind}))
    [problem] = browser.problems
    assert (problem.kind, problem.path, answer.body) == ("secret_replaced", "/a", scrubbed(browser) * 2)
    assert "cookie sid" in problem.message


@pytest.mark.parametrize(
    ("names", "advised"),
    [(["roundcube_sessid", "roundcube_sessauth"], []), (["i_like_gitea"], []), (["sid", "ws"], ["--readable ws"])],
)
async def test_nobody_is_advised_to_make_the_login_readable(names, advised):
    values = [f"{SECRET}{number}" for number in range(len(names))]
    browser = Browser(store_of(*map(cookie, names, values)), response(" ".join(values)))
    await browser.go()
    assert browser.said == ["secret_replaced"] * len(names)
    assert [problem.fix.split(": ")[1] for problem in browser.problems if problem.fix] == advised


@pytest.mark.parametrize(("label", "codec"), [("unicode", "utf-16"), ("ucs-2", "utf-16-be"), ("x-IBM1097", "cp037")])
async def test_an_unknown_charset_is_searched_as_each_that_it_could_be(browser, label, codec):
    site = response(f"[ {SECRET} ]".encode(codec), headers={"content-type": f"text/plain; charset={label}"})
    assert (await browser.go(site=site)).body.decode(codec) == f"[ {browser.cookies['sid']} ]"


async def test_conditional_requests_pass(browser):
    answer = await browser.go(APP, {"if-none-match": '"1"'}, site=response(status=304, headers={"etag": '"1"'}))
    assert browser.seen[-1].headers.get("if-none-match") == answer.headers.get("etag") == '"1"'
    assert answer.status == 304


def file_server(most=None):
    async def serve(request):
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range") or "")):
            return response(FILE)
        first = int(asked[1]) if asked[1] else max(0, len(FILE) - int(asked[2]))
        part = FILE[first : int(asked[2]) + 1 if asked[1] and asked[2] else None][:most]
        return response(part, 206, {"content-range": f"bytes {first}-{first + len(part) - 1}/{len(FILE)}"})

    return serve


@pytest.mark.threat("range-split")
async def test_ranges_cannot_split_an_echo(browser):
    parts = [await browser.go(APP, {"range": f"bytes={at}-{at + 4}"}, site=file_server()) for at in range(0, 424, 5)]
    assert b"".join(part.body for part in parts) == scrubbed(browser)
    assert parts[41].headers == Headers([("content-range", "bytes 205-209/424"), ("content-length", "5")])


@pytest.mark.parametrize(
    ("asked", "status", "part"),
    [
        ("bytes=210-", 206, slice(210, None)),
        ("bytes=-210", 206, slice(-210, None)),
        ("bytes=0-9999", 206, slice(None)),
        ("bytes=424-", 416, slice(0)),
        ("bytes=0-205,206-", 200, slice(None)),
    ],
)
async def test_each_kind_of_range(browser, asked, status, part):
    answer = await browser.go(APP, {"range": asked}, site=file_server())
    assert (answer.status, answer.body) == (status, scrubbed(browser)[part])


async def test_a_site_that_cuts_a_range_short_cannot_split_an_echo(browser):
    answer = await browser.go(APP, {"range": "bytes=0-"}, site=file_server(most=215))
    assert answer.body == b"-" * int(answer.headers.get("content-length"))


async def test_websocket_messages_are_scrubbed(browser):
    exchange = await browser.injector.prepare(browser.request(), credentials=True)
    assert exchange.scrub_message(FILE) == scrubbed(browser)


@pytest.mark.threat("scrubber-oracle")
async def test_another_site_cannot_test_guesses(browser):
    await browser.go()
    site = response(SECRET, headers={"set-cookie": f"own={SECRET[::-1]}; HttpOnly"})
    assert (await browser.go("https://other.example.com", site=site)).body == SECRET.encode()


@pytest.mark.parametrize("secret", [SECRET, "pä55w0rd/Zq8vK2mXw9Lr4"])
@pytest.mark.parametrize("charset", ["utf-16", "UTF-16BE", '"utf-32"', "ibm500", "iso-8859-1", "cp850", "utf-7"])
async def test_an_echo_in_another_charset_is_scrubbed(secret, charset):
    browser, codec = Browser(store_of(cookie(value=secret))), charset.strip('"')
    asking = {"accept-charset": charset, "accept": f"text/plain; charset={charset}, */*;q=0.8"}
    site = response(f"[ {secret} ]".encode(codec), headers={"content-type": f"text/plain; charset={charset}"})
    answer = await browser.go(APP, asking, site=site)
    assert answer.body.decode(codec) == f"[ {browser.cookies['sid']} ]"
    assert [browser.seen[-1].headers.get(name) for name in asking] == [None, "text/plain, */*;q=0.8"]


@pytest.mark.parametrize("charset", ["binary", "utf8mb4", "", "base64", "idna", "undefined", "unicode_escape"])
async def test_a_charset_that_means_nothing_is_read_as_ascii(browser, charset):
    site = response(FILE, headers={"content-type": f"text/html;charset={charset}"})
    assert (await browser.go(site=site)).body == scrubbed(browser)


async def test_a_range_cannot_split_an_echo_in_a_wider_charset(browser):
    headers = {"content-type": "text/plain; charset=utf-32", "content-range": "bytes 0-1699/1700"}
    with pytest.raises(Withheld):
        await browser.go(APP, {"range": "bytes=0-"}, site=response(FILE.decode().encode("utf-32"), 206, headers))
