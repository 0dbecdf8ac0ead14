import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.errors import InputError
from browser_runner.sessions.importers import contents, read
from browser_runner.sessions.importers.read import read_login
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.describe import describe
from browser_runner_proxy.secrets.login import reaches

SECRET = "v4lue-that-must-not-be-shown"
SITES = [Site.parse("git.example.com")]
LATER = 4_000_000_000
SID = Cookie("sid", SECRET, "git.example.com", expires=LATER, secure=True, http_only=True)
LINE = f"#HttpOnly_git.example.com\tFALSE\t/\tTRUE\t{LATER}\tsid\t{SECRET}"
BASE = {"name": "sid", "value": SECRET, "domain": "git.example.com", "path": "/", "secure": True, "httpOnly": True}
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def load(source, sites=SITES):
    if not isinstance(source, bytes):
        source = (source if isinstance(source, str) else json.dumps(source)).encode()
    return read_login(source, sites)


def only(source, sites=SITES):
    [cookie] = load(source, sites)[0].cookies
    return cookie


def refusal(source, sites=SITES):
    with pytest.raises(InputError) as caught:
        load(source, sites)
    assert SECRET not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "document",
    [
        pytest.param({"cookies": [BASE | {"expires": LATER}], "origins": []}, id="storageState"),
        pytest.param([BASE | {"expirationDate": LATER, "hostOnly": True, "storeId": None, "id": 1}], id="extension"),
        pytest.param({"url": "https://git.example.com", "cookies": [BASE | {"expirationDate": LATER}]}, id="wrapped"),
        pytest.param([BASE | {"expires": LATER, "size": 9, "session": False, "sourcePort": 443}], id="Puppeteer"),
        pytest.param([BASE | {"expiry": LATER}], id="Selenium"),
        pytest.param({"id": 7, "result": {"cookies": [BASE | {"expires": LATER}]}}, id="DevTools"),
        pytest.param(BASE | {"expires": LATER}, id="one cookie"),
        pytest.param(
            [{"name": "sid", "value": SECRET, "url": "https://git.example.com:8443/", "httpOnly": 1, "expires": LATER}],
            id="by URL",
        ),
        pytest.param(
            [
                {
                    "Host raw": "https://git.example.com/",
                    "Name raw": "sid",
                    "Content raw": SECRET,
                    "Path raw": "/",
                    "Expires": "02-10-2096 07:06:40",
                    "Expires raw": str(LATER),
                    "Send for raw": "true",
                    "HTTP only raw": "true",
                    "This domain only raw": "true",
                }
            ],
            id="Cookie Quick Manager",
        ),
    ],
)
def test_each_json_format_gives_the_same_cookie(document):
    assert only(document) == SID


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    for text in (f"# Netscape HTTP Cookie File\n\n{LINE}\n", json.dumps([BASE | {"expires": LATER}], indent=2)):
        assert only(text.replace("\n", newline).encode(encoding)) == SID


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        LINE.replace("FALSE", "false").replace("TRUE", "true"),
        LINE.replace("\t", "    "),
        f"  {LINE} \t\n",
        LINE.replace("git.example.com", "GIT.Example.com."),
        LINE.replace("git.example.com", ".git.example.com"),
        LINE.replace(str(LATER), f"{LATER}000"),
        f"[::1]\tFALSE\t/\tFALSE\t0\tother\tx\n\ufeff{LINE}",
    ],
)
def test_cookies_txt_as_people_bring_it(text):
    assert only(text) == SID


@pytest.mark.parametrize(
    ("end", "value"), [("\t", ""), ("", ""), ('\t"a b=c#"', '"a b=c#"'), ("\té\u2028x", "é\u2028x")]
)
def test_cookies_txt_values(end, value):
    assert only(f"git.example.com\tFALSE\t/\tFALSE\t\tname{end}").value == value


def test_a_missing_http_only_mark_counts_only_where_the_writer_makes_marks():
    plain = "git.example.com\tFALSE\t/\tFALSE\t0\tu\tx"
    assert describe(load(f"{plain}\n{LINE}")[0]).readable == ("cookie u",)
    assert describe(load(plain)[0]).shielded == ("cookie u",)
    assert describe(load(f"{plain}\n{LINE.replace('example.com', 'other.org')}")[0]).shielded == ("cookie u",)


def test_files_that_curl_and_wget_write(site, tmp_path):
    server = site(host="localhost")
    headers = [f"sid={SECRET}; HttpOnly; Path=/", "theme=dark; Max-Age=600; Path=/", "empty=; Path=/"]
    server.route("/", "", headers=[("set-cookie", header) for header in headers])
    curl, wget = tmp_path / "curl.txt", tmp_path / "wget.txt"
    subprocess.run(["curl", "-sS", "-c", curl, server.url("/")], check=True)
    subprocess.run(["wget", "-qO-", "--keep-session-cookies", "--save-cookies", wget, server.url("/")], check=True)

    for file in (curl, wget):
        login, _ = read_login(file, [Site.parse(server.name)])
        assert {(each.name, each.value, each.domain, each.expires is None) for each in login.cookies} == {
            ("sid", SECRET, "localhost", True),
            ("theme", "dark", "localhost", False),
            ("empty", "", "localhost", True),
        }
        assert ("cookie theme" in describe(login).readable) == (file == curl)


def test_wget_ports_keep_two_apps_on_one_host_apart():
    text = "".join(f"localhost:{port}\tFALSE\t/\tFALSE\t0\tsid\tof-{port}\n" for port in (3000, 4000))
    assert only(text, [Site.parse("localhost:3000")]).value == "of-3000"
    assert "two logins" in refusal(text, [Site.parse("localhost:*")])


@pytest.mark.parametrize(
    ("given_as", "meaning"),
    [
        *[(each, "None") for each in ("None", "none", "no_restriction")],
        *[(each, "Lax") for each in ("Lax", "lax", 1)],
        *[(each, "Strict") for each in ("Strict", "STRICT", 2)],
        *[(each, None) for each in ("unspecified", None, "", 0, -1, 256, "Extended", True, [])],
    ],
)
def test_same_site(given_as, meaning):
    assert only([BASE | {"sameSite": given_as}]).same_site == meaning


@pytest.mark.parametrize(
    ("given_as", "meaning"),
    [
        *[(each, None) for each in (0, -1, -1.0, None, "", "Session")],
        *[(each, LATER) for each in (str(LATER), LATER * 1000, LATER * 10**6, (LATER + 11_644_473_600) * 10**6)],
        *[(each, LATER) for each in ("2096-10-02T07:06:40.000Z", "Tue, 02 Oct 2096 07:06:40 GMT")],
        (LATER + 0.5, LATER + 0.5),
        (253_402_300_799, 253_402_300_799),
        (2**63 - 1, 253_402_300_799),
    ],
)
def test_expiry(given_as, meaning):
    assert only([BASE | {"expirationDate": given_as}]).expires == meaning


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"domain": ".git.example.com"}, {"host_only": False}),
        ({"name": " sid ", "value": f" {SECRET} ", "domain": " git.example.com "}, {}),
        ({"hostOnly": False}, {"host_only": False}),
        ({"domain": ".git.example.com", "hostOnly": True}, {}),
        ({"session": True, "expires": 5}, {}),
        ({"sameSite": "None", "secure": False}, {"secure": False}),
        ({"name": "__Host-s", "domain": ".git.example.com", "secure": False}, {"name": "__Host-s"}),
        ({"name": "__Secure-s", "secure": False}, {"name": "__Secure-s"}),
        ({"httpOnly": None}, {"http_only": None}),
        ({"partitionKey": None}, {}),
        ({"partitionKey": "https://example.com"}, {"partition": "https://example.com", "cross_site": True}),
        (
            {"partitionKey": {"topLevelSite": "https://example.com", "hasCrossSiteAncestor": False}},
            {"partition": "https://example.com"},
        ),
    ],
)
def test_attributes(changes, expected):
    assert only([BASE | changes]) == replace(SID, expires=None, **expected)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"expires": 1000}, "expired"),
        ({"value": f"{SECRET}\r\nX-Admin: 1"}, "character"),
        ({"value": "\ud800"}, "Unicode"),
        ({"value": "x" * 5000}, "longer"),
        ({"name": "__Host-s", "path": "/a"}, "prefix"),
        ({"partitionKey": "https://other.org"}, "partitioned"),
        ({"partitionKeyOpaque": True}, "web site"),
        ({"domain": ""}, "web site"),
        ({"domain": ".com"}, "another site"),
        ({"domain": "example.com"}, "another site"),
        ({"domain": "a.git.example.com"}, "another site"),
        ({"domain": ".it.example.com"}, "another site"),
    ],
)
def test_what_is_dropped_is_said(changes, why):
    login, report = load([BASE, BASE | {"name": "odd"} | changes])
    assert [cookie.name for cookie in login.cookies] == ["sid"]
    assert why in report.text(login)
    assert SECRET not in report.text(login)


def test_storage_of_the_named_origins_only():
    store = {"name": "s", "autoIncrement": False, "indexes": [], "records": [{"key": 1, "value": {"a": None}}]}
    ours = {
        "origin": "https://git.example.com",
        "localStorage": [{"name": "packed", "value": "\ud800"}],
        "indexedDB": [{"name": "db", "version": 1, "stores": [store]}],
    }
    others = [ours | {"origin": each} for each in ("https://git.example.com:8443", "https://other.org", "file://")]
    login, report = load({"origins": [ours, *others], "credentials": [{"privateKey": SECRET}]})
    assert login.to_storage_state() == {"cookies": [], "origins": [ours]}
    assert all(name in report.text(login) for name in ("passkeys", "other.org", "git.example.com:8443"))


def test_a_parent_domain_cookie_is_kept_and_announced():
    login, report = load([BASE | {"domain": ".example.com"}], [*SITES, Site.parse("other.org")])
    assert login.cookies[0].domain == "example.com"
    assert ["other.org" in report.warnings[0], "parent domain example.com" in report.warnings[1]] == [True, True]
    assert load([BASE])[1].warnings == []


def test_the_later_of_two_wins_but_two_containers_are_refused():
    assert only([BASE | {"value": "old"}, BASE]).value == SECRET
    assert "two logins" in refusal([BASE | {"value": "old", "storeId": "a"}, BASE | {"storeId": "b"}])


@pytest.mark.threat("value-shown")
@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("", "empty"),
        (f"# title\nsid={SECRET}; theme=dark", "line 2: it has too few fields"),
        (LINE.replace("TRUE", SECRET), "line 1: the fourth field"),
        (LINE.replace(str(LATER), SECRET), "line 1: the fifth field"),
        (f"{LINE}\tmore", "line 1: it has too many fields"),
        (f"\n{LINE}é".encode("cp1252"), "line 2: not UTF-8"),
        (f'[\n{{"value": "{SECRET}', "line 2, column 11"),
        ("[" * 100_000, "nested too deeply"),
        ([BASE, {"value": SECRET}], "cookies[1].name: is missing"),
        ([BASE | {"value": [SECRET]}], "cookies[0].value: should be text"),
        ([BASE | {"secure": SECRET}], "cookies[0].secure: should be true or false"),
        ([BASE | {"expiry": SECRET}], "cookies[0].expiry: should be a Unix time"),
        ([{"name": "sid", "value": SECRET}], "cookies[0].domain: is missing"),
        ([SECRET], "cookies[0]: should be an object"),
        ({"cookies": {"sid": SECRET}}, "cookies: should be a list"),
        ({"origins": [{"origin": "https://a.org", "localStorage": SECRET}]}, "origins[0].localStorage: should be"),
        ({"sid": SECRET}, 'no "cookies" key'),
        ({"log": {}}, "HAR"),
        (b"SQLite format 3\0", "session grant"),
        ([BASE | {"domain": "b.org"}, BASE | {"domain": ".a.org"}], "does hold: a.org, b.org."),
        ([BASE | {"expires": 5}], "(it has expired): cookie sid"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_place_and_never_a_value(source, said):
    assert said in refusal(source)


def test_limits():
    assert "over 32 MB" in refusal(b" " * (read.MAX_BYTES + 1))
    assert "over 50,000" in refusal([{}] * (contents.MAX_COOKIES + 1))
    assert "every site" in refusal([BASE], [Site.parse("*")])


def test_names_cannot_drive_the_terminal():
    login, report = load([BASE, BASE | {"name": "\x1b[2J\nKept: all"}])
    assert "\\x1b[2J\\nKept: all" in report.text(login)


def test_exposed_files_are_warned_of(tmp_path):
    file = tmp_path / "deep" / "cookies.txt"
    file.parent.mkdir()
    file.write_text(LINE)
    file.chmod(0o600)
    assert read_login(file, SITES)[1].warnings == []
    file.chmod(0o640)
    (tmp_path / ".git").write_text("gitdir: elsewhere")
    readable, in_git = read_login(file, SITES)[1].warnings
    assert ("readable by others" in readable, "git work tree" in in_git) == (True, True)


words = st.text("abcXYZ019_-.%", min_size=1, max_size=8).filter(lambda word: not word.startswith("__"))
cookies = st.builds(
    Cookie,
    name=words,
    value=words | st.just(""),
    domain=st.sampled_from(["git.example.com", "example.com", "a.git.example.com", "other.org"]),
    path=st.sampled_from(["/", "/a/b"]),
    host_only=st.booleans(),
    expires=st.none() | st.integers(LATER, 2 * LATER),
    secure=st.booleans(),
    http_only=st.booleans(),
)


@pytest.mark.threat("foreign-logins")
@quick
@given(st.lists(cookies, unique_by=lambda cookie: cookie.key))
def test_both_formats_keep_exactly_what_reaches_the_site(jar):
    jar = [replace(SID, name="always there"), *jar]
    lines = [
        "#HttpOnly_" * c.http_only
        + "\t".join(map(str, [c.key.domain, not c.host_only, c.path, c.secure, c.expires or 0, c.name, c.value]))
        for c in jar
    ]
    for source in ("\n".join(lines), [cookie.to_playwright() | {"sameSite": None} for cookie in jar]):
        assert list(load(source)[0].cookies) == [cookie for cookie in jar if reaches(cookie, SITES[0])]


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just(SECRET),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["topLevelSite", SECRET]), inner),
    max_leaves=4,
)
keys = st.sampled_from([*BASE, "expires", "sameSite", "hostOnly", "url", "partitionKey", "storeId", "session"])


@quick
@given(st.dictionaries(keys, anything, max_size=2).map(lambda changes: [BASE | changes]) | st.binary() | anything)
def test_any_input_gives_sound_cookies_or_a_plain_error(source):
    try:
        login, _ = load(source)
    except InputError as error:
        is_a_name = any(f'"{key}": "{SECRET}' in json.dumps(source, default=str) for key in ("name", "domain"))
        assert SECRET not in str(error) or is_a_name
    else:
        assert all(cookie.flaw() is None and reaches(cookie, SITES[0]) for cookie in login.cookies)


@pytest.mark.parametrize(
    ("marked", "host", "http_only"),
    [("www.acme.co.uk", "git.acme.co.uk", False), ("bank.co.uk", "acme.co.uk", None), ("127.1.0.1", "127.0.0.1", None)],
)
def test_only_a_sites_own_marks_say_that_a_cookie_is_not_http_only(marked, host, http_only):
    text = f"#HttpOnly_{marked}\tFALSE\t/\tFALSE\t0\ta\t1\n{host}\tFALSE\t/\tFALSE\t0\tb\t2\n"
    [cookie] = read_login(text.encode(), [Site.parse(host)])[0].cookies
    assert cookie.http_only is http_only
