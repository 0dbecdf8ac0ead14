"""`runner session check` and `session teach`, on imported logins."""

import json

import pytest

from tests.support.console import LINK, NO_SCREEN, button, chromium, visit, wait_for_page  # noqa: F401
from tests.support.password_site import PasswordSite
from tests.support.site import Response
from tests.support.state import cookie

# ruff: noqa: F811

TOKEN = "9f2c41d7a8b35e60c1d4f7a2b9e8c3d5"


@pytest.fixture
def store(runner):
    def store(app, sid, **items):
        storage = {"origin": app.url(""), "localStorage": items}
        state = {"cookies": [cookie(app.server.host, "sid", sid)], "origins": [storage]}
        runner("session", "import", "work", "-", "--site", app.name, stdin=json.dumps(state)).check()

    return store


@pytest.mark.threat("check-places")
def test_yes_accepts_a_header_and_only_a_person_accepts_a_body(runner, site, store):
    page = """<h1>Inbox</h1><script>(async () => {
        const me = await fetch("/me", {headers: {"X-Inbox": localStorage.authToken}});
        if (!me.ok) return fetch("/api/logout", {method: "POST"});
        await fetch("/lookup", {method: "POST", body: new URLSearchParams({id_token: localStorage.authToken})});
    })()</script>"""
    app = PasswordSite(site(), page)
    app.server.route("/me", lambda request: Response({}, 200 if request.headers.get("x-inbox") == TOKEN else 401))
    store(app, app.new_session(), authToken=TOKEN)

    found = runner("session", "check", "work", "--json", "--yes").check(4).json
    assert [(place["kind"], place["accepted"]) for place in found["new_places"]] == [("header", True), ("body", False)]
    assert app.server.seen("/lookup") == app.server.seen("/api/logout") == []

    asked = runner.start("session", "check", "work", terminal=True)
    asked.wait_for("Allow that")
    asked.send("y\n")
    said = asked.wait().check().stdout
    assert "works, and these values stay outside the sandbox: cookie sid, localStorage authToken" in said
    assert app.server.seen("/lookup")[0].form == {"id_token": TOKEN} and TOKEN not in said
    assert runner("session", "list", "--json").json[0]["owner"] is None


def test_a_page_that_hashes_its_secret_is_named_with_the_choice_and_a_dead_login_is_marked(runner, site, store):
    page = """<h1>Inbox</h1><script>
        crypto.subtle.digest("SHA-1", new TextEncoder().encode(`1 ${localStorage.apiSecret}`));
    </script>"""
    app = PasswordSite(site(host="hashing.localhost"), page)
    store(app, app.new_session(), apiSecret=TOKEN)
    said = runner("session", "check", "work").check(4).stdout
    assert "the page hashes localStorage apiSecret" in said and "runner session set work --readable apiSecret" in said

    app.sessions.clear()
    assert "is signed out" in runner("session", "check", "work").check(4).stdout
    assert "signed out" in runner("session", "list").stdout and "signed out" in runner("status").stdout


@pytest.mark.threat("teach-by-showing")
def test_what_the_app_sent_while_a_person_looked_is_read_unasked(runner, site, store, visit):
    page = """<h1>Inbox</h1><script>
        const post = (path, body) => fetch(path, {method: "POST", body: JSON.stringify(body),
            headers: {"content-type": "application/json"}}).then(reply => reply.status);
        (async () => { await post("/api/threads", {limit: 5}); await post("/api/seen", {id: 1}) })();
    </script>"""
    app = PasswordSite(site(), page)
    store(app, app.new_session())
    teaching = runner.start("session", "teach", "work", env=NO_SCREEN)
    view = visit(teaching.wait_for(LINK)[0])
    wait_for_page(view, app.name)
    teaching.wait_for(lambda: app.server.seen("/api/seen"))
    button(view, "Done").click()
    teaching.wait_for("Keep them")
    teaching.send("2\n")
    teaching.wait().check()
    rules = runner("session", "rules", "work").check().stdout
    assert "/api/threads" in rules and "/api/seen" not in rules

    app.server.route("/", page.partition("(async")[0] + "</script>")
    app.server.requests.clear()
    job = f"""
        def run(page):
            page.goto("{app.url("/")}")
            calls = [["/api/threads", {{"limit": 9}}], ["/api/threads", {{"title": "new"}}], ["/api/seen", {{"id": 1}}]]
            return [page.evaluate("call => post(...call)", call) for call in calls]
    """
    assert runner.run_job(job, "--session", "work").check(3).value == [200, 403, 403]
    assert [request.json for request in app.server.seen(method="POST")] == [{"limit": 9}]


def test_a_refresh_that_the_check_saw_is_not_also_said_to_be_unseen(runner, site, tmp_path):
    app, valid = site(), {f"Bearer {TOKEN}"}
    page = """<h1>Inbox</h1><script>
        const post = (path, body) => fetch(path, {method: "POST", body: new URLSearchParams(body)});
        const me = () => fetch("/me", {headers: {Authorization: `Bearer ${localStorage.access_token}`}});
        async function signIn() {
            Object.assign(localStorage, await (await post("/token", {grant_type: "password"})).json());
            await me();
            document.querySelector("h1").id = "done";
        }
        const renew = () => post("/renew", {refresh_token: localStorage.refresh_token});
        if (localStorage.access_token) me().then(reply => reply.ok || renew());
    </script><button onclick="signIn()">Sign in</button>"""
    app.route("/", page)
    app.route("/token", lambda request: Response({"access_token": TOKEN, "refresh_token": TOKEN[::-1]}))
    app.route("/me", lambda request: Response({}, 200 if request.headers.get("authorization") in valid else 401))
    (tmp_path / "sign_in.py").write_text(
        "def run(page):\n    page.click('button')\n    page.wait_for_selector('#done')\n"
    )
    script = ["--script", "sign_in.py", "--credentials", "echo USER_NAME=demo"]
    assert "no token refresh was seen" in runner("session", "login", "work", app.url("/"), *script).check().stdout

    valid.clear()
    said = runner("session", "check", "work").check(4).stdout
    assert f"Not confirmed: the page gets tokens from {app.url('/renew')}" in said
    assert "no token refresh was seen" not in said
    assert app.seen("/renew") == []
