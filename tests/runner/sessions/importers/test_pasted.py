"""What people copy out of a browser's DevTools, and storage in maps."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner.errors import InputError
from browser_runner.sessions.importers.read import read_login
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie

HOST, URL = "git.example.com", "https://git.example.com/a?b=1&c=%20"
SECRET = "v4lue-that-must-not-be-shown"
HEADER = f"sid={SECRET}; theme=dark"
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def load(source, *sites):
    text = source if isinstance(source, str) else json.dumps(source)
    return read_login(text.encode(), [Site.parse(site) for site in sites or [HOST]])


def pairs(source, *sites):
    return {cookie.name: cookie.value for cookie in load(source, *sites)[0].cookies}


def for_bash(text):
    if not re.search("['!]", text):
        return f"'{text}'"
    return "$'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("!", "\\u0021") + "'"


def for_cmd(text):
    escaped = re.sub(r"[^\w\s:=+~'/.,?;()*`-]", r"^\g<0>", re.sub(r'[\\"]', r"\\\g<0>", text), flags=re.ASCII)
    return '^"' + re.sub(r"%(?=\w)", "%^", escaped) + '^"'


def for_powershell(text):
    return '"' + re.sub('[`$"]', r"`\g<0>", text) + '"'


def as_powershell(cookies, more=""):
    lines = [
        "$session = New-Object Microsoft.PowerShell.Commands.WebRequestSession",
        '$session.UserAgent = "Mozilla/5.0 (X11)"',
        *(
            f'$session.Cookies.Add((New-Object System.Net.Cookie("{name}", {for_powershell(value)}, "/", "{HOST}")))'
            for name, value in cookies.items()
        ),
        f'Invoke-WebRequest -UseBasicParsing -Uri "{URL}" `\n-WebSession $session `\n-Headers @{{\n{more}\n}}',
    ]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        HEADER,
        f"'{HEADER}'\n",
        f"Cookie: {HEADER};\r\n",
        f"cookie\n{HEADER}",
        f"Cookie: sid={SECRET};\n  theme=dark",
        f"GET /a HTTP/1.1\nHost: {HOST}\nAccept: */*\nCookie: {HEADER}\nReferer: https://other.org/",
        f":authority\n{HOST}\n:method\nGET\ncookie\n{HEADER}\npriority\nu=0, i",
        f"curl '{URL}' \\\n  -H 'referer: https://other.org/' \\\n  -b '{HEADER}'",
        f"$ curl -e https://other.org/ --cookie='{HEADER}' --url {URL}",
        f"curl '{URL}' --compressed -X POST -H 'Cookie: {HEADER}' --data-raw 'https://other.org/'",
        f'curl.exe "{URL}" ^\r\n  -H "Cookie: {HEADER}"',
        f'curl.exe "{URL}" `\n  -H "Cookie: {HEADER}"',
        f"curl 'https://other.org/' -b 'sid=theirs' ;\ncurl '{URL}' -b '{HEADER}' ;\ncurl '{URL}' -b 'theme=dark'",
        f'fetch("{URL}", {json.dumps({"headers": {"cookie": HEADER}, "body": None}, indent=2)});',
    ],
)
def test_a_copied_request_gives_its_cookies(text):
    login, _ = load(text)
    assert [(each.name, each.value, each.domain, each.host_only, each.http_only) for each in login.cookies] == [
        ("sid", SECRET, HOST, True, None),
        ("theme", "dark", HOST, True, None),
    ]


@quick
@given(st.text("ab1 !\"#$%&'()*,/:<=>?@[\\]^`{|}~", min_size=1, max_size=12).filter(lambda text: text == text.strip()))
def test_every_shells_quoting_gives_the_value_back(value):
    header = f"sid={value}; last=1"
    for text in (
        f"curl {for_bash(URL)} \\\n  -b {for_bash(header)} \\\n  -H {for_bash('a: b')}",
        f"curl {for_cmd(URL)} ^\n  -b {for_cmd(header)} ^\n  -H {for_cmd('a: b')}",
        as_powershell({"sid": value, "last": "1"}),
        f"Cookie: {header}",
    ):
        assert pairs(text) == {"sid": value, "last": "1"}


@pytest.mark.parametrize(
    "text",
    [
        f"curl '{URL}' -b 'a=b' -H 'Authorization: Bearer {SECRET}' -H 'User-Agent: Mozilla/5.0 (X11)'",
        as_powershell({"a": "b"}, f'"authorization"="Bearer {SECRET}"'),
    ],
)
def test_the_user_agent_is_kept_and_a_token_is_named_as_dropped(text):
    login, report = load(text)
    assert login.user_agent == "Mozilla/5.0 (X11)"
    assert "header authorization" in report.text(login) and SECRET not in report.text(login)


CHROME = f"sid\t{SECRET}\t.{HOST}\t/\t2096-10-02T07:06:40.000Z\t35\t✓\t\tLax\t\t\tMedium"


@pytest.mark.parametrize(
    ("text", "expires"),
    [
        (CHROME, 4e9),
        (f"Name\tValue\tDomain\tPath\tExpires / Max-Age\tSize\tHttpOnly\tSecure\tSameSite\n\n{CHROME}\n", 4e9),
        (f"Name\tValue\tDomain\tHttpOnly\tPath\tSameSite\nsid\t{SECRET}\t.{HOST}\t✓\t/\tLax", None),
        (f'"Domain";Name;Value;HttpOnly;Path;SameSite\n.{HOST};sid;"{SECRET}";TRUE;/;Lax', None),
        (f"sid\t{SECRET}\t.{HOST}\t/\tTue, 02 Oct 2096 07:06:40 GMT\t35\ttrue\tfalse\tLax\tSat, 02 Jan 2027", 4e9),
        (f"sid\t{SECRET}\t.{HOST}\t/\t2.10.2096, 07:06:40\t35 B\t\t✓\tLax", None),
    ],
    ids=["Chrome", "headings", "chosen columns", "spreadsheet", "Firefox", "Safari"],
)
def test_rows_of_devtools(text, expires):
    expected = Cookie("sid", SECRET, HOST, host_only=False, expires=expires, http_only=True, same_site="Lax")
    assert load(text)[0].cookies == (expected,)


def test_a_row_that_is_partitioned_under_another_site_is_named_as_dropped():
    login, report = load(f"{CHROME}\nembed\t\t{HOST}\t/\tSession\t5\t\t✓\tNone\thttps://other.org\t✓\tMedium")
    assert len(login.cookies) == 1 and "partitioned under another site): cookie embed" in report.text(login)


ITEMS = {"token": SECRET, "user": {"id": 1}}


@pytest.mark.parametrize(
    "document",
    [
        {"cookies": [], "localStorage": {f"https://{HOST}": ITEMS, "https://other.org": {"a": "b"}}},
        {"local_storage": {HOST: ITEMS}},
        {"url": URL, "localStorage": ITEMS},
        {"origins": {f"https://{HOST}": {"localStorage": ITEMS}}},
        {"origins": [{"origin": f"https://{HOST}", "localStorage": ITEMS}]},
        {f"https://{HOST}": ITEMS},
    ],
)
def test_storage_in_maps(document):
    [storage] = load(document)[0].origins
    assert (str(storage.origin), storage.local_storage) == (f"https://{HOST}", {"token": SECRET, "user": '{"id":1}'})


def test_session_storage_is_kept_and_what_cannot_be_read_is_named():
    login, report = load({"sessionStorage": {HOST: {"token": SECRET}}, "indexedDB": {HOST: [{"id": 1}]}})
    assert login.origins[0].session_storage == {"token": SECRET}
    assert 'not known): the key "indexedDB"' in report.text(login)


@pytest.mark.parametrize(("site", "host"), [("localhost:3000", "localhost"), ("localhost.local", "localhost.local")])
def test_pythons_suffix_for_a_host_with_no_dot(site, host):
    [cookie] = load("localhost.local\tFALSE\t/\tFALSE\t\tsid\tx", site)[0].cookies
    assert cookie.domain == host


@pytest.mark.threat("value-shown", "foreign-logins")
@pytest.mark.parametrize(
    ("source", "sites", "said"),
    [
        (HEADER, [HOST, "other.org"], "does not say which site"),
        (f"curl https://other.org/ -b '{HEADER}'", [], "does hold: other.org"),
        (f"Host: other.org\nCookie: {HEADER}", [], "does hold: other.org"),
        (f"curl '{URL}' -b '{HEADER}", [], "never closed"),
        (f"curl '{URL}' -H 'authorization: Bearer {SECRET}'", [], "no Cookie header"),
        (f"sid={SECRET}; Path=/; HttpOnly", [], "Set-Cookie"),
        (f"Cookie: sid={SECRET}…x", [], "shortened"),
        (f"Cookie: a=b; {SECRET}", [], "not NAME=VALUE"),
        (CHROME.replace("\t", "   "), [], "lost their tabs"),
        (f"{CHROME}\nsid\t{SECRET}", [], "line 2"),
        ({"localStorage": ITEMS}, [], "which origin"),
    ],
)
def test_what_cannot_be_read_is_said_without_a_value(source, sites, said):
    with pytest.raises(InputError, match=said) as caught:
        load(source, *sites)
    assert SECRET not in str(caught.value)


@quick
@given(
    st.sampled_from(["curl ", "$session\n-Uri ", 'fetch("a", ', "Cookie: ", "a\tb\tc\t/", "name\tvalue\t"]),
    st.lists(st.sampled_from([*"\"'\\^`$\n\t ;=", URL, "-b", "-H", "$'", "\\u", "é"])),
)
def test_any_paste_gives_sound_cookies_or_a_plain_error(start, pieces):
    try:
        login, _ = load(start + "".join(pieces))
    except InputError as error:
        assert "\n" in str(error)
    else:
        assert all(cookie.flaw() is None and cookie.domain == HOST for cookie in login.cookies)
