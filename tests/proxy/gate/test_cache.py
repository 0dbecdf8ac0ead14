"""The cache saves requests, and no job can poison it or read past the policy through it."""

import contextlib
import itertools
from email.utils import formatdate

import httpx
import pytest

from browser_runner.store import cache_files
from browser_runner.store.cache_files import SessionCacheFiles
from browser_runner.store.keys import Keys
from browser_runner_proxy.gate.cache import MAX_LIFETIME, Cache, storable_for
from browser_runner_proxy.http import Headers
from tests.support.gate import live_gate, login_for
from tests.support.site import Response

pytestmark = pytest.mark.anyio

SECRET = "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf"
STATIC = {"content-type": "text/javascript", "cache-control": "max-age=600"}
NOW = 1_800_000_000


@pytest.fixture
def files(tmp_path):
    return lambda epoch="one", context="", key=b"k": SessionCacheFiles(tmp_path, Keys(key * 32), epoch, context)


@pytest.fixture
def fetch(files):
    """Make one request in a run of its own."""

    async def fetch(s, path="/app.js", headers=(), method="GET", **options):
        options = {"cache": Cache(files()), "login": login_for(s, SECRET), **options}
        async with live_gate(s, **options) as gate, gate.client() as client:
            headers = {"sec-fetch-dest": "script", **gate.cookie, **dict(headers)}
            response = await client.request(method, s.url(path), headers=headers)
        fetch.actions = [event.action for event in gate.events]
        return response

    return fetch


def counting(s, headers=STATIC):
    numbers = itertools.count(1)
    s.route("/app.js", lambda request: Response(f"version {next(numbers)}", headers=headers))
    return s


async def test_a_second_run_gets_the_file_without_a_request(site, fetch):
    s = counting(site())
    assert (await fetch(s)).text == "version 1"
    assert fetch.actions == ["read", "gate.cache"]
    assert (await fetch(s)).text == "version 1"
    assert fetch.actions == ["read"]
    assert len(s.requests) == 1


async def test_a_reload_a_write_and_time_each_renew_the_file(site, fetch, monkeypatch):
    s = counting(site())
    await fetch(s)
    assert (await fetch(s, headers={"cache-control": "no-cache"})).text == "version 2"
    assert (await fetch(s)).text == "version 2"
    await fetch(s, method="PUT", rule=[{"match": f"PUT {s}/app.js", "tier": "write"}])
    assert (await fetch(s)).text == "version 4"
    monkeypatch.setattr("browser_runner_proxy.gate.cache.MAX_LIFETIME", 1)
    assert (await fetch(s)).text == "version 5"


@pytest.mark.threat("cache-poisoning", "cache-reading")
async def test_nothing_of_the_jobs_request_or_login_is_in_a_fill(site, fetch):
    s = counting(site())
    await fetch(s, headers=dict.fromkeys(["user-agent", "accept", "referer", "x-forwarded-proto"], "planted"))
    [fill] = s.requests
    assert set(fill.headers) == {"host", "connection", "user-agent", "accept", "accept-encoding"}
    assert "planted" not in fill.headers.values()


@pytest.mark.threat("cache-poisoning")
@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/app.js?callback=planted", {}),
        ("/app.js", {"sec-fetch-dest": "style"}),
        ("/app.js", {"sec-fetch-dest": "empty"}),
        ("/app.js", {"range": "bytes=0-3"}),
        ("/app.js", {"authorization": "Basic cGxhbnRlZDp4"}),
    ],
)
async def test_another_request_does_not_fill_the_entry(site, fetch, path, headers):
    s = counting(site())
    planted = (await fetch(s, path, headers)).text
    assert (await fetch(s)).text != planted


@pytest.mark.threat("cache-poisoning")
@pytest.mark.parametrize("framing", ["Content-Length: 100\r\n", "Transfer-Encoding: chunked\r\n", ""])
async def test_a_file_that_may_be_cut_short_is_not_stored(raw_site, fetch, framing):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/javascript\r\nCache-Control: max-age=600\r\n{framing}\r\n"
    s = raw_site(head.encode() + b"4\r\nhalf")
    for _ in range(2):
        with contextlib.suppress(httpx.TransportError):
            await fetch(s)
    assert len(s.received) == 2


@pytest.mark.threat("cache-reading")
async def test_a_file_that_needs_the_login_goes_the_ordinary_way(site, fetch):
    s = site()
    signed_out = Response("", 302, {"location": "/login", "set-cookie": "sid=anonymous"})
    s.route("/app.js", lambda request: Response("private", headers=STATIC) if request.cookies else signed_out)
    assert [(await fetch(s)).text for _ in range(2)] == ["private"] * 2
    assert [request.cookies.get("sid") for request in s.requests] == [None, SECRET, SECRET]


@pytest.mark.threat("cache-poisoning")
async def test_a_fills_cookie_reaches_neither_the_browser_nor_the_login(site, files):
    s = counting(site(), {**STATIC, "cache-control": "public, max-age=600", "set-cookie": "sid=anonymous; HttpOnly"})
    async with live_gate(s, cache=Cache(files()), login=login_for(s, SECRET)) as gate, gate.client() as client:
        for _ in range(2):
            response = await client.get(s.url("/app.js"), headers={"sec-fetch-dest": "script", **gate.cookie})
            assert (response.text, response.headers.get("set-cookie")) == ("version 1", None)
        await client.get(s.url("/page"), headers=gate.cookie)
    assert s.requests[-1].cookies == {"sid": SECRET}


@pytest.mark.threat("cache-reading")
async def test_a_hit_is_still_decided_and_scrubbed(site, fetch):
    s = site()
    s.route("/app.js", f"token = {SECRET}", headers=STATIC)
    for _ in range(2):
        text = (await fetch(s)).text
        assert text.startswith("token = ")
        assert SECRET not in text
    assert (await fetch(s, rule=[{"match": f"GET {s}/app.js", "tier": "deny"}])).status_code == 403
    assert len(s.requests) == 1


async def test_a_request_from_another_origin_gets_its_own_cors_answer(site, fetch):
    s = counting(site())
    await fetch(s)
    await fetch(s, headers={"origin": "https://app.example.com"})
    assert [request.headers.get("origin") for request in s.requests] == [None, "https://app.example.com"]


@pytest.mark.threat("cache-poisoning", "cache-reading")
def test_entries_are_sealed_to_their_key_and_session(files, tmp_path):
    files().write("script a", b"private a")
    [first] = tmp_path.glob("cache/*/*")
    files().write("script b", b"private b")
    [second] = set(tmp_path.glob("cache/*/*")) - {first}
    assert b"private" not in first.read_bytes()
    assert first.stat().st_mode & 0o077 == 0
    assert files().read("script a") == b"private a"
    assert [files(**other).read("script a") for other in ({"epoch": "2"}, {"context": "2"}, {"key": b"2"})] == [
        None
    ] * 3
    first.replace(second)
    assert files().read("script b") is None


def test_the_cache_stays_under_its_cap(files, tmp_path, monkeypatch):
    monkeypatch.setattr(cache_files, "MAX_CACHE", 1_000_000)
    kept = files()
    for number in range(100):
        kept.write(str(number), bytes(50_000))
        assert sum(file.stat().st_size for file in tmp_path.glob("cache/*/*")) <= 1_000_000
    assert kept.read("99")


@pytest.mark.parametrize(
    ("destination", "path", "headers", "seconds"),
    [
        ("script", "/a.js", {}, 600),
        ("script", "/a.js", {"age": "100", "vary": "Accept-Encoding"}, 500),
        ("script", "/a.js", {"date": formatdate(NOW - 200, usegmt=True)}, 400),
        ("script", "/a.js", {"cache-control": "", "expires": formatdate(NOW + 60, usegmt=True)}, 60),
        ("script", "/a.js", {"cache-control": "", "expires": "0"}, 0),
        ("script", "/a.js", {"cache-control": "", "last-modified": formatdate(0, usegmt=True)}, 0),
        ("script", "/a.js", {"cache-control": "max-age=99999999"}, MAX_LIFETIME),
        ("script", "/a.js", {"cache-control": "max-age=600, s-maxage=0"}, 0),
        ("script", "/a.js", {"cache-control": "max-age=600, Private"}, 0),
        ("script", "/a.js", {"cache-control": 'max-age=600, no-cache="x, y"'}, 0),
        ("script", "/a.js", {"cache-control": "no-store, max-age=600"}, 0),
        ("script", "/a.js", {"content-type": "text/html"}, 0),
        ("script", "/a.js", {"set-cookie": "a=b"}, 0),
        ("script", "/a.js", {"vary": "*"}, 0),
        ("script", "/a.js", {"vary": "Accept-Language"}, 0),
        ("script", "/a.js", {"vary": "Cookie"}, 0),
        ("script", "/20260101.js", {"vary": "Cookie"}, 0),
        ("script", "/3f9a0c1b7e/me.js", {"vary": "Cookie"}, 0),
        ("script", "/a.3f9a0c1b7e.js", {"vary": "Cookie"}, 600),
        ("script", "/a.js", {"vary": "Authorization", "cache-control": "max-age=600, immutable"}, 600),
        ("image", "/a.png", {"content-type": "image/png"}, 0),
        ("image", "/a.png", {"content-type": "image/png", "cache-control": "public, max-age=600"}, 600),
    ],
)
def test_what_may_be_stored_and_for_how_long(destination, path, headers, seconds):
    assert storable_for(destination, path, 200, Headers({**STATIC, **headers}.items()), NOW) == seconds


@pytest.mark.container
@pytest.mark.threat("cache-reading")
def test_a_sessions_runs_share_files_until_it_is_cleared_or_revoked(runner, runner_home, site, state_file, ca_file):
    s = counting(site(http2=True))
    s.route("/", '<link rel="icon" href="data:,"><script src="/app.js"></script>')
    runner("session", "import", "work", state_file(s, cookies={"sid": SECRET}), "--site", s.origin).check()

    def requests_after_a_run(*options):
        job = f"def run(page): page.goto({s.url('/')!r})"
        runner.run_job(job, "--session", "work", "--ca-file", ca_file, *options).check()
        return len(s.seen("/app.js"))

    assert [requests_after_a_run(), requests_after_a_run(), requests_after_a_run("--no-cache")] == [1, 1, 2]
    assert s.connections == 3
    runner("cache", "clear").check()
    assert requests_after_a_run() == 3
    assert list(runner_home.glob("cache/*/*"))
    runner("session", "revoke", "work").check()
    assert list(runner_home.glob("cache/*")) == []


async def test_a_script_with_no_files_name_is_requested_once_and_with_the_login(site, fetch):
    s = site()
    s.route("/challenge", Response("once", headers=STATIC))
    assert (await fetch(s, "/challenge?nonce=1")).text == "once"
    assert [request.cookies["sid"] for request in s.requests] == [SECRET]


async def test_asking_for_a_file_as_another_kind_does_not_keep_it_out(site, fetch):
    s = counting(site())
    await fetch(s, headers={"sec-fetch-dest": "style"})
    assert (await fetch(s)).text == (await fetch(s)).text
