import pytest

from browser_runner.errors import SignInNeeded
from browser_runner.sessions.addresses import site_of, start_url
from browser_runner.sessions.login.incomplete_login import why_incomplete
from browser_runner.sessions.login.recording import LoginRecording
from browser_runner.sessions.login.traffic import Traffic
from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.login import Login, OriginStorage
from tests.support.state import cookie

APP, IDP = "https://app.example.com", "https://id.example.org"
STATE = {"cookies": [cookie("app.example.com", "sid", "a"), cookie("id.example.org", "sso", "b")]}


@pytest.fixture
def traffic():
    return Traffic()


@pytest.fixture
def recording(traffic):
    return LoginRecording(f"{APP}/inbox", [Site.parse("app.example.com")], traffic)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param("/user/login, POST /user/login 303, /", "/user/login", id="began at the form"),
        pytest.param("/admin/ 302, /admin/login/?next=/admin/, POST /admin/login/ 302, /admin/", "/admin/login/"),
        pytest.param("/, /users/sign_in, POST /users/sign_in 302, /home", "/users/sign_in", id="from the front page"),
        pytest.param("/acme/app, /login, POST /session 302, /home", "/login", id="from a public page"),
        pytest.param("/login;jsessionid=secret, POST /check 302, /", "/login", id="id in the path"),
        pytest.param("/inbox 302, /enter?next=/inbox, POST /enter 302, /inbox", "/enter", id="sent there and back"),
        pytest.param(f"/ 302, /login 302, {IDP}/login, POST {IDP}/login 302, /back 302, /", "/login", id="SSO"),
        pytest.param(f"/ 302, {IDP}/authorize?s=1 302, {IDP}/u, /back 302, /", f"{IDP}/authorize", id="SSO at once"),
        pytest.param("/, POST / 302, /home", None, id="form on the front page"),
        pytest.param("/inbox, POST /inbox 302, /home", None, id="form in place"),
        pytest.param("/ 302, /app/, POST /app/ 302, /app/home", None, id="everyone is redirected"),
        pytest.param("/inbox 302, /, POST / 302, /inbox", None, id="sent to the front page"),
        pytest.param("/inbox 302, /explore, /enter, POST /enter 302, /inbox", None, id="sent to a public page"),
        pytest.param("/Main 302, /index.php?title=Login, POST /index.php 302, /Main", None, id="chosen by query"),
        pytest.param("/login, POST /login", None, id="still there when signed in"),
        pytest.param("/docs/login-help, /home", None, id="only a word in a name"),
    ],
)
def test_the_sign_in_page_is_never_an_ordinary_one(recording, steps, expected):
    def full(address):
        return APP + address if address and address.startswith("/") else address

    for step in steps.split(", "):
        address, _, status = step.removeprefix("POST ").partition(" ")
        recording.page("POST" if step.startswith("POST") else "GET", full(address), int(status or 200))
    assert recording.login(STATE, "agent", [full(address)])[0].signed_out_patterns == (
        (full(expected),) if expected else ()
    )


@pytest.mark.parametrize(
    ("ended_on", "expected"),
    [
        ("/inbox?folder=1", "/inbox"),
        ("/home?tab=2#/mail", "/home?tab=2#/mail"),
        ("/back?code=abc&state=def", "/back"),
        ("/home#access_token=abc", "/home"),
        ("/home;jsessionid=abc", "/home"),
        ("/login", None),
        ("/posted", None),
    ],
)
def test_the_start_url_can_be_opened_again_and_holds_no_token(recording, ended_on, expected):
    recording.page("POST", f"{APP}/posted", 200)
    assert recording.login(STATE, "agent", [APP + ended_on])[0].start_url == (expected and APP + expected)


@pytest.mark.threat("teach-by-showing")
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/enter", b"user%5Bname%5D=a&user%5Bpassword%5D=b"),
        ("/api/2fa", b'{"code": "123456"}'),
        ("/enter", b'--x\r\nContent-Disposition: form-data; name="pwd"\r\n\r\nb'),
        ("/api/login", b"{}"),
    ],
)
def test_no_step_of_the_sign_in_is_offered_for_teaching(recording, traffic, path, body):
    for target, sent in (("/api/identify", b"user=a"), (path, body), ("/api/list", b'{"show_password": false}')):
        traffic.add(HttpRequest("POST", *parse_url(APP + target), body=sent))
    assert [each.request.path for each in recording.login(STATE, "agent", [APP])[1].after_sign_in] == ["/api/list"]


def test_only_the_named_sites_are_kept(recording):
    login, report = recording.login(STATE, "agent", ["https://www.example.com/", "about:blank"])
    assert ([each.name for each in login.cookies], login.user_agent) == (["sid"], "agent")
    assert "ended on www.example.com" in report.warnings[0]
    with pytest.raises(SignInNeeded, match=r"does hold: id\.example\.org"):
        recording.login({"cookies": STATE["cookies"][1:]}, "agent", [])


@pytest.mark.parametrize(
    ("first_cookies", "at_form", "doubts_a_first", "doubts_a_replacement"),
    [(set(), "no", False, False), (set(), "maybe", False, True), (set(), "yes", True, True), (None, "no", True, True)],
)
def test_what_was_not_seen_is_doubted(recording, first_cookies, at_form, doubts_a_first, doubts_a_replacement):
    recording.first_cookies = first_cookies
    login, report = recording.login(STATE, "agent", [APP])
    report.ended_at_form = at_form
    assert [bool(why_incomplete(login, report, stored)) for stored in (None, login)] == [
        doubts_a_first,
        doubts_a_replacement,
    ]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://Example.com/login?a=b", "example.com"),
        ("http://localhost:3000/", "localhost:3000"),
        ("http://wiki.example.com/", "http://wiki.example.com"),
        ("https://wiki/", "https://wiki:443"),
    ],
)
def test_the_site_of_an_address(url, expected):
    assert str(site_of(url)) == expected


@pytest.mark.threat("check-places")
def test_a_jobs_storage_does_not_choose_the_start_page():
    signed_in, saved = (OriginStorage(parse_url(url)[0], {"a": "b"}) for url in (APP, "https://pages.example.com"))
    login = Login((Site.parse("*.example.com"),), origins=(saved,), first_origins=(signed_in,))
    assert start_url(login) == f"{APP}/"
