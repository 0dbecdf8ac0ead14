"""A script plays the person: it fills in the visible browser, on a virtual screen."""

import signal
import time
import tomllib
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error

from browser_runner.sessions.importers.read import read_login
from browser_runner.sessions.vault import Vault
from browser_runner.settings import load_settings
from browser_runner.store import runs
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id
from browser_runner_proxy.policy.sites import Site
from tests.support.desktop import Desktop
from tests.support.site import Response, redirect
from tests.support.waiting import wait_until

FORM = "<form method=post><input type=password name=code></form>"
STORING = """<script>
  localStorage.theme = "dark";
  const opening = indexedDB.open("app");
  opening.onupgradeneeded = () => opening.result.createObjectStore("people").put({ name: "demo" }, "me");
  opening.onsuccess = () => (document.title = "Inbox");
</script>"""


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with Desktop(tmp_path_factory.mktemp("desktop")) as desktop:
        yield desktop


@pytest.fixture
def begin(runner, desktop):
    def begin(url, *flags, **options):
        command = runner.start("session", "login", "work", url, *flags, env=desktop.env, **options)
        command.wait_for("press Enter")
        return command

    yield begin
    runner.close()
    wait_until(lambda: not any(desktop.temporary.glob("playwright*")))  # No profile outlives the command.


def submit(tab, **fields):
    for name, value in fields.items():
        tab.fill(f"[name={name}]", value)
    tab.keyboard.press("Enter")


@contextmanager
def too_busy_to_look(command):
    """The browser goes on, and the command hears of it all afterwards."""
    command.signal(signal.SIGSTOP)
    yield
    command.signal(signal.SIGCONT)


def store_login(state_file, app, sid):
    with Store.open(load_settings()) as store:
        Vault(store).save("work", read_login(state_file(app, {"sid": sid}), [Site.parse(app.name)])[0], ttl=600)


def stored():
    with Store.open(load_settings()) as store:
        return Vault(store).export("work")


@pytest.mark.container
def test_sign_in_to_gitea_then_run_a_job(begin, desktop, gitea, run_job):
    command = begin(gitea.url("/user/login"), terminal=True)
    with desktop.person() as tab:
        submit(tab, user_name=gitea.username, password=gitea.password)
        tab.wait_for_url(gitea.url("/"))
    command.send("\n")
    output = command.wait().check().stdout

    login = stored()
    assert login.signed_out_patterns == (gitea.url("/user/login"),)
    assert "Session work works" in output and login.probe
    assert " Chrome/" in login.user_agent
    assert "cookie i_like_gitea" in output
    assert not any(len(each.value) > 10 and each.value in output for each in login.cookies)
    job = f"def run(page): return page.goto('{gitea.url('/demo/notes')}').status"
    assert run_job(job, "--session", "work").check().value == 200


def test_oauth_app_by_closing_the_window(begin, desktop, oauth_app):
    command = begin(oauth_app.url("/app/"))
    command.close_input()
    with desktop.person() as tab:
        tab.wait_for_selector("text=signed out")
        with too_busy_to_look(command):
            tab.click("#sign-in")
            submit(tab, username=oauth_app.username, password=oauth_app.password)
            tab.wait_for_selector("text=signed in as")
            desktop.close_window(tab)
    command.wait().check()

    login = stored()
    assert [endpoint.url for endpoint in login.learned.token_endpoints] == [oauth_app.token_endpoint]
    assert [urlsplit(page).path for page in login.signed_out_patterns] == ["/admin/login/"]
    assert oauth_app.tokens[-1] in login.origins[0].local_storage["tokens"]


@pytest.mark.threat("foreign-logins")
def test_single_sign_on_keeps_only_the_named_site(begin, desktop, site):
    app, provider = site(), site()
    app.route("/", lambda request: STORING if request.cookies else redirect(provider.url("/authorize")))
    app.route("/back", Response("", 302, {"location": "/", "set-cookie": "sid=of-the-app; HttpOnly"}))
    provider.route("/authorize", FORM.replace("<form", "<form onsubmit='return confirm()'"), method="GET")
    onwards = {"location": app.url("/back"), "set-cookie": "sso=of-the-provider; Max-Age=999"}
    provider.route("/authorize", Response("", 302, onwards), method="POST")

    command = begin(app.url("/"))
    with desktop.person() as tab:
        tab.wait_for_selector("[name=code]")
        command.send("\n")
        command.wait_for("still asks for a password")
        tab.on("dialog", lambda dialog: (time.sleep(0.3), dialog.accept()))  # A person is slower than a program.
        submit(tab, code="123456")
        tab.wait_for_function("document.title === 'Inbox'")
    command.send("\n")
    assert f"another site, {provider.host}): sso" in command.wait().check().stdout

    login = stored()
    assert [each.value for each in login.cookies] == ["of-the-app"]
    assert login.origins[0].local_storage == {"theme": "dark"}
    assert login.origins[0].indexed_db[0]["stores"][0]["records"] == [{"key": "me", "value": {"name": "demo"}}]
    assert login.user_agent == app.requests[0].headers["user-agent"]


def test_a_sign_in_keeps_session_storage_learns_a_place_and_teaches(begin, desktop, site, runner):
    app, token = site(), "9f2c41d7a8b35e60c1d4f7a2b9e8c3d5"
    app.route("/", FORM, method="GET")
    script = f"""<script>sessionStorage.blob = "{token}";
        const headers = {{"X-Inbox": sessionStorage.blob, "Content-Type": "application/json"}};
        fetch("/api/threads", {{method: "POST", headers, body: '{{"limit": 5}}'}}).then(() => document.title = "Inbox");
    </script>"""
    app.route("/", Response("", 302, {"location": "/home"}), method="POST")
    app.route("/home", script)
    command = begin(app.url("/"), terminal=True)
    with desktop.person() as tab:
        submit(tab, code="123456")
        tab.wait_for_function("document.title === 'Inbox'")
    command.send("\n")
    command.wait_for("Keep them")
    command.send("y\n")
    said = command.wait().check().stdout

    login = stored()
    assert (login.origins[0].session_storage, login.start_url) == ({"blob": token}, app.url("/home"))
    assert [(place.kind, place.field.lower()) for place in login.learned.places] == [("header", "x-inbox")]
    assert "was not checked" in said and token not in said  # This test has no engine.
    [rule] = tomllib.loads(runner("session", "rules", "work").stdout)["rule"]
    assert (rule["tier"], rule["match"]) == ("read", f"POST {app.name}/api/threads")
    runner("session", "rules", "work", "--forget", "1").check()
    assert tomllib.loads(runner("session", "rules", "work").stdout) == {}


@pytest.mark.threat("unfinished-sign-in")
@pytest.mark.parametrize("ending", ["window", signal.SIGINT, signal.SIGKILL])
def test_giving_up_leaves_the_earlier_login_and_no_profile(begin, desktop, site, state_file, ending):
    app = site()
    app.route("/login", FORM, headers={"set-cookie": "sid=anonymous"})
    store_login(state_file, app, "earlier")
    command = begin(app.url("/login"))
    wait_until(lambda: app.requests)
    assert any(desktop.temporary.glob("playwright*"))
    if ending == "window":
        with desktop.person() as tab:
            tab.wait_for_selector("[name=code]")
            desktop.close_window(tab)
    else:
        command.signal(ending)
    result = command.wait().check({"window": 4, signal.SIGINT: 130, signal.SIGKILL: -9}[ending])
    assert "Traceback" not in result.stderr
    assert [each.value for each in stored().cookies] == ["earlier"]


def test_a_sign_in_does_not_wait_for_the_run_that_has_an_exclusive_session(begin, desktop, site):
    app = site()
    app.route("/", "<p>Inbox", headers={"set-cookie": "sid=abc"})
    with Store.open(load_settings()) as store, runs.register(store, new_id(), "agent", "work"):
        command = begin(app.url("/"), "--exclusive")
        with desktop.person() as tab:
            tab.wait_for_selector("text=Inbox")
        command.send("\n")
        assert "not checked: it is exclusive" in command.wait().check().stderr


def test_a_browser_that_quits_stores_nothing(begin, desktop, site):
    app = site()
    app.route("/", "<p>Inbox", headers={"set-cookie": "sid=abc"})
    command = begin(app.url("/"))
    with desktop.person() as tab:
        tab.wait_for_selector("text=Inbox")
        with suppress(Error):
            tab.context.browser.new_browser_cdp_session().send("Browser.close")
    assert "nothing was stored" in command.wait().check(4).stderr


def test_a_named_browser_with_no_screen_is_a_plain_refusal(runner, desktop):
    env = desktop.env | {"DISPLAY": None, "WAYLAND_DISPLAY": None}
    refused = runner("session", "login", "work", "http://localhost/", "--browser", "chromium", env=env)
    assert "needs a screen" in refused.check(2).stderr


@pytest.mark.threat("unfinished-sign-in")
def test_a_window_closed_before_signing_in_does_not_replace_a_login(begin, desktop, site, state_file):
    app = site()
    app.route("/", "<p>Welcome", headers={"set-cookie": "sid=visitor"})
    store_login(state_file, app, "good")
    command = begin(app.url("/"))
    with desktop.person() as tab:
        tab.wait_for_selector("text=Welcome")
        desktop.close_window(tab)
    command.wait().check(4)
    assert [cookie.value for cookie in stored().cookies] == ["good"]


def test_a_failed_attempt_that_nobody_saw_replaces_a_login_only_if_the_person_says_so(begin, desktop, site, state_file):
    app = site()
    app.route("/", FORM, method="GET", headers={"set-cookie": "sid=visitor"})
    app.route("/", f"<p>Wrong</p>{FORM}", method="POST", headers={"set-cookie": "sid=rotated"})
    store_login(state_file, app, "good")
    command = begin(app.url("/"), terminal=True)
    with desktop.person() as tab:
        tab.wait_for_selector("[name=code]")
        with too_busy_to_look(command):
            submit(tab, code="000000")
            tab.wait_for_selector("text=Wrong")
            desktop.close_window(tab)
    command.wait_for("Replace session work all the same")
    assert [cookie.value for cookie in stored().cookies] == ["good"]
    command.send("y\n")
    command.wait().check()
    assert [cookie.value for cookie in stored().cookies] == ["rotated"]
